package pipeline_test

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice-run/sluice/internal/testutil/natstest"
	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

const succeeded = sluicev1.Status_STATUS_SUCCEEDED

var step = pipeline.DispatchStep("test")

type stageFunc func(context.Context, *pipeline.Execution) error

func (f stageFunc) Handle(ctx context.Context, x *pipeline.Execution) error { return f(ctx, x) }

// lease is the default of [pipeline.Config].
const lease = 15 * time.Second

// A bench is a journal on a real NATS server, with a fake clock.
type bench struct {
	*pipeline.Journal
	t      *testing.T
	ctx    context.Context
	server nats.InProcessConnProvider
	link   *natstest.Link
	js     jetstream.JetStream
}

func onBench(t *testing.T, test func(*testing.T, *bench)) {
	natstest.Run(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		t.Cleanup(cancel)
		b := bench{t: t, ctx: ctx, server: natstest.Start(t)}
		test(t, b.join())
	})
}

// join opens the journal as another process would.
func (b bench) join() *bench {
	var err error
	b.link = natstest.NewLink(b.t, b.server)
	b.js, err = jetstream.New(b.link.Connect())
	b.check(err)
	for _, config := range []jetstream.StreamConfig{pipeline.JournalConfig(), pipeline.MarkConfig()} {
		config.Storage = jetstream.MemoryStorage
		_, err = b.js.CreateOrUpdateStream(b.ctx, config)
		b.check(err)
	}
	b.Journal, err = pipeline.OpenJournal(b.ctx, b.js)
	b.check(err)
	return &b
}

func (b *bench) check(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatal(err)
	}
}

func queued(tenant, id string) *pipeline.Execution {
	return &pipeline.Execution{Entry: &sluicev1.Entry{Tenant: tenant, Step: step, Result: &sluicev1.Result{
		Id: id, Backend: "test", AcceptedAt: timestamppb.Now(), Timings: new(sluicev1.Timings),
	}}}
}

// run starts a worker with one slot, and returns a function that drains it.
func (b *bench) run(stage stageFunc) (stop func()) { return b.runWith(1, 0, stage) }

func (b *bench) runWith(slots, reserve int, stage stageFunc) (stop func()) {
	ctx, cancel := context.WithCancel(b.ctx)
	var running sync.WaitGroup
	running.Go(func() {
		pipeline.Run(ctx, b.Journal, pipeline.Config{
			Step: step, Stage: stage, Slots: slots, Reserve: reserve, Drain: time.Minute, Log: slog.New(slog.DiscardHandler),
		})
	})
	stop = func() { cancel(); running.Wait() }
	b.t.Cleanup(stop)
	return stop
}

func (b *bench) until(holds func() bool) {
	b.t.Helper()
	for ; !holds(); time.Sleep(10 * time.Millisecond) {
		b.check(b.ctx.Err())
	}
}

func (b *bench) result(tenant, id string, want sluicev1.Status) (result *sluicev1.Result) {
	b.t.Helper()
	b.until(func() bool {
		x, err := b.Head(b.ctx, tenant, id)
		b.check(err)
		result = x.Result
		return x.Done()
	})
	if result.Status != want {
		b.t.Fatalf("want %v, got %v", want, result)
	}
	return result
}

func succeed(_ context.Context, x *pipeline.Execution) error {
	x.Finish("result", succeeded)
	return nil
}

func TestOfManyWritersOneMovesAnExecutionOn(t *testing.T) {
	onBench(t, func(t *testing.T, b *bench) {
		var seq uint64
		for _, next := range []string{step, pipeline.StepRunning, pipeline.StepDone} {
			var writers sync.WaitGroup
			var won atomic.Int32
			for range 8 {
				x := queued("a", "x")
				x.Seq, x.Step = seq, next
				writers.Go(func() {
					if err := b.Commit(b.ctx, x); err == nil {
						won.Add(1)
					} else if !errors.Is(err, pipeline.ErrConflict) {
						t.Error(err)
					}
				})
			}
			if writers.Wait(); won.Load() != 1 {
				t.Fatalf("%d writers stored %s", won.Load(), next)
			}
			seq++
		}
	})
}

func TestAFailureIsTriedAgainAndLaterIsNotAFailure(t *testing.T) {
	onBench(t, func(_ *testing.T, b *bench) {
		b.check(b.Commit(b.ctx, queued("a", "x")))
		var calls atomic.Int32
		b.run(func(ctx context.Context, x *pipeline.Execution) error {
			switch call := calls.Add(1); {
			case call <= 8:
				return pipeline.Later(time.Millisecond)
			case call <= 10:
				return errors.New("a passing fault")
			}
			return succeed(ctx, x)
		})
		b.result("a", "x", succeeded)
	})
}

func TestPoisonEndsWithAResultAndStopsNothing(t *testing.T) {
	onBench(t, func(t *testing.T, b *bench) {
		notes, err := b.js.Conn().SubscribeSync(pipeline.NoteSubject("dead-letter"))
		b.check(err)
		_, err = b.js.Publish(b.ctx, pipeline.EntrySubject(step, "a", "garbage"), []byte("\xff"))
		b.check(err)
		for _, id := range []string{"fails", "panics", "idles", "started", "fine"} {
			b.check(b.Commit(b.ctx, queued("a", id)))
		}
		b.run(func(ctx context.Context, x *pipeline.Execution) error {
			switch x.ID() {
			case "fine":
				return succeed(ctx, x)
			case "panics":
				panic("an inner detail")
			case "idles":
				return nil
			case "started":
				x.Attempt = 1
				x.Advance("started", pipeline.StepRunning)
				return errors.Join(b.Commit(ctx, x), errors.New("an inner detail"))
			}
			return errors.New("an inner detail")
		})
		b.result("a", "fine", succeeded)
		b.result("a", "started", sluicev1.Status_STATUS_INTERRUPTED)
		for _, id := range []string{"fails", "panics", "idles"} {
			result := b.result("a", id, sluicev1.Status_STATUS_ERROR)
			if len(result.Reasons) != 1 || strings.Contains(result.String(), "inner detail") {
				t.Errorf("the tenant should get one reason, and not the cause: %v", result)
			}
		}
		_, err = notes.NextMsgWithContext(b.ctx)
		b.check(err)
	})
}

func TestABusyWorkerHandsWorkBack(t *testing.T) {
	onBench(t, func(t *testing.T, b *bench) {
		b.check(b.Commit(b.ctx, queued("b", "first")))
		busy := make(chan string, 8)
		b.run(func(ctx context.Context, x *pipeline.Execution) error {
			if x.ID() == "first" {
				return succeed(ctx, x)
			}
			busy <- x.ID()
			<-ctx.Done()
			return context.Cause(ctx)
		})
		var queue jetstream.Consumer
		b.until(func() bool {
			queue, _ = b.js.Consumer(b.ctx, pipeline.JournalStream, step+"_b")
			return queue != nil && queue.CachedInfo().NumWaiting > 0
		})
		b.check(b.Commit(b.ctx, queued("a", "long")))
		<-busy
		b.check(b.Commit(b.ctx, queued("b", "short")))
		b.run(succeed)
		b.result("b", "short", succeeded)
		if len(busy) > 0 {
			t.Errorf("a worker with one slot also took %s", <-busy)
		}
	})
}

func TestWorkCutShortByAShutdownGoesToTheNextWorker(t *testing.T) {
	onBench(t, func(t *testing.T, b *bench) {
		b.check(b.Commit(b.ctx, queued("a", "x")))
		began := make(chan struct{}, 8)
		stop := b.run(func(ctx context.Context, _ *pipeline.Execution) error {
			began <- struct{}{}
			if <-ctx.Done(); !errors.Is(context.Cause(ctx), pipeline.ErrShutdown) {
				t.Error(context.Cause(ctx))
			}
			return ctx.Err()
		})
		<-began
		draining := time.Now()
		stop()
		if took := time.Since(draining); took != time.Minute {
			t.Errorf("the work in hand got %s to finish", took)
		}
		b.run(succeed)
		b.result("a", "x", succeeded)
	})
}

// A server that crashes can forget a delivery, so a claimed execution can arrive as if it were new.
func TestAClaimWhoseDeliveryWasForgottenIsStillSettled(t *testing.T) {
	onBench(t, func(_ *testing.T, b *bench) {
		x := queued("a", "x")
		b.check(b.Commit(b.ctx, x))
		x.Advance("started", pipeline.StepRunning)
		b.check(b.Commit(b.ctx, x))
		b.run(func(_ context.Context, x *pipeline.Execution) error {
			if x.Step == pipeline.StepRunning {
				x.Finish("result", sluicev1.Status_STATUS_INTERRUPTED)
			} else {
				x.Advance("started", pipeline.StepRunning)
			}
			return nil
		})
		b.result("a", "x", sluicev1.Status_STATUS_INTERRUPTED)
	})
}

func TestALeaseLastsWhileItsWorkerAnswers(t *testing.T) {
	onBench(t, func(t *testing.T, b *bench) {
		b.check(b.Commit(b.ctx, queued("a", "x")))
		slow := b.join()
		slow.run(func(ctx context.Context, _ *pipeline.Execution) error {
			<-ctx.Done()
			return ctx.Err()
		})
		natstest.Advance(time.Second)
		b.run(succeed)
		natstest.Advance(10 * lease)

		slow.link.Cut()
		cut := time.Now()
		if after := b.result("a", "x", succeeded).FinishedAt.AsTime().Sub(cut); after < lease*3/4 || after > lease {
			t.Errorf("another worker took it %s after the first was cut off", after)
		}
	})
}

func TestACommitKnowsItsOwnWriteAfterALostAcknowledgement(t *testing.T) {
	onBench(t, func(t *testing.T, b *bench) {
		x := queued("a", "x")
		ctx, cancel := context.WithCancel(context.Background()) // With no deadline, the client's timeout applies.
		defer cancel()
		b.link.DropNextAck(pipeline.EntrySubject(step, "a", "x"))
		b.check(b.Commit(ctx, x))

		// A lost refusal is still a conflict.
		b.link.DropNextAck(pipeline.EntrySubject(step, "a", "x"))
		if err := b.Commit(ctx, queued("a", "x")); !errors.Is(err, pipeline.ErrConflict) {
			t.Errorf("a rival's write gave %v", err)
		}
		if head, err := b.Head(ctx, "a", "x"); err != nil || head.Seq != 1 || x.Seq != 1 {
			t.Errorf("committed entry %d, and the newest is %v, %v", x.Seq, head, err)
		}
	})
}

func TestADeliveryWhoseAcknowledgementIsLostIsNotHandledAgain(t *testing.T) {
	onBench(t, func(t *testing.T, b *bench) {
		b.check(b.Commit(b.ctx, queued("a", "x")))
		b.link.DropNextAck("$JS.ACK.")
		var calls atomic.Int32
		b.run(func(ctx context.Context, x *pipeline.Execution) error {
			calls.Add(1)
			return succeed(ctx, x)
		})
		natstest.Advance(2 * lease)
		queue, err := b.js.Consumer(b.ctx, pipeline.JournalStream, step+"_a")
		b.check(err)
		if info := queue.CachedInfo(); calls.Load() != 1 || info.Delivered.Consumer != 2 || info.NumAckPending != 0 {
			t.Errorf("handled %d times in %d deliveries, with %d pending", calls.Load(), info.Delivered.Consumer, info.NumAckPending)
		}
	})
}
