// Package lifecycle holds the changes to an execution that come from outside the stages: canceling it and erasing
// it.
package lifecycle

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/sluice-run/sluice/internal/audit"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// Cancel ends an execution that has not started, or asks its worker to stop it.
func Cancel(ctx context.Context, journal *pipeline.Journal, tenant, id, actor string) (*pipeline.Execution, error) {
	return journal.Update(ctx, tenant, id, func(x *pipeline.Execution) bool {
		switch x.Step {
		case pipeline.StepDone, pipeline.StepCanceling:
			return false
		case pipeline.StepRunning:
			x.Advance("cancel", pipeline.StepCanceling)
		default:
			x.Finish("cancel", sluicev1.Status_STATUS_CANCELED)
		}
		x.Actor = actor
		return true
	})
}

// ErrUnfinished means that an execution cannot be erased yet.
var ErrUnfinished = errors.New("the execution has not ended: cancel it first")

// An Eraser removes the content of finished executions. What remains is a
// result with no output, so the id still never runs twice.
type Eraser struct {
	Store  *store.Store
	Ledger *audit.Ledger
	Actor  string
	// KeepRequest erases the output only.
	KeepRequest bool
}

// Erase deletes one execution's content. After a failure it can be called again.
func (e Eraser) Erase(ctx context.Context, tenant, id string) error {
	x, err := e.Store.Journal.Head(ctx, tenant, id)
	if err != nil {
		return err
	}
	if !x.Done() {
		return ErrUnfinished
	}
	objects, err := e.objectsOf(ctx, x)
	for _, object := range objects {
		if err == nil && object != "" {
			err = e.Store.Objects.Remove(ctx, tenant, object)
		}
	}
	if err := errors.Join(err, e.Store.Events.Remove(ctx, tenant, id)); err != nil {
		return err
	}
	x, err = e.Store.Journal.Update(ctx, tenant, id, func(x *pipeline.Execution) bool {
		e.strip(x)
		return true
	})
	if err != nil {
		return err
	}
	// Journal entries may be deleted only after their audit records have been written.
	if err := e.Ledger.Sync(ctx); err != nil {
		return err
	}
	step := "*"
	if e.KeepRequest {
		step = pipeline.StepDone
	}
	return e.Store.Stream(pipeline.JournalStream).Erase(ctx, pipeline.EntrySubject(step, tenant, id), x.Seq)
}

// Erased reports whether an earlier [Eraser.Erase] is known to have reached its end.
func (e Eraser) Erased(ctx context.Context, x *pipeline.Execution) bool {
	if !x.Result.Purged || x.Facts != nil || x.Result.User != "" {
		return false
	}
	first, err := e.Store.Stream(pipeline.JournalStream).Next(ctx, pipeline.EntrySubject("*", x.Tenant, x.ID()), 1)
	return err == nil && first.Sequence == x.Seq
}

func (e Eraser) objectsOf(ctx context.Context, x *pipeline.Execution) ([]string, error) {
	objects := []string{x.Result.Repo.GetDiffObject()}
	for _, artifact := range x.Result.Artifacts {
		objects = append(objects, artifact.GetObject())
	}
	for _, display := range x.Result.Displays {
		objects = slices.AppendSeq(objects, maps.Values(display.Objects))
	}
	request, err := e.Store.Journal.Request(ctx, x)
	if e.KeepRequest || errors.Is(err, store.ErrNotFound) {
		return objects, nil
	}
	for _, file := range request.GetFiles() {
		objects = append(objects, file.GetObject())
	}
	return objects, err
}

func (e Eraser) strip(x *pipeline.Execution) {
	old := x.Result
	x.Decision, x.Actor = audit.KindPurge, e.Actor
	if e.KeepRequest {
		old.Stdout, old.Stderr, old.Artifacts, old.Repo, old.Purged = "", "", nil, nil, true
		old.StdoutTail, old.StderrTail, old.Displays, old.Error = "", "", nil, nil
		return
	}
	x.Facts, x.HoldReasons, x.Result = nil, nil, &sluicev1.Result{
		Id: old.Id, Status: old.Status, ExitCode: old.ExitCode, Backend: old.Backend, PolicyRevision: old.PolicyRevision,
		Caller: old.Caller, Timings: old.Timings, Usage: old.Usage, CostUsd: old.CostUsd,
		AcceptedAt: old.AcceptedAt, FinishedAt: old.FinishedAt, Session: old.Session, Turn: old.Turn, Purged: true,
	}
}
