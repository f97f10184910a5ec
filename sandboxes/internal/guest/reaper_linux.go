package guest

import (
	"errors"
	"sync"
	"unsafe"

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
	// accounts holds what the ended processes of some families used, and families counts all that there were.
	accounts map[family]*usage
	families family
}

// usage is what processes that have ended used.
type usage struct{ cpuNanos, maxRSS int64 }

func (u *usage) add(used *unix.Rusage) {
	u.cpuNanos += used.Utime.Nano() + used.Stime.Nano()
	u.maxRSS = max(u.maxRSS, int64(used.Maxrss)<<10) //nolint:unconvert // narrower on 32-bit systems
}

// found returns a new family, whose usage is counted until closeAccount.
func (r *reaper) found() family {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.accounts == nil {
		r.accounts = map[family]*usage{}
	}
	r.families++
	r.accounts[r.families] = &usage{}
	return r.families
}

func (r *reaper) closeAccount(f family) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.accounts, f)
}

// adopt starts a process in its family, and closes its done channel when it ends.
func (r *reaper) adopt(p *process, fork func() error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := p.family.mark(fork); err != nil {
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
		forks := r.forks
		r.mu.Unlock()
		pid, err := awaitChild()
		r.mu.Lock()
		if err == nil {
			r.collect(pid)
		} else if !errors.Is(err, unix.EINTR) && forks == r.forks {
			close(r.empty)
			r.empty, r.dying = nil, false
			return
		}
	}
}

// awaitChild returns a child that has ended. It leaves it in place, so that its family can still be read.
func awaitChild() (pid int, err error) {
	var info unix.Siginfo
	err = unix.Waitid(unix.P_ALL, 0, &info, unix.WEXITED|unix.WNOWAIT|unix.WALL, nil)
	type childInfo struct {
		_   [3]int32
		_   [0]uintptr // The rest is a union that holds pointers.
		pid int32
	}
	return int((*childInfo)(unsafe.Pointer(&info)).pid), err
}

func (r *reaper) collect(pid int) {
	p := r.known[pid]
	var account *usage
	if p != nil {
		account = r.accounts[p.family]
	} else if len(r.accounts) > 0 {
		account = r.accounts[familyOf(pid)]
	}
	var status unix.WaitStatus
	var used unix.Rusage
	if got, _ := unix.Wait4(pid, &status, unix.WALL|unix.WNOHANG, &used); got != pid || status.Stopped() {
		return
	}
	r.usage.add(&used)
	if account != nil {
		account.add(&used)
	}
	if p != nil {
		delete(r.known, pid)
		p.code = status.ExitStatus()
		if status.Signaled() {
			p.code = 128 + int(status.Signal())
		}
		close(p.done)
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

// usageOf returns what a family's ended processes have used, and those of the live ones that belong to it.
func (r *reaper) usageOf(f family, live []int) usage {
	r.mu.Lock()
	defer r.mu.Unlock()
	total := *r.accounts[f]
	for _, pid := range live {
		if familyOf(pid) == f {
			total.cpuNanos += int64(processTime(pid))
		}
	}
	return total
}
