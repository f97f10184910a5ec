package fair

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func takeAll(s *Slots, tenant string) (taken int) {
	for s.TryAcquire(tenant) {
		taken++
	}
	return taken
}

func TestANewcomerFindsASlotBesideGreedyTenants(t *testing.T) {
	for _, c := range []struct{ size, alone, greedy int }{{2, 1, 1}, {4, 3, 1}, {8, 6, 2}, {16, 13, 3}, {64, 56, 8}} {
		s := New(c.size, Reserve(c.size))
		if taken := takeAll(s, "first"); taken != c.alone {
			t.Errorf("a tenant alone got %d of %d slots, want %d", taken, c.size, c.alone)
		}
		for i := 1; i < c.greedy; i++ {
			takeAll(s, fmt.Sprint("greedy", i))
		}
		if !s.TryAcquire("newcomer") {
			t.Errorf("%d greedy tenants left none of %d slots", c.greedy, c.size)
		}
		if s.TryAcquire("one too many") {
			t.Errorf("more than %d slots were given", c.size)
		}
	}
}

// queue has tenants wait in the order given, and returns the channel on which each is named when it is served.
func queue(t *testing.T, s *Slots, tenants ...string) <-chan string {
	served := make(chan string, len(tenants))
	for _, tenant := range tenants {
		go func() {
			if s.Acquire(t.Context(), tenant) == nil {
				served <- tenant
			}
		}()
		synctest.Wait()
	}
	return served
}

func TestAFreedSlotGoesToTheTenantThatHoldsFewest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := New(6, 0)
		takeAll(s, "a")
		served := queue(t, s, "a", "a", "b", "b", "b", "c", "c")
		var order []string
		for range 5 {
			s.Release("a")
			order = append(order, <-served)
		}
		if want := []string{"b", "c", "b", "c", "a"}; !slices.Equal(order, want) {
			t.Errorf("served %v, want %v", order, want)
		}
	})
}

func TestTenantsTakeTurnsAtOneSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := New(1, Reserve(1))
		takeAll(s, "a")
		served, order := queue(t, s, "a", "a", "a", "b", "b"), []string{"a"}
		for range 5 {
			s.Release(order[len(order)-1])
			order = append(order, <-served)
		}
		if want := []string{"a", "a", "b", "a", "b", "a"}; !slices.Equal(order, want) {
			t.Errorf("served %v, want %v", order, want)
		}
	})
}

func TestNoSlotIsLostOrGivenTwiceWhileWaitersGiveUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size = 5
		s := New(size, 2)
		var users sync.WaitGroup
		var inUse, gaveUp atomic.Int32
		for i := range uint64(40) {
			users.Go(func() {
				random, tenant := rand.New(rand.NewPCG(1, i)), fmt.Sprint(i%7)
				for range 50 {
					ctx, cancel := context.WithTimeout(t.Context(), time.Duration(random.IntN(20))*time.Second)
					err := s.Acquire(ctx, tenant)
					cancel()
					if errors.Is(err, context.DeadlineExceeded) {
						gaveUp.Add(1)
						continue
					}
					if inUse.Add(1) > size {
						t.Error("too many slots are in use")
					}
					time.Sleep(time.Duration(random.IntN(4)) * time.Second)
					inUse.Add(-1)
					s.Release(tenant)
				}
			})
		}
		users.Wait()
		if s.free != size || len(s.held)+len(s.waiting) > 0 || gaveUp.Load() == 0 {
			t.Errorf("%d free, held %v, waiting %v, after %d gave up", s.free, s.held, s.waiting, gaveUp.Load())
		}
	})
}
