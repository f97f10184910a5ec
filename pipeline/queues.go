package pipeline

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// A tenant's queue at a step is a durable consumer of the journal, which exists only while it is in use. An entry
// wakes it (wake.go), and any worker removes it once it has been empty for a while (retire.go).
//
// An entry is settled once its message has been acknowledged. A mark (marks.go) is a sequence number up to which
// all entries are settled: those of one queue, or those of the whole step. A consumer is always created just
// after a mark, and a worker that starts reads the journal from its step's. A mark never stops being true, so
// workers need no lock. Whoever crashes, or removes a consumer at a bad moment, the worst result is that an entry
// is delivered twice.

// requestTime bounds a request about a queue, since one that meets a change of leader is never answered.
const requestTime = 5 * time.Second

// queues holds what one worker knows of a step's active queues.
type queues struct {
	journal *Journal
	step    string
	lease   time.Duration
	log     *slog.Logger
	serve   func(context.Context, *queue)
	serving sync.WaitGroup

	mu sync.Mutex
	// read is how far the step's entries have been read, in order. Those of a tenant that is not in active are settled.
	read   uint64
	active map[string]*queue
}

// A queue is one tenant's. The mutex of [queues] guards its fields.
type queue struct {
	tenant string
	// settled is the queue's mark. last is the newest of its entries that has been read in order, and
	// announced the newest that the server has told of.
	settled, last, announced uint64
	// used is when it last had work, and checked when its consumer was last asked.
	used, checked time.Time
	// regular is set if it was needed again soon after it had been removed.
	regular bool
	// stop ends the goroutine that serves it, and is nil if there is none.
	stop context.CancelFunc
}

func (q *queue) mayHaveWork() bool { return max(q.last, q.announced) > q.settled }

func newQueues(journal *Journal, config Config, serve func(context.Context, *queue)) *queues {
	return &queues{journal: journal, step: config.Step, lease: config.Lease, log: config.Log, serve: serve, active: map[string]*queue{}}
}

// run has each queue served while it is in use, until ctx ends.
func (qs *queues) run(ctx context.Context) {
	defer qs.serving.Wait()
	stopListening, err := qs.start(ctx)
	for ; err != nil; stopListening, err = qs.start(ctx) {
		if ctx.Err() != nil {
			return
		}
		qs.log.Warn("cannot find the queues; trying again", "error", err)
		sleep(ctx, time.Second)
	}
	defer stopListening()
	qs.serving.Go(func() { qs.tidy(ctx) })
	qs.follow(ctx)
}

// consumerName names the JetStream consumer of one tenant's queue.
func (qs *queues) consumerName(tenant string) string { return qs.step + "_" + tenant }

// tenantOf is the inverse of [queues.consumerName].
func (qs *queues) tenantOf(consumer string) (string, bool) {
	return strings.CutPrefix(consumer, qs.step+"_")
}

// get returns a tenant's queue, and adds it to the active ones. The caller holds the mutex.
func (qs *queues) get(tenant string) *queue {
	if qs.active[tenant] == nil {
		qs.active[tenant] = &queue{tenant: tenant, settled: qs.read, used: time.Now(), checked: time.Now()}
	}
	return qs.active[tenant]
}

// startServing gives a queue its goroutine, unless it has one. The caller holds the mutex.
func (qs *queues) startServing(ctx context.Context, q *queue) {
	if q.stop != nil || ctx.Err() != nil {
		return
	}
	ctx, q.stop = context.WithCancel(ctx)
	qs.serving.Go(func() { qs.serve(ctx, q) })
}

// stopServing ends a queue's goroutine. The caller holds the mutex.
func (q *queue) stopServing() {
	if q.stop != nil {
		q.stop()
		q.stop = nil
	}
}

var errNoWork = errors.New("the queue has no consumer, and no work")

// open returns a queue's consumer, which it creates if there may be work. After errNoWork, the queue is not served.
func (qs *queues) open(serving context.Context, q *queue) (jetstream.Consumer, error) {
	ctx, cancel := context.WithTimeout(serving, requestTime)
	defer cancel()
	stream := qs.journal.stream
	consumer, err := stream.Consumer(ctx, qs.consumerName(q.tenant))
	if err == nil && consumer.CachedInfo().Config.AckWait != qs.lease {
		config := consumer.CachedInfo().Config
		config.AckWait = qs.lease
		return stream.UpdateConsumer(ctx, config)
	}
	if !errors.Is(err, jetstream.ErrConsumerNotFound) {
		return consumer, err
	}
	stored, err := qs.journal.readMark(ctx, MarkSubject(qs.step, q.tenant))
	if err != nil {
		return nil, err
	}
	from, err := qs.resume(serving, q, stored)
	if err != nil {
		return nil, err
	}
	// A queue keeps its state on disk. Memory would save a request 1 to 2 ms, but after
	// a restart the queue would deliver its settled entries again, ahead of all new work.
	return stream.CreateConsumer(ctx, jetstream.ConsumerConfig{
		Durable:       qs.consumerName(q.tenant),
		FilterSubject: EntrySubject(qs.step, q.tenant, "*"),
		DeliverPolicy: jetstream.DeliverByStartSequencePolicy,
		OptStartSeq:   from,
		AckPolicy:     jetstream.AckExplicitPolicy,
		AckWait:       qs.lease,
		MaxAckPending: -1,
	})
}

// resume returns where a queue's new consumer starts, or errNoWork.
func (qs *queues) resume(serving context.Context, q *queue, stored mark) (uint64, error) {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	if err := serving.Err(); err != nil { // Another goroutine may serve the queue by now.
		return 0, err
	}
	q.settled = max(q.settled, stored.seq)
	if !q.mayHaveWork() {
		q.stopServing()
		return 0, errNoWork
	}
	q.regular = time.Since(stored.time) < longIdle
	return q.settled + 1, nil
}
