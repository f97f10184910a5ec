package remote

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

// restAfter is how long a session is left alone before it is asked whether it
// is idle. The wait doubles, up to maxRestAfter, each time that it is not.
const (
	restAfter    = time.Second
	maxRestAfter = time.Minute
)

// rest takes the CPU from a session that has nothing to do. It slows the machine
// and does not stop it, so that it still ends by itself if its worker dies.
//
// gVisor's systrap wakes every 400 µs, so 100 idle sessions would otherwise fill two cores. Each rest costs
// two writes to the cgroup.
type rest struct {
	// allowed is set once the sandbox is a session.
	allowed atomic.Bool

	mu sync.Mutex
	// users counts the operations in progress, and uses all that have begun.
	users, uses int
	resting     bool
	timer       *time.Timer
}

// unthrottle gives the machine its whole share until the returned function is called.
func (s *Sandbox) unthrottle() (done func()) {
	if s.machine.Pace == nil {
		return func() {}
	}
	r := &s.rest
	r.mu.Lock()
	defer r.mu.Unlock()
	r.users++
	r.uses++
	if r.timer != nil {
		r.timer.Stop()
	}
	if r.resting {
		r.resting = false
		if s.machine.Pace(s.limits.CPUs) != nil {
			s.session.Close() // it would seem to hang
		}
	}
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.users--
		if r.users == 0 && r.allowed.Load() {
			s.restLater(restAfter, r.uses)
		}
	}
}

// restLater is called with the lock held. Any use after the given one cancels it.
func (s *Sandbox) restLater(wait time.Duration, uses int) {
	r := &s.rest
	r.timer = time.AfterFunc(wait, func() {
		idle, err := s.idle()
		r.mu.Lock()
		defer r.mu.Unlock()
		switch {
		case err != nil || r.uses != uses:
		case idle:
			r.resting = true
			_ = s.machine.Pace(0) // it only goes on costing what it did
		default:
			s.restLater(min(2*wait, maxRestAfter), uses)
		}
	})
}

// Resting implements [sandboxes.Rester].
func (s *Sandbox) Resting(ctx context.Context) (memoryMB int, resting bool, err error) {
	var result wire.Result
	err = s.call(ctx, wire.Encode(wire.KindRest, struct{}{}), func(r *reply) (err error) {
		result, err = r.result()
		return err
	})
	return int(min(max(result.PeakBytes>>20, 0), int64(s.limits.MemoryMB))), err == nil && result.Idle, err
}

// idle takes the agent's word, which can harm none but its own sandbox.
func (s *Sandbox) idle() (bool, error) {
	s.dialing.RLock() // a checkpoint needs silence
	r, err := s.open(wire.Encode(wire.KindIdle, struct{}{}))
	s.dialing.RUnlock()
	if err != nil {
		return false, err
	}
	defer r.Close()
	result, err := r.result()
	return result.Idle, err
}
