package pipeline

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

const (
	// maxFailures is how often one worker fails on an execution before it gives up.
	maxFailures = 5
	// maxDeliveries stops an execution that kills each worker that takes it.
	// It leaves room for work that a stopping worker returns to the queue, and for [Later]. Both count as deliveries.
	maxDeliveries = 200
)

// errContested leaves a message unacknowledged. Another worker may have the same delivery. If none does,
// it is redelivered when the lease runs out.
var errContested = errors.New("the execution may be another worker's")

// deliver has the stage handle one message, and then acknowledges it or asks for a redelivery.
func (r *runner) deliver(msg jetstream.Msg) {
	began := time.Now()
	defer r.keepLease(msg)()
	outcome, err := r.handle(msg)
	var later Later
	switch {
	case errors.Is(err, errContested):
		outcome, err = "stale", nil
	case errors.As(err, &later):
		outcome, err = "later", msg.NakWithDelay(time.Duration(later))
	case err != nil:
		r.Log.Error("handling failed; it will be tried again", "subject", msg.Subject(), "error", err)
		outcome, err = "retry", msg.NakWithDelay(r.Lease/15)
	default:
		err = msg.Ack()
	}
	if err != nil {
		r.Log.Warn("cannot settle a message; it will come again", "subject", msg.Subject(), "error", err)
	}
	if r.Observe != nil {
		r.Observe(r.Step, outcome, time.Since(began))
	}
}

// keepLease tells the server that work goes on, until the returned function is called.
func (r *runner) keepLease(msg jetstream.Msg) context.CancelFunc {
	ctx, stop := context.WithCancel(context.Background())
	go func() {
		for sleep(ctx, r.Lease/4); ctx.Err() == nil; sleep(ctx, r.Lease/4) {
			_ = msg.InProgress() // A lost lease shows as a conflict at the next commit.
		}
	}()
	return stop
}

func (r *runner) handle(msg jetstream.Msg) (outcome string, err error) {
	meta, err := msg.Metadata()
	if err != nil {
		return "", err
	}
	x, err := Decode(msg.Data(), meta.Sequence.Stream, meta.Timestamp)
	if errors.Is(err, errNewerFormat) {
		return "", err // A worker that has been upgraded will take it.
	}
	if err != nil {
		return "dead-letter", r.journal.Note(r.work, &sluicev1.Note{
			Kind: "dead-letter", Actor: r.Worker, Outcome: "unreadable", Details: map[string]string{"subject": msg.Subject()},
		})
	}
	if meta.NumDelivered > 1 {
		// The worker before may have moved it on, or claimed it and died.
		if x, err = r.newest(x, meta.Sequence.Stream); err != nil {
			return "", err
		}
		if !r.owns(x, meta.Sequence.Stream) {
			return "stale", nil
		}
	}
	if meta.NumDelivered > maxDeliveries {
		return r.giveUp(x, meta.Sequence.Stream, errors.New("delivered too many times"))
	}

	x.Actor = r.Worker
	switch err = r.call(x); {
	case err == nil && x.Step != x.stored:
		err = r.journal.Commit(context.WithoutCancel(r.work), x)
	case err == nil && !x.Done():
		err = errors.New("the stage did not move the execution on")
	}
	switch {
	case errors.Is(err, ErrConflict):
		// If the worker of a running execution dies, only a redelivery of this message can recover it. So
		// it is acknowledged only if the execution has really left this step.
		if head, err := r.newest(x, meta.Sequence.Stream); err == nil && !r.owns(head, meta.Sequence.Stream) {
			return "stale", nil
		}
		return "", errContested
	case err != nil && !errors.As(err, new(Later)) && r.work.Err() == nil && r.failed(meta.Sequence.Stream) >= maxFailures:
		return r.giveUp(x, meta.Sequence.Stream, err)
	case x.Done():
		return x.Result.Status.Name(), err
	}
	return "passed", err
}

// newest returns an execution's newest entry, which cannot be older than the message at seq. A NATS node
// that has just lost leadership can return an older entry or none, and trusting it would drop the message,
// so that gives errContested. If the execution has really expired, so has its message, which is not
// redelivered.
func (r *runner) newest(x *Execution, seq uint64) (*Execution, error) {
	head, err := r.journal.Head(r.work, x.Tenant, x.ID())
	if errors.Is(err, ErrNotFound) || (err == nil && head.Seq < seq) {
		return nil, errContested
	}
	return head, err
}

// failed counts a failure on the message at seq. The count of deliveries would
// not do, since hand-backs and [Later] add to it.
func (r *runner) failed(seq uint64) int {
	const remembered = 1 << 16
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.failures) == remembered {
		clear(r.failures)
	}
	r.failures[seq]++
	return r.failures[seq]
}

// owns reports whether the message at seq is still responsible for an
// execution: it is the newest entry, or the one whose run is under way.
func (r *runner) owns(head *Execution, seq uint64) bool {
	running := head.Turn == nil && (head.Step == StepRunning || head.Step == StepCanceling) // A session's worker recovers its own turns.
	return head.Seq == seq || (running && r.Step == DispatchStep(head.Result.Backend))
}

func (r *runner) call(x *Execution) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	return r.Stage.Handle(r.work, x)
}

// giveUp ends an execution that cannot be handled, so that its caller gets an answer.
func (r *runner) giveUp(x *Execution, seq uint64, cause error) (string, error) {
	r.Log.Error("giving up on an execution", "tenant", x.Tenant, "id", x.ID(), "error", cause)
	_, err := r.journal.Update(r.work, x.Tenant, x.ID(), func(head *Execution) bool {
		if !r.owns(head, seq) {
			return false
		}
		status := sluicev1.Status_STATUS_ERROR
		if head.Attempt > 0 {
			status = sluicev1.Status_STATUS_INTERRUPTED
		}
		head.Actor = r.Worker
		head.Finish("dead-letter", status,
			Reason(r.Step, "internal", "Sluice could not handle this execution; the operator's log has the cause"))
		return true
	})
	return "dead-letter", err
}
