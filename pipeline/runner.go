package pipeline

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/semaphore"
)

// A worker waits on every tenant's queue at once, so several messages can arrive when it has room for one.
// It returns the rest, and from then on asks each queue in turn as slots come free. This takes a consumer
// for each tenant and step.

// Config says which queue a stage serves, and how.
type Config struct {
	// Step names the queue.
	Step  string
	Stage Stage
	// Tenants delivers the name of each tenant once. Every tenant has a queue of
	// its own, and the queues take turns.
	Tenants <-chan string
	// Slots is how many executions the stage handles at once.
	Slots int
	// Worker names this process in the audit log.
	Worker string
	// Lease is how long a silent worker keeps an execution. The default is 15 s.
	Lease time.Duration
	// Drain is how long work in hand may go on once the context of [Run] ends.
	Drain time.Duration
	// Observe, if set, is told of each execution handled.
	Observe func(step, outcome string, took time.Duration)
	Log     *slog.Logger
}

// ErrShutdown is the cause of a stage's context when draining took too long.
var ErrShutdown = errors.New("the worker was shut down")

type runner struct {
	Config
	journal *Journal
	slots   *semaphore.Weighted
	work    context.Context
	busy    sync.WaitGroup

	mu       sync.Mutex
	failures map[uint64]int
}

// Run feeds a queue to a stage until ctx ends, and returns when the work in
// hand is finished.
func Run(ctx context.Context, journal *Journal, config Config) {
	config.Lease = cmp.Or(config.Lease, 15*time.Second)
	config.Log = cmp.Or(config.Log, slog.Default()).With("step", config.Step)
	work, abort := context.WithCancelCause(context.WithoutCancel(ctx))
	defer abort(nil)
	r := &runner{
		Config: config, journal: journal, slots: semaphore.NewWeighted(int64(max(config.Slots, 1))), work: work, failures: map[uint64]int{},
	}
	for {
		select {
		case tenant := <-config.Tenants:
			r.busy.Go(func() { r.serve(ctx, tenant) })
		case <-ctx.Done():
			deadline := time.AfterFunc(config.Drain, func() { abort(ErrShutdown) })
			defer deadline.Stop()
			r.busy.Wait()
			return
		}
	}
}

// consumerName names the JetStream consumer of one tenant's queue.
func consumerName(step, tenant string) string { return step + "_" + tenant }

func (r *runner) serve(ctx context.Context, tenant string) {
	for ctx.Err() == nil {
		// A queue keeps its state on disk. Memory would save a request 1 to 2 ms, but after
		// a restart the queue would begin again at the oldest entry, ahead of all new work.
		queue, err := r.journal.stream.CreateOrUpdateConsumer(ctx, jetstream.ConsumerConfig{
			Durable:       consumerName(r.Step, tenant),
			FilterSubject: EntrySubject(r.Step, tenant, "*"),
			AckPolicy:     jetstream.AckExplicitPolicy,
			AckWait:       r.Lease,
			MaxAckPending: -1,
		})
		for err == nil {
			var msg jetstream.Msg
			if msg, err = r.take(ctx, queue); msg != nil {
				r.busy.Go(func() {
					defer r.slots.Release(1)
					r.deliver(msg)
				})
			}
		}
		if ctx.Err() == nil {
			r.Log.Warn("cannot take work; trying again", "tenant", tenant, "error", err)
			sleep(ctx, time.Second)
		}
	}
}

// take returns a message together with a slot for it, or nil.
//
// Slots are given in the order asked for, so tenants with a backlog take turns.
// An empty queue is awaited without a slot, and what arrives when there is no
// room is handed back at once for another worker.
func (r *runner) take(ctx context.Context, queue jetstream.Consumer) (jetstream.Msg, error) {
	if err := r.slots.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	msg, err := first(queue.FetchNoWait(1))
	if msg != nil {
		return msg, nil
	}
	r.slots.Release(1)
	if err != nil {
		return nil, err
	}
	wait, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	msg, err = first(queue.Fetch(1, jetstream.FetchContext(wait)))
	switch {
	case msg == nil && errors.Is(err, context.DeadlineExceeded):
		return nil, nil
	case msg == nil:
		return nil, err
	case !r.slots.TryAcquire(1):
		return nil, msg.Nak()
	}
	return msg, nil
}

func first(batch jetstream.MessageBatch, err error) (jetstream.Msg, error) {
	if err != nil {
		return nil, err
	}
	if msg := <-batch.Messages(); msg != nil {
		return msg, nil
	}
	return nil, batch.Error()
}
