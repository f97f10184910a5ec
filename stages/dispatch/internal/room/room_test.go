package room

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

const hostMB = 23 << 10

func take(r *Room, need Need, patience time.Duration) (*Claim, error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	need.HostMB, need.Since = hostMB, time.Now()
	return r.Take(ctx, need)
}

// idle keeps a session that does as the room asks, until it is paused or ctx ends.
func idle(ctx context.Context, c *Claim) (paused bool) {
	c.Idle(Terms{Pausable: true})
	for {
		switch c.Asked() {
		case Pause:
			time.Sleep(100 * time.Millisecond)
			c.Release()
			return true
		case Shrink:
			c.Shrink(20, true)
		}
		select {
		case <-c.Asks:
		case <-ctx.Done():
			return false
		}
	}
}

func TestATenantAloneHasNearlyAllThePlacesAndEachNewcomerGetsOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := New(128)
		open := func(tenant string, patience time.Duration) {
			c, err := take(r, Need{Tenant: tenant, Session: true, MemoryMB: ordinaryMB}, patience)
			if err != nil {
				t.Fatalf("%s: %v", tenant, err)
			}
			go idle(t.Context(), c)
			time.Sleep(10 * time.Millisecond)
		}
		held := func(tenant string) int {
			r.mu.Lock()
			defer r.mu.Unlock()
			return r.tally(func(*Claim) bool { return true }).held[tenant].places
		}
		for range 140 {
			open("greedy", time.Second)
		}
		if got := held("greedy"); got != 120 {
			t.Errorf("a tenant alone holds %d places", got)
		}
		for i := range 20 {
			open(fmt.Sprint("newcomer-", i), 200*time.Millisecond)
		}
		for range 80 {
			open("rival", 2*time.Second)
			open("greedy", 2*time.Second)
		}
		if greedy, rival := held("greedy"), held("rival"); min(greedy, rival) < 48 || held("newcomer-0") != 1 {
			t.Errorf("two that want all hold %d and %d places, and the first newcomer %d", greedy, rival, held("newcomer-0"))
		}
	})
}

func TestALargeSandboxIsNotStarvedBySmallOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := New(128)
		ctx, stop := context.WithCancel(t.Context())
		var running sync.WaitGroup
		for i := range 32 {
			running.Go(func() {
				for ctx.Err() == nil {
					if c, err := take(r, Need{Tenant: "greedy", MemoryMB: ordinaryMB}, time.Second); err == nil {
						time.Sleep(time.Duration(1000+i*31) * time.Millisecond)
						c.Release()
					}
				}
			})
		}
		time.Sleep(5 * time.Second)
		if _, err := take(r, Need{Tenant: "other", MemoryMB: 8 << 10}, 2*time.Second); err != nil {
			t.Error(err)
		}
		stop()
		running.Wait()
	})
}

// Whatever the tenants do, what runs at once fits in the host, everything gets its turn, and nothing is left over.
func TestTheRoomIsNeverOverfilled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := New(16)
		var mu sync.Mutex
		running := 0
		run := func(mb int, d time.Duration) {
			mu.Lock()
			running += mb
			if running > hostMB {
				t.Errorf("%d MB run at once", running)
			}
			mu.Unlock()
			time.Sleep(d)
			mu.Lock()
			running -= mb
			mu.Unlock()
		}
		var users sync.WaitGroup
		for seed := range uint64(24) {
			users.Go(func() {
				random := rand.New(rand.NewPCG(seed, 0))
				pause := func() time.Duration { return time.Duration(random.IntN(3000)) * time.Millisecond }
				for range 3 {
					need := Need{Tenant: fmt.Sprint(random.IntN(3)), Session: random.IntN(2) == 0, MemoryMB: 512 << random.IntN(5)}
					c, err := take(r, need, time.Hour)
					if err != nil {
						t.Errorf("%+v: %v", need, err)
						return
					}
					run(need.MemoryMB, pause())
					for need.Session && random.IntN(4) > 0 {
						ctx, cancel := context.WithTimeout(t.Context(), pause())
						need.Session = !idle(ctx, c)
						cancel()
						ctx, cancel = context.WithTimeout(t.Context(), time.Second)
						if need.Session && c.Busy(ctx, time.Now()) == nil {
							run(need.MemoryMB, pause())
						}
						cancel()
					}
					c.Release()
				}
			})
		}
		users.Wait()
		if _, err := take(r, Need{MemoryMB: hostMB + 1}, time.Hour); !errors.Is(err, ErrTooLarge) || len(r.claims)+len(r.waiting) > 0 {
			t.Errorf("got %v, with %d claims and %d waiters left", err, len(r.claims), len(r.waiting))
		}
	})
}
