package dispatch

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-run/sluice/internal/execution/failover"
	"github.com/sluice-run/sluice/internal/execution/results"
	"github.com/sluice-run/sluice/internal/refusal"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/stages/dispatch/internal/release"
	"github.com/sluice-run/sluice/stages/dispatch/internal/workspace"
)

// deny ends a run as denied.
func deny(rule, format string, args ...any) error {
	return refusal.New(sluicev1.Status_STATUS_DENIED, stage, rule, format, args...)
}

// finish turns the way that a run ended into its final result.
func (r *run) finish(ctx context.Context, cause error) error {
	x, result := r.x, r.x.Result
	if errors.Is(cause, pipeline.ErrConflict) {
		return cause
	}
	status, reason := r.ending(ctx, cause)
	if status == sluicev1.Status_STATUS_INTERRUPTED && r.request.Retry && x.Attempt < maxAttempts {
		return pipeline.Later(0) // The next delivery finds the claim, and starts again.
	}
	if status == sluicev1.Status_STATUS_INTERRUPTED {
		r.Store.Losses.Add("execution", x.Tenant, x.ID())
	}
	x.Finish("result", status)
	if reason != nil {
		result.Reasons = append(result.Reasons, reason)
	}
	r.calls.report(result)
	r.dlp.Report(result)
	var cpu time.Duration
	if r.exit != nil {
		cpu = r.exit.CPUTime
		result.Usage.PeakMemoryBytes = r.exit.PeakMemoryBytes
		result.Warm = r.exit.Warm
	}
	r.charge(cpu)
	results.Fit(result, func() bool { return int64(proto.Size(x.Entry)) < r.Store.Conn.MaxPayload()-store.Headroom })
	err := r.commit(ctx)
	if err != nil && !errors.Is(err, pipeline.ErrConflict) {
		r.Store.Losses.Add("execution", x.Tenant, x.ID())
	}
	return err
}

// commit stores the result here, because only this worker has it: a failed write
// is tried again for a while, and a cancel that came too late is stepped over.
func (r *run) commit(ctx context.Context) error {
	x := r.x
	for giveUp := time.Now().Add(r.DLPTimeout); ; {
		err := r.Store.Journal.Commit(ctx, x)
		if errors.Is(err, pipeline.ErrConflict) {
			var head *pipeline.Execution
			if head, err = r.Store.Journal.Head(ctx, x.Tenant, x.ID()); err == nil {
				if head.Step != pipeline.StepCanceling || head.Attempt != x.Attempt {
					return pipeline.ErrConflict
				}
				x.Seq = head.Seq
				continue
			}
		}
		if err == nil || time.Now().After(giveUp) {
			return err
		}
		time.Sleep(100 * time.Millisecond)
	}
}

func (r *run) ending(ctx context.Context, cause error) (sluicev1.Status, *sluicev1.Reason) {
	grant := r.x.Result.Grant
	outOfMemory := pipeline.Reason(stage, "memory", "the program used more than %d MB: use less, or raise memory_mb", grant.MemoryMb)
	if r.live != nil {
		outOfMemory.Message = fmt.Sprintf("the session used more than the %d MB that its first turn fixed: "+
			"use less, or open a new session with a larger memory_mb", grant.MemoryMb)
	}
	var step *workspace.Error
	var refused *refusal.Error
	switch {
	case errors.As(cause, &refused):
		return refused.Status, refused.Reason()
	case cause == nil && r.exit.OutOfMemory, errors.As(cause, &step) && step.Exit.OutOfMemory:
		return sluicev1.Status_STATUS_OUT_OF_MEMORY, outOfMemory
	case cause == nil && r.exit.TimedOut:
		return sluicev1.Status_STATUS_TIMEOUT, pipeline.Reason(stage, "timeout",
			"the program ran for longer than %s: make it faster, or raise timeout", grant.Timeout.AsDuration())
	case cause == nil:
		r.x.Result.ExitCode = int32(r.exit.Code)
		if r.exit.Code != 0 {
			return sluicev1.Status_STATUS_FAILED, nil
		}
		return sluicev1.Status_STATUS_SUCCEEDED, nil
	case errors.Is(cause, release.ErrBlocked):
		return sluicev1.Status_STATUS_BLOCKED, nil
	case errors.Is(cause, errCanceled):
		return sluicev1.Status_STATUS_CANCELED, nil
	case errors.Is(cause, release.ErrOutputLimit):
		return sluicev1.Status_STATUS_OUTPUT_LIMIT, pipeline.Reason(stage, "output",
			"the program wrote more than %d bytes: print less, or write a file and ask for it in artifacts", grant.OutputBytes)
	case step != nil:
		return sluicev1.Status_STATUS_FAILED, pipeline.Reason(stage, step.Step, "%v: %s", step, r.dlp.Text(ctx, step.Output))
	case errors.Is(cause, sandboxes.ErrDiskFull):
		return sluicev1.Status_STATUS_FAILED, pipeline.Reason(stage, "disk",
			"the files do not fit in the sandbox's %d MB of disk", limitsOf(grant, r.Backend.Info()).DiskMB)
	case errors.Is(cause, fs.ErrInvalid):
		return sluicev1.Status_STATUS_FAILED, pipeline.Reason(stage, "files", "%s", r.dlp.Text(ctx, cause.Error()))
	case errors.Is(cause, context.DeadlineExceeded) && !errors.Is(cause, release.ErrUnavailable):
		return sluicev1.Status_STATUS_TIMEOUT, pipeline.Reason(stage, "timeout",
			"preparing the sandbox or collecting its files took longer than %s", sideTimeout)
	case errors.Is(cause, store.ErrNotFound):
		return sluicev1.Status_STATUS_ERROR, failover.Erased(stage)
	}
	// The error may quote the sandbox, so it is scanned even for the log.
	r.Log.Error("a run was cut short", "tenant", r.x.Tenant, "id", r.x.ID(), "error", r.describe(ctx, cause))
	switch {
	case errors.Is(cause, release.ErrUnavailable):
		return sluicev1.Status_STATUS_ERROR, pipeline.Reason("dlp", "unavailable",
			"the DLP stage gave no decision, so the run was stopped and the rest of its output withheld")
	case errors.Is(cause, errUnrecorded):
		return sluicev1.Status_STATUS_ERROR, pipeline.Reason(stage, "audit", "an audit record could not be written, so the run was stopped")
	case errors.Is(cause, sandboxes.ErrUnsupported):
		return sluicev1.Status_STATUS_DENIED, pipeline.Reason(stage, "unsupported", "%v", cause)
	}
	return sluicev1.Status_STATUS_INTERRUPTED, failover.Lost()
}

func (r *run) describe(ctx context.Context, err error) string {
	if errors.Is(err, release.ErrUnavailable) || errors.Is(err, pipeline.ErrShutdown) || errors.Is(err, sandboxes.ErrLost) {
		return err.Error()
	}
	return r.dlp.Text(ctx, err.Error())
}
