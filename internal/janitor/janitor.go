// Package janitor ends the executions that no stage will, and removes what has
// outlived its retention. Any number may run at once. It knows no stage.
package janitor

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"slices"
	"time"

	"github.com/sluice-run/sluice/internal/audit"
	"github.com/sluice-run/sluice/internal/lifecycle"
	"github.com/sluice-run/sluice/internal/route"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// Retention says how long each kind of thing is kept.
type Retention struct {
	Requests time.Duration
	// Output covers results, events and artifacts.
	Output time.Duration
	Audit  time.Duration
}

// A Janitor looks after one deployment.
type Janitor struct {
	Store     *store.Store
	Ledger    *audit.Ledger
	Retention Retention
	// WorkerWait is how long an execution waits when none of its back ends has a worker.
	WorkerWait time.Duration
	Name       string
	Log        *slog.Logger
}

// Run works until ctx ends.
func (j *Janitor) Run(ctx context.Context) {
	shortest := min(j.Retention.Requests, j.Retention.Output, j.Retention.Audit)
	settle, expire := time.Tick(time.Second), time.Tick(min(max(shortest/4, time.Second), time.Minute))
	for {
		var err error
		select {
		case <-settle:
			err = j.settle(ctx)
		case <-expire:
			err = j.expire(ctx, time.Now())
		case <-ctx.Done():
			return
		}
		if err != nil && ctx.Err() == nil {
			j.Log.Warn("housekeeping failed; it will be tried again", "error", err)
		}
	}
}

func (j *Janitor) settle(ctx context.Context) error {
	backends := j.Store.Workers.Backends()
	alive := map[string]bool{}
	for _, backend := range backends {
		alive[backend.Name] = j.Store.Workers.Alive(backend.Name)
	}
	for _, run := range j.Ledger.Unfinished() {
		var change func(*pipeline.Execution) bool
		switch backend, queued := pipeline.BackendOf(run.Step); {
		case run.Step == pipeline.StepHeld && time.Now().After(run.Expires):
			change = expireHold
		case queued && !route.Up(backends, backend):
			change = func(x *pipeline.Execution) bool { return j.moveOn(x, backends) }
		case (run.Step == pipeline.StepRunning || run.Step == pipeline.StepCanceling) && !alive[run.Backend]:
			change = func(x *pipeline.Execution) bool { return j.interrupt(ctx, x) }
		default:
			continue
		}
		_, err := j.Store.Journal.Update(ctx, run.Tenant, run.ID, func(x *pipeline.Execution) bool {
			x.Actor = j.Name
			return x.Step == run.Step && change(x)
		})
		if err != nil && !errors.Is(err, store.ErrNotFound) {
			return err
		}
	}
	return nil
}

func expireHold(x *pipeline.Execution) bool {
	x.Finish("approval", sluicev1.Status_STATUS_DENIED, pipeline.Reason("approval", "expired", "nobody approved the execution in time"))
	return true
}

// moveOn takes an execution off the queue of a back end that has no worker.
func (j *Janitor) moveOn(x *pipeline.Execution, backends []store.Backend) bool {
	another := slices.ContainsFunc(x.Backends[1:], func(name string) bool { return route.Up(backends, name) })
	if !another && time.Since(x.Time) < j.WorkerWait {
		return false
	}
	route.Next(x, route.NoWorker(x.Backends[0]), backends)
	return true
}

// interrupt ends a run when no worker is left to find that it was lost.
func (j *Janitor) interrupt(ctx context.Context, x *pipeline.Execution) bool {
	if x.Step == pipeline.StepCanceling {
		x.Finish("result", sluicev1.Status_STATUS_CANCELED)
	} else if request, _ := j.Store.Journal.Request(ctx, x); request.GetRetry() && time.Since(x.Time) < request.Timeout.AsDuration()+j.WorkerWait {
		return false
	} else {
		x.Finish("result", sluicev1.Status_STATUS_INTERRUPTED, route.Lost())
	}
	return j.Store.Events.FillOutput(ctx, x.Tenant, x.Attempt, x.Result) == nil
}

// expire never removes what an unfinished execution needs, or what is not audited yet.
func (j *Janitor) expire(ctx context.Context, now time.Time) error {
	if err := j.Ledger.Sync(ctx); err != nil {
		return err
	}
	oldest := now
	if unfinished := j.Ledger.Unfinished(); len(unfinished) > 0 {
		oldest = unfinished[0].Accepted
	}
	before := func(keep time.Duration) time.Time {
		return slices.MinFunc([]time.Time{now.Add(-keep), oldest}, time.Time.Compare)
	}
	keep := j.Retention
	longest := max(keep.Requests, keep.Output)
	purge := func(name, subject string, before time.Time, limit uint64) error {
		stream := j.Store.Stream(name)
		seq, err := stream.SeqAt(ctx, before)
		if err != nil {
			return err
		}
		return stream.Purge(ctx, subject, min(seq, limit))
	}
	audited := j.Ledger.Audited() + 1
	return errors.Join(
		purge(pipeline.JournalStream, pipeline.EntrySubject(pipeline.StepAdmission, "*", "*"), before(keep.Requests), audited),
		purge(pipeline.JournalStream, ">", before(longest), audited),
		purge(store.EventStream, ">", before(keep.Output), math.MaxUint64),
		// An upload comes before the request that names it.
		purge(store.ObjectStream, ">", before(longest).Add(-min(longest, 24*time.Hour)), math.MaxUint64),
		j.eraseOutput(ctx, now),
		j.Ledger.Expire(ctx, before(max(keep.Audit, longest))),
	)
}

// eraseOutput clears the results that are kept for longer than their output.
func (j *Janitor) eraseOutput(ctx context.Context, now time.Time) error {
	keep := j.Retention
	if keep.Output >= keep.Requests {
		return nil
	}
	eraser := lifecycle.Eraser{Store: j.Store, Ledger: j.Ledger, Actor: "retention", KeepRequest: true}
	for _, run := range j.Ledger.Runs(audit.Filter{Since: now.Add(-keep.Requests), Until: now.Add(-keep.Output)}, 0, math.MaxInt) {
		if run.Step == pipeline.StepDone && !run.Purged && run.Backend != "" && now.Sub(run.Since) > keep.Output {
			if err := eraser.Erase(ctx, run.Tenant, run.ID); err != nil && !errors.Is(err, store.ErrNotFound) {
				return err
			}
		}
	}
	return nil
}
