package janitor

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/sluice-run/sluice/internal/audit"
	"github.com/sluice-run/sluice/internal/execution/lifecycle"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/pipeline"
)

// Retention says how long each kind of thing is kept.
type Retention struct {
	Requests time.Duration
	// Output covers results, events and artifacts.
	Output time.Duration
	Audit  time.Duration
}

// everyTenant is the wildcard of a subject.
const everyTenant = "*"

// expire applies retention. It never removes what an unfinished execution needs, or what is not audited
// yet.
func (j *Janitor) expire(ctx context.Context, now time.Time) error {
	if err := j.Ledger.Sync(ctx); err != nil {
		return err
	}
	audited, keep := j.Ledger.Audited()+1, j.Retention
	longest := max(keep.Requests, keep.Output)
	// waited is the age of each tenant's oldest unfinished execution.
	waited := map[string]time.Duration{}
	for _, run := range slices.Backward(j.Ledger.Unfinished()) {
		waited[run.Tenant], waited[everyTenant] = now.Sub(run.Accepted), now.Sub(run.Accepted)
	}
	tenants := []string{everyTenant}
	if waited[everyTenant] > min(keep.Requests, keep.Output) { // One tenant's long wait must not keep the others' content.
		tenants = append(tenants, j.Ledger.Tenants()...)
	}
	var faults []error
	purge := func(what, stream, subject string, age time.Duration, end uint64) {
		faults = append(faults, j.remove(ctx, now, removal{what, stream, subject, age, end}))
	}
	for _, tenant := range tenants {
		needed := waited[tenant]
		purge("requests", pipeline.JournalStream, pipeline.EntrySubject(pipeline.StepAdmission, tenant, "*"),
			max(keep.Requests, needed), audited)
		purge("results", pipeline.JournalStream, pipeline.EntrySubject("*", tenant, "*"), max(longest, needed), audited)
		purge("output", store.EventStream, j.Store.Events.Of(tenant), max(keep.Output, needed), math.MaxUint64)
		// An upload comes before the request that names it.
		purge("objects", store.ObjectStream, j.Store.Objects.Of(tenant), max(longest, needed)+min(longest, 24*time.Hour), math.MaxUint64)
	}
	purge("", pipeline.JournalStream, pipeline.NoteSubject("*"), longest, audited)
	faults = append(faults, j.eraseOutput(ctx, now))
	faults = append(faults, j.Ledger.Expire(ctx, now.Add(-max(keep.Audit, longest, waited[everyTenant]))))
	return errors.Join(faults...)
}

// eraseOutput clears the results that are kept for longer than their output.
func (j *Janitor) eraseOutput(ctx context.Context, now time.Time) error {
	keep := j.Retention
	if keep.Output >= keep.Requests {
		return nil
	}
	eraser := lifecycle.Eraser{Store: j.Store, Ledger: j.Ledger, Actor: "retention", KeepRequest: true}
	due := audit.Filter{Since: now.Add(-keep.Requests), Until: now.Add(-keep.Output), WithOutput: true}
	runs, err := j.Ledger.Runs(ctx, due, 0, math.MaxInt)
	if err != nil {
		return err
	}
	for _, run := range runs {
		if run.Step == pipeline.StepDone && now.Sub(run.Since) > keep.Output {
			j.erasures.do(ctx, place{run.Tenant, run.ID, run.Step}, func(ctx context.Context) error {
				if err := eraser.Erase(ctx, run.Tenant, run.ID); !errors.Is(err, store.ErrNotFound) {
					return err
				}
				return nil
			})
		}
	}
	j.erasures.forget()
	return nil
}
