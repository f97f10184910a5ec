package pipeline

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice-run/sluice/internal/fair"
)

// A worker waits on the queues of all active tenants at once, so several messages can arrive when it has room
// for one. It returns the rest, and from then on asks a queue only when it has a slot for that tenant.
// queues.go says which queues are active.

// Config says which step a stage serves, and how.
type Config struct {
	// Step names the queues. Each tenant that has work at the step has one.
	Step  string
	Stage Stage
	// Slots is how many executions the stage handles at once. Reserve of them are kept for tenants that hold none.
	Slots, Reserve int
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
	slots   *fair.Slots
	queues  *queues
	work    context.Context
	busy    sync.WaitGroup

	mu       sync.Mutex
	failures map[uint64]int
}

// Run feeds a step's queues to a stage until ctx ends, and returns when the work in
// hand is finished.
func Run(ctx context.Context, journal *Journal, config Config) {
	config.Lease = cmp.Or(config.Lease, 15*time.Second)
	config.Log = cmp.Or(config.Log, slog.Default()).With("step", config.Step)
	work, abort := context.WithCancelCause(context.WithoutCancel(ctx))
	defer abort(nil)
	r := &runner{Config: config, journal: journal, slots: fair.New(config.Slots, config.Reserve), work: work, failures: map[uint64]int{}}
	r.queues = newQueues(journal, config, r.serve)
	r.busy.Go(func() { r.queues.run(ctx) })

	<-ctx.Done()
	deadline := time.AfterFunc(config.Drain, func() { abort(ErrShutdown) })
	defer deadline.Stop()
	r.busy.Wait()
}

// serve takes work from one tenant's queue, until ctx ends or the queue has gone and is not needed.
func (r *runner) serve(ctx context.Context, q *queue) {
	for raced := false; ctx.Err() == nil; {
		consumer, err := r.queues.open(ctx, q)
		if errors.Is(err, errNoWork) {
			return
		}
		for err == nil {
			var msg jetstream.Msg
			msg, err = r.take(ctx, q.tenant, consumer)
			raced = raced && err != nil
			if msg != nil {
				r.busy.Go(func() {
					defer r.slots.Release(q.tenant)
					r.deliver(msg)
				})
			}
		}
		switch {
		case ctx.Err() != nil:
		case !raced && changedByAnother(err):
			raced = true
		default:
			r.Log.Warn("cannot take work; trying again", "tenant", q.tenant, "error", err)
			sleep(ctx, time.Second)
			raced = false
		}
	}
}

// changedByAnother reports whether an error can mean that another worker has just created or removed a queue.
func changedByAnother(err error) bool {
	return errors.Is(err, jetstream.ErrConsumerExists) || errors.Is(err, jetstream.ErrConsumerDeleted) ||
		errors.Is(err, nats.ErrNoResponders)
}

// take returns a message together with a slot for it, or nil.
//
// An empty queue is awaited without a slot, and what arrives when there is no
// room is handed back at once for another worker.
func (r *runner) take(ctx context.Context, tenant string, consumer jetstream.Consumer) (jetstream.Msg, error) {
	if err := r.slots.Acquire(ctx, tenant); err != nil {
		return nil, err
	}
	msg, err := first(consumer.FetchNoWait(1))
	if msg != nil {
		return msg, nil
	}
	r.slots.Release(tenant)
	if err != nil {
		return nil, err
	}
	wait, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	msg, err = first(consumer.Fetch(1, jetstream.FetchContext(wait)))
	switch {
	case msg == nil && errors.Is(err, context.DeadlineExceeded):
		return nil, nil
	case msg == nil:
		return nil, err
	case !r.slots.TryAcquire(tenant):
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
