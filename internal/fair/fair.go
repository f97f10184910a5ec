// Package fair shares a number of slots between tenants, so that none can keep another waiting.
//
// It has two rules. The last free slots are a reserve, from which only a tenant that holds nothing may
// take one. And a slot that comes free goes to the waiting tenant that holds the fewest.
package fair

import (
	"container/list"
	"context"
	"runtime"
	"sync"
)

// Reserve returns how many of size slots to keep for tenants that hold none: a quarter of a few, and an
// eighth of many. With a reserve of n, a newcomer finds a slot beside n tenants that take all they can.
func Reserve(size int) int {
	if size < 2 {
		return 0
	}
	return min((size+3)/4, max(3, size/8))
}

// Allows reports whether a tenant that holds so many slots may take one of those that are free.
// It is for a caller that does its own counting.
func Allows(held, free, reserve int) bool {
	return free > reserve || (free > 0 && held == 0)
}

// Slots is a semaphore that is shared between tenants. It keeps nothing for a tenant that neither holds
// a slot nor waits for one. It is safe for concurrent use.
type Slots struct {
	reserve int

	mu      sync.Mutex
	free    int
	held    map[string]int
	waiting map[string]*list.List // of *waiter, oldest first
	// arrivals numbers the waiters.
	arrivals uint64
}

type waiter struct {
	// since orders tenants that hold equally many.
	since   uint64
	granted chan struct{}
}

// New returns size slots, of which reserve are kept for tenants that hold none.
func New(size, reserve int) *Slots {
	size = max(size, 1)
	return &Slots{reserve: min(max(reserve, 0), size-1), free: size, held: map[string]int{}, waiting: map[string]*list.List{}}
}

// Cores returns slots for work that only computes. One tenant can keep every core busy, and 16 others can
// still start at once. More than that would only lengthen the scheduler's queue, in which every request waits.
func Cores() *Slots {
	const reserve = 16
	return New(runtime.GOMAXPROCS(0)+reserve, reserve)
}

// TryAcquire takes a slot if the tenant may have one now.
func (s *Slots) TryAcquire(tenant string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.take(tenant)
}

// Acquire waits for a slot. One tenant's calls are served in order. After an error, which is the cause
// of ctx, no slot is held.
func (s *Slots) Acquire(ctx context.Context, tenant string) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	s.mu.Lock()
	if s.take(tenant) { // It overtakes nobody: no slot stays free while a waiter may have it.
		s.mu.Unlock()
		return nil
	}
	if s.waiting[tenant] == nil {
		s.waiting[tenant] = list.New()
	}
	s.arrivals++
	w := &waiter{since: s.arrivals, granted: make(chan struct{})}
	place := s.waiting[tenant].PushBack(w)
	s.mu.Unlock()

	select {
	case <-w.granted:
		return nil
	case <-ctx.Done():
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	select {
	case <-w.granted:
		s.release(tenant)
	default:
		s.leave(tenant, place)
	}
	return context.Cause(ctx)
}

// Release gives back one of the tenant's slots.
func (s *Slots) Release(tenant string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.release(tenant)
}

func (s *Slots) take(tenant string) bool {
	if !Allows(s.held[tenant], s.free, s.reserve) {
		return false
	}
	s.held[tenant]++
	s.free--
	return true
}

func (s *Slots) release(tenant string) {
	switch s.held[tenant] {
	case 0:
		panic("fair: a slot was released that was not held")
	case 1:
		delete(s.held, tenant)
	default:
		s.held[tenant]--
	}
	s.free++
	for s.serveNext() {
	}
}

// serveNext gives a slot to the waiting tenant that holds the fewest, and reports whether it could.
func (s *Slots) serveNext() bool {
	var next string
	var first *waiter
	for tenant, queue := range s.waiting {
		w := queue.Front().Value.(*waiter)
		if first == nil || s.held[tenant] < s.held[next] || (s.held[tenant] == s.held[next] && w.since < first.since) {
			next, first = tenant, w
		}
	}
	if first == nil || !s.take(next) {
		return false
	}
	close(first.granted)
	s.leave(next, s.waiting[next].Front())
	if queue := s.waiting[next]; queue != nil { // The tenant has had its turn, however long the rest have waited.
		s.arrivals++
		queue.Front().Value.(*waiter).since = s.arrivals
	}
	return true
}

func (s *Slots) leave(tenant string, place *list.Element) {
	queue := s.waiting[tenant]
	queue.Remove(place)
	if queue.Len() == 0 {
		delete(s.waiting, tenant)
	}
}
