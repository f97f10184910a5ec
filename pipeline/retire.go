package pipeline

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

const (
	// An empty queue is removed after shortIdle. Creating one again costs a request a few synced writes, so it
	// is kept for longIdle if its tenant is a regular, or if the step has no more than fewQueues.
	shortIdle = 10 * time.Second
	longIdle  = 5 * time.Minute
	fewQueues = 16
	// checkEvery is how often a queue that has work is asked how far it has got.
	checkEvery = 5 * time.Second
	// markEvery is how often the step's mark is stored, if it has moved.
	markEvery = 30 * time.Second
)

// tidy removes idle queues and stores the step's mark, until ctx ends.
func (qs *queues) tidy(ctx context.Context) {
	stored, storedAt := qs.stepMark(), time.Now()
	for sleep(ctx, time.Second); ctx.Err() == nil; sleep(ctx, time.Second) {
		var failure error
		for _, q := range qs.all() {
			if err := qs.check(ctx, q); err != nil {
				failure = err
			}
		}
		if mark := qs.stepMark(); mark > stored && time.Since(storedAt) >= markEvery {
			storedAt = time.Now()
			if err := qs.journal.writeMark(ctx, StepMarkSubject(qs.step), mark); err != nil {
				failure = err
			} else {
				stored = mark
			}
		}
		if failure != nil && ctx.Err() == nil {
			qs.log.Warn("cannot tidy the queues; trying again", "error", failure)
			sleep(ctx, checkEvery)
		}
	}
}

func (qs *queues) all() []*queue {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	return slices.Collect(maps.Values(qs.active))
}

// stepMark returns the sequence number up to which every tenant's entries are known to be settled.
func (qs *queues) stepMark() uint64 {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	mark := qs.read
	for _, q := range qs.active {
		if q.last > q.settled {
			mark = min(mark, q.settled)
		}
	}
	return mark
}

// isIdle reports whether a queue has gone unused for long enough to be removed. The caller holds the mutex.
func (qs *queues) isIdle(q *queue) bool {
	if q.regular || len(qs.active) <= fewQueues {
		return time.Since(q.used) >= longIdle
	}
	return time.Since(q.used) >= shortIdle
}

// isDue reports whether a queue's consumer should be asked how it is doing. It forgets a queue that has none.
func (qs *queues) isDue(q *queue) bool {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	if q.stop == nil {
		delete(qs.active, q.tenant)
		return false
	}
	return qs.isIdle(q) || (q.mayHaveWork() && time.Since(q.checked) >= checkEvery)
}

// check moves a queue's mark on, and removes the queue if it is idle.
func (qs *queues) check(serving context.Context, q *queue) error {
	if serving.Err() != nil || !qs.isDue(q) {
		return nil
	}
	ctx, cancel := context.WithTimeout(serving, requestTime)
	defer cancel()
	consumer, err := qs.journal.stream.Consumer(ctx, qs.consumerName(q.tenant))
	if errors.Is(err, jetstream.ErrConsumerNotFound) {
		qs.reopen(serving, q)
		return nil
	}
	if err != nil {
		return err
	}
	if seen, idle := qs.update(q, consumer.CachedInfo()); idle {
		return qs.retire(ctx, q, seen)
	}
	return nil
}

// reopen starts a queue's goroutine afresh. It may be waiting for a slot, or for a consumer that has gone.
func (qs *queues) reopen(serving context.Context, q *queue) {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	q.checked = time.Now()
	q.stopServing()
	qs.startServing(serving, q)
}

// update takes in what a queue's consumer says, and returns a copy of the queue.
func (qs *queues) update(q *queue, info *jetstream.ConsumerInfo) (seen queue, idle bool) {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	q.checked = time.Now()
	q.settled = max(q.settled, info.AckFloor.Stream)
	if info.NumAckPending == 0 {
		q.settled = max(q.settled, info.Delivered.Stream)
	}
	if info.NumAckPending > 0 || info.NumPending > 0 {
		q.used = time.Now()
	}
	return *q, qs.isIdle(q)
}

// retire removes a queue that was idle when it was seen.
func (qs *queues) retire(ctx context.Context, q *queue, seen queue) error {
	if seen.last > seen.settled { // Either the entries were erased before their delivery, or the consumer lags.
		_, err := qs.journal.stream.GetMsg(ctx, seen.settled+1, jetstream.WithGetMsgSubject(EntrySubject(qs.step, q.tenant, "*")))
		if !errors.Is(err, jetstream.ErrMsgNotFound) {
			return err
		}
		seen.settled = seen.last
	}
	if err := qs.journal.writeMark(ctx, MarkSubject(qs.step, q.tenant), seen.settled); err != nil {
		return err
	}
	if qs.usedSince(q, seen) {
		return nil
	}
	err := qs.journal.stream.DeleteConsumer(ctx, qs.consumerName(q.tenant))
	if err != nil && !errors.Is(err, jetstream.ErrConsumerNotFound) {
		return err
	}

	qs.mu.Lock()
	defer qs.mu.Unlock()
	q.settled = max(q.settled, seen.settled)
	if q.last <= q.settled && q.announced == seen.announced {
		q.stopServing()
		delete(qs.active, q.tenant)
	}
	return nil
}

func (qs *queues) usedSince(q *queue, seen queue) bool {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	return q.announced != seen.announced || q.last != seen.last
}
