// Package room shares a worker's places for sessions, and its host's memory, between tenants.
//
// A sandbox claims its whole memory limit, since it may use that at any moment. Some of each resource is a reserve
// for tenants that hold little. When something does not fit, idle sessions are first asked to give back the memory
// that they do not use, and then to pause.
package room

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"
)

const (
	// overheadMB is about what a sandbox's runtime and agent use besides its limit.
	overheadMB = 64
	// ordinaryMB is the memory of a request that names none.
	ordinaryMB = 1024
	// lookAgain is how often a waiter looks for sessions that have been idle for long enough.
	lookAgain = 250 * time.Millisecond
)

// ErrTooLarge means that a sandbox would not fit even on an empty host: see [Room.Largest].
var ErrTooLarge = errors.New("the sandbox is larger than its host")

// A FullError means that there is no room now.
type FullError struct {
	// Memory says that memory is short, and not a place.
	Memory bool
	// Passing says that there will be room when work that is under way has ended.
	Passing bool
}

func (*FullError) Error() string { return "there is no room for the sandbox" }

// A Need is what a sandbox asks for.
type Need struct {
	Tenant string
	// Session takes a place. Pausable is as in [Terms].
	Session, Pausable bool
	// MemoryMB is the sandbox's limit, and HostMB the memory of its host. If that is zero, memory is not counted.
	MemoryMB, HostMB int
	// Since is when the execution began to wait. It orders those of one tenant.
	Since time.Time
	// Gentle pauses no session, as when another worker may have room.
	Gentle bool
	// Shared says that other tenants may need the host.
	Shared bool
}

// A Room is safe for concurrent use.
type Room struct {
	places int

	mu      sync.Mutex
	claims  map[*Claim]bool
	waiting []*waiter
	// hostMB is that of the latest claim of memory.
	hostMB int
	served time.Time
}

// A waiter is a claim that is not in the room yet, or one that wants back the memory that it gave up.
type waiter struct {
	claim   *Claim
	since   time.Time
	gentle  bool
	granted chan struct{}
	// full says why it was last passed over.
	full FullError
}

// New returns a room with places for so many sessions.
func New(places int) *Room { return &Room{places: places, claims: map[*Claim]bool{}} }

// Take waits for room until ctx ends. Its error is [ErrTooLarge] or a [*FullError]. The claim is busy.
func (r *Room) Take(ctx context.Context, need Need) (*Claim, error) {
	c := &Claim{room: r, tenant: need.Tenant, hostMB: need.HostMB, Asks: make(chan struct{}, 1)}
	if need.Session {
		c.whole.places = 1
		c.terms.Pausable = need.Pausable
	}
	if need.HostMB > 0 {
		if need.MemoryMB > r.Largest(need) {
			return nil, ErrTooLarge
		}
		c.whole.memoryMB = need.MemoryMB + overheadMB
	}
	if err := r.wait(ctx, &waiter{claim: c, since: need.Since, gentle: need.Gentle}); err != nil {
		return nil, err
	}
	return c, nil
}

func (r *Room) wait(ctx context.Context, w *waiter) error {
	w.granted = make(chan struct{})
	r.update(func() { r.waiting = append(r.waiting, w) })
	for ctx.Err() == nil {
		select {
		case <-w.granted:
			return nil
		case <-time.After(lookAgain):
			r.lookAgain()
		case <-ctx.Done():
		}
	}
	var err error
	r.update(func() {
		if i := slices.Index(r.waiting, w); i >= 0 {
			r.waiting = slices.Delete(r.waiting, i, i+1)
			err = &w.full
		}
	})
	return err
}

// lookAgain serves the waiters, unless that has just been done.
func (r *Room) lookAgain() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.served) >= lookAgain {
		r.serve()
	}
}

// update makes a change, and then serves the waiters that it lets in.
func (r *Room) update(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
	r.serve()
}

func (r *Room) serve() {
	r.served = time.Now()
	for r.grantOne() {
	}
	if len(r.waiting) == 0 {
		r.refillReserve()
	}
}

// grantOne admits the first waiter that fits, in order of how little their tenants hold. It makes room for those
// before that one, and keeps for them what is free.
func (r *Room) grantOne() bool {
	if len(r.waiting) == 0 {
		return false
	}
	now := r.tally(func(*Claim) bool { return true })
	slices.SortStableFunc(r.waiting, func(a, b *waiter) int {
		first, second := now.held[a.claim.tenant], now.held[b.claim.tenant]
		return cmp.Or(cmp.Compare(first.memoryMB, second.memoryMB), cmp.Compare(first.places, second.places), a.since.Compare(b.since))
	})
	var ahead []*waiter
	for i, w := range r.waiting {
		c := w.claim
		if c.ask == Pause {
			continue
		}
		promised := promisedBefore(w, ahead, now)
		short := r.shortage(c, now, promised)
		if short == none {
			r.waiting = slices.Delete(r.waiting, i, i+1)
			r.claims[c] = true
			r.hostMB = cmp.Or(c.hostMB, r.hostMB)
			c.held = c.whole
			c.setBusy()
			close(w.granted)
			return true
		}
		hopeful := r.makeRoom(w, now, promised)
		w.full = FullError{Memory: short == memory, Passing: hopeful && (short == memory || r.anyPausing())}
		if hopeful {
			ahead = append(ahead, w)
		}
	}
	return false
}

// promisedBefore adds up what a waiter must leave for those ahead of it. A newcomer leaves nothing, and an open
// session nothing to its own tenant.
func promisedBefore(w *waiter, ahead []*waiter, now tally) (promised amount) {
	c := w.claim
	if now.held[c.tenant] == c.held {
		return amount{}
	}
	for _, other := range ahead {
		if c.held == (amount{}) || other.claim.tenant != c.tenant {
			promised = promised.plus(other.claim.whole.minus(other.claim.held))
		}
	}
	return promised
}
