package pipeline_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice-run/sluice/internal/testutil/natstest"
	"github.com/sluice-run/sluice/pipeline"
)

// longIdle outlasts the time for which an empty queue is kept.
const longIdle = 6 * time.Minute

// A tally is a stage that succeeds, and counts how often it was given each execution.
type tally struct {
	mu    sync.Mutex
	calls map[string]int
}

func (c *tally) handle(ctx context.Context, x *pipeline.Execution) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.calls == nil {
		c.calls = map[string]int{}
	}
	c.calls[x.Tenant+"/"+x.ID()]++
	return succeed(ctx, x)
}

func (c *tally) requireOnceEach(t *testing.T, executions int) {
	t.Helper()
	c.mu.Lock()
	defer c.mu.Unlock()
	for name, calls := range c.calls {
		if calls != 1 {
			t.Errorf("%s was handled %d times", name, calls)
		}
	}
	if len(c.calls) != executions {
		t.Errorf("%d executions were handled, want %d", len(c.calls), executions)
	}
}

func (b *bench) stream() jetstream.Stream {
	stream, err := b.js.Stream(b.ctx, pipeline.JournalStream)
	b.check(err)
	return stream
}

// queues counts the consumers that tenants have.
func (b *bench) queues() (count int) {
	names := b.stream().ConsumerNames(b.ctx)
	for name := range names.Name() {
		if strings.HasPrefix(name, step+"_") {
			count++
		}
	}
	b.check(names.Err())
	return count
}

// send commits an execution, and returns how long it took to succeed.
func (b *bench) send(tenant, id string) time.Duration {
	b.t.Helper()
	began := time.Now()
	b.check(b.Commit(b.ctx, queued(tenant, id)))
	return b.result(tenant, id, succeeded).FinishedAt.AsTime().Sub(began)
}

func TestIdleTenantsLoseTheirQueuesAndGetThemBackWithoutTheirHistory(t *testing.T) {
	onBench(t, func(t *testing.T, b *bench) {
		const tenants = 40
		var seen tally
		stop, stopOther := b.run(seen.handle), b.join().run(seen.handle)
		for i := range tenants {
			b.send(fmt.Sprint("t_", i), "first")
		}
		if natstest.Advance(20 * time.Second); b.queues() > 16 {
			t.Errorf("%d queues are left after 20 s", b.queues())
		}
		natstest.Advance(longIdle)
		if b.queues() > 0 {
			t.Errorf("%d queues are left after %s", b.queues(), longIdle)
		}
		if took := b.send("t_1", "second"); took > 100*time.Millisecond {
			t.Errorf("a tenant that came back waited %s", took)
		}

		stop()
		stopOther()
		b.check(b.Commit(b.ctx, queued("t_2", "unheard")))
		b.run(seen.handle)
		b.result("t_2", "unheard", succeeded)
		b.send("t_3", "second")
		if b.queues() != 3 {
			t.Errorf("after a restart there are %d queues for 3 active tenants", b.queues())
		}
		seen.requireOnceEach(t, tenants+3)
	})
}

func TestALongRunKeepsItsQueueAndMakesNobodyElseReadHistory(t *testing.T) {
	onBench(t, func(t *testing.T, b *bench) {
		var seen tally
		lost := b.join()
		lost.runWith(2, 0, func(ctx context.Context, x *pipeline.Execution) error {
			if x.ID() != "long" {
				return seen.handle(ctx, x)
			}
			<-ctx.Done()
			return ctx.Err()
		})
		b.check(b.Commit(b.ctx, queued("a", "long")))
		b.send("b", "first")
		if natstest.Advance(longIdle); b.queues() != 1 {
			t.Errorf("there are %d queues, and one tenant has work", b.queues())
		}
		lost.link.Cut()
		b.run(seen.handle)
		b.send("b", "second")
		b.result("a", "long", succeeded)
		seen.requireOnceEach(t, 3)
	})
}

func TestAnEntryWhoseAnnouncementIsLostIsStillTaken(t *testing.T) {
	onBench(t, func(t *testing.T, b *bench) {
		worker := b.join()
		worker.run(succeed)
		natstest.Advance(time.Second)
		worker.link.Cut()
		b.check(b.Commit(b.ctx, queued("a", "missed")))
		natstest.Advance(time.Second)
		worker.link.Restore()
		b.result("a", "missed", succeeded)

		// Now nothing is announced at all.
		config := b.stream().CachedInfo().Config
		config.RePublish = nil
		_, err := b.js.UpdateStream(b.ctx, config)
		b.check(err)
		if took := b.send("b", "silent"); took > 2*time.Second {
			t.Errorf("it waited %s", took)
		}
	})
}

func TestTheQueuesOfAnEarlierReleaseAreDrainedAndRemoved(t *testing.T) {
	onBench(t, func(t *testing.T, b *bench) {
		b.check(b.Commit(b.ctx, queued("a", "settled")))
		b.check(b.Commit(b.ctx, queued("a", "delivered")))
		b.check(b.Commit(b.ctx, queued("a", "waiting")))
		var old jetstream.Consumer
		for _, tenant := range []string{"unused", "a"} {
			var err error
			old, err = b.stream().CreateConsumer(b.ctx, jetstream.ConsumerConfig{
				Durable: step + "_" + tenant, FilterSubject: pipeline.EntrySubject(step, tenant, "*"),
				AckPolicy: jetstream.AckExplicitPolicy, AckWait: time.Minute, MaxAckPending: -1,
			})
			b.check(err)
		}
		msg, err := old.Next()
		b.check(err)
		b.check(msg.DoubleAck(b.ctx))
		_, err = old.Next()
		b.check(err)

		var seen tally
		b.run(seen.handle)
		b.result("a", "waiting", succeeded)
		b.result("a", "delivered", succeeded)
		if natstest.Advance(longIdle); b.queues() > 0 {
			t.Errorf("%d queues are left", b.queues())
		}
		b.send("a", "later")
		seen.requireOnceEach(t, 3)
	})
}

func TestAQueueWhoseEntryWasErasedIsRemoved(t *testing.T) {
	onBench(t, func(t *testing.T, b *bench) {
		b.check(b.Commit(b.ctx, queued("a", "long")))
		b.run(func(ctx context.Context, x *pipeline.Execution) error {
			time.Sleep(10 * time.Second)
			return succeed(ctx, x)
		})
		natstest.Advance(time.Second)
		b.check(b.Commit(b.ctx, queued("b", "erased")))
		natstest.Advance(5 * time.Second)
		b.check(b.stream().Purge(b.ctx, jetstream.WithPurgeSubject(pipeline.EntrySubject("*", "b", "*"))))
		if natstest.Advance(longIdle); b.queues() > 0 {
			t.Errorf("%d queues are left", b.queues())
		}
	})
}

// Tenants return at about the time when their queues are removed, while workers die, replies are lost and
// consumers vanish.
func TestNoEntryIsStrandedWhileQueuesComeAndGo(t *testing.T) {
	onBench(t, func(t *testing.T, b *bench) {
		random, losses := rand.New(rand.NewPCG(1, 2)), rand.New(rand.NewPCG(3, 4))
		start := func() *bench {
			worker := b.join()
			worker.runWith(4, 1, succeed)
			return worker
		}
		workers := []*bench{start(), start()}
		workers[0].link.DropAcks(func(string) bool { return losses.IntN(20) == 0 })
		var sent []*pipeline.Execution
		for i := range 150 {
			tenant := fmt.Sprint("t", random.IntN(60))
			sent = append(sent, queued(tenant, fmt.Sprint("x", i)))
			b.check(b.Commit(b.ctx, sent[i]))
			switch random.IntN(30) {
			case 0:
				workers[1].link.Cut()
				workers[1] = start()
			case 1, 2, 3:
				_ = b.stream().DeleteConsumer(b.ctx, step+"_"+tenant) // It may not exist yet.
			}
			time.Sleep(time.Duration(random.IntN(3)) * 250 * time.Millisecond)
		}
		for _, x := range sent {
			b.result(x.Tenant, x.ID(), succeeded)
		}
		if natstest.Advance(longIdle + time.Minute); b.queues() > 0 {
			t.Errorf("%d queues are left", b.queues())
		}
	})
}

func TestAFreedSlotGoesToTheTenantWithFewest(t *testing.T) {
	onBench(t, func(t *testing.T, b *bench) {
		var mu sync.Mutex
		running := map[string]int{}
		count := func(tenant string, n int) int {
			mu.Lock()
			defer mu.Unlock()
			running[tenant] += n
			return running[tenant]
		}
		b.runWith(8, 2, func(ctx context.Context, x *pipeline.Execution) error {
			count(x.Tenant, 1)
			defer count(x.Tenant, -1)
			time.Sleep(map[string]time.Duration{"slow": 10 * time.Second, "quick": time.Second}[x.Tenant])
			return succeed(ctx, x)
		})
		for _, tenant := range []string{"slow", "quick"} {
			for i := range 60 {
				b.check(b.Commit(b.ctx, queued(tenant, fmt.Sprint("x", i))))
				natstest.Advance(7 * time.Millisecond)
			}
		}
		if took := b.send("newcomer", "x"); took > 100*time.Millisecond || count("slow", 0) != 6 {
			t.Errorf("a newcomer waited %s, and the first tenant has %d slots", took, count("slow", 0))
		}
		// If they only took turns, the slow tenant would soon hold nearly all.
		if natstest.Advance(15 * time.Second); count("slow", 0) != 3 || count("quick", 0) != 3 {
			t.Errorf("two tenants with a backlog hold %d and %d slots", count("slow", 0), count("quick", 0))
		}
	})
}
