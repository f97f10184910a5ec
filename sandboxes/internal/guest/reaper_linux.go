package guest

import (
	"errors"
	"sync"

	"golang.org/x/sys/unix"
)

// A reaper waits for the agent's children, which include every orphan.
type reaper struct {
	mu    sync.Mutex
	known map[int]*process
	// forks counts calls of adopt, so that a child is not missed just as the last one ends.
	forks int
	// empty is closed when no child is left. It is nil while there is none.
	empty chan struct{}
	dying bool
	usage usage
}

// usage is what processes that have ended used.
type usage struct{ cpuNanos, maxRSS int64 }

// adopt starts a process, and closes its done channel when it ends.
func (r *reaper) adopt(p *process, fork func() error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := fork(); err != nil {
		return err
	}
	r.forks++
	if r.empty == nil {
		r.empty, r.known = make(chan struct{}), map[int]*process{}
		go r.reap()
	}
	r.known[p.pid] = p
	return nil
}

func (r *reaper) reap() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for {
		if r.dying {
			killAll()
		}
		var status unix.WaitStatus
		var used unix.Rusage
		forks := r.forks
		r.mu.Unlock()
		pid, err := unix.Wait4(-1, &status, unix.WALL, &used)
		r.mu.Lock()
		if err != nil && !errors.Is(err, unix.EINTR) && forks == r.forks {
			close(r.empty)
			r.empty, r.dying = nil, false
			return
		}
		if err != nil || status.Stopped() {
			continue
		}
		r.usage.cpuNanos += used.Utime.Nano() + used.Stime.Nano()
		r.usage.maxRSS = max(r.usage.maxRSS, int64(used.Maxrss)<<10) //nolint:unconvert // narrower on 32-bit systems
		if p := r.known[pid]; p != nil {
			delete(r.known, pid)
			p.code = status.ExitStatus()
			if status.Signaled() {
				p.code = 128 + int(status.Signal())
			}
			close(p.done)
		}
	}
}

// endAll kills every process, and returns when they are gone.
func (r *reaper) endAll() {
	r.mu.Lock()
	empty := r.empty
	r.dying = empty != nil
	r.mu.Unlock()
	if empty != nil {
		killAll()
		<-empty
	}
}

// takeUsage returns what has been counted since the last call.
func (r *reaper) takeUsage() usage {
	r.mu.Lock()
	defer r.mu.Unlock()
	taken := r.usage
	r.usage = usage{}
	return taken
}
