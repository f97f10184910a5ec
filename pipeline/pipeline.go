// Package pipeline carries executions from stage to stage over JetStream.
//
// Each execution is a short chain of entries in one stream, the [Journal]. An
// entry is appended only if the entry before it is still the newest, so one
// synced write is at once the state change, the next stage's work item and the
// audit record, and no crash or redelivery can fork an execution. [Run] is the
// one loop that feeds entries to a [Stage].
//
// The package imports no stage.
package pipeline

import (
	"context"
	"fmt"
	"strings"
	"time"

	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// Format is the version of what this release stores.
const Format = 2

// The steps at which an execution can stand. [DispatchStep] names the others.
const (
	StepAdmission = "admission"
	StepAnalysis  = "analysis"
	StepHeld      = "held"
	// StepTurn is where a turn waits for the worker that holds its session. It has no queue.
	StepTurn      = "turn"
	StepRunning   = "running"
	StepCanceling = "canceling"
	StepDone      = "done"
)

const dispatchPrefix = "dispatch-"

// DispatchStep names the queue of a back end.
func DispatchStep(backend string) string { return dispatchPrefix + backend }

// BackendOf is the inverse of [DispatchStep].
func BackendOf(step string) (backend string, ok bool) { return strings.CutPrefix(step, dispatchPrefix) }

// A Stage moves an execution on by one step.
type Stage interface {
	// Handle changes the execution to its next step, with [Execution.Advance]
	// or [Execution.Finish]. The runner then commits it, unless the stage has
	// or another writer came first. Handle may see the same execution twice, so an act that must
	// not be repeated comes after a [Journal.Commit] of its own.
	//
	// After an error the execution is delivered again. If that keeps failing it
	// ends as `error`, and the tenant never sees the error's text.
	Handle(ctx context.Context, x *Execution) error
}

// Later is returned by a stage to put an execution back for a while. It does not
// count as a failure.
type Later time.Duration

func (l Later) Error() string { return fmt.Sprintf("try again in %s", time.Duration(l)) }

// An Execution is the newest journal entry that this process has read or written for it.
type Execution struct {
	*sluicev1.Entry
	// Seq is the entry's sequence number in the journal, and zero before the first commit.
	Seq uint64
	// Time is when the entry was stored.
	Time time.Time

	// stored is the step of the entry at Seq.
	stored string
}

// ID returns the execution's id, which is unique within its tenant.
func (x *Execution) ID() string { return x.GetResult().GetId() }

// Done reports whether the execution has its final result.
func (x *Execution) Done() bool { return x.Step == StepDone }

// Advance records a decision and the step that follows it.
func (x *Execution) Advance(decision, step string) {
	x.Decision, x.Step = decision, step
	switch step {
	case StepHeld:
		x.Result.Status = sluicev1.Status_STATUS_HELD
	case StepRunning, StepCanceling:
		x.Result.Status = sluicev1.Status_STATUS_RUNNING
	default:
		x.Result.Status = sluicev1.Status_STATUS_ACCEPTED
	}
}

// Finish records a decision that ends the execution.
func (x *Execution) Finish(decision string, status sluicev1.Status, reasons ...*sluicev1.Reason) {
	x.Decision, x.Step = decision, StepDone
	x.Result.Status = status
	x.Result.Reasons = append(x.Result.Reasons, reasons...)
}

// Reason makes a reason with a formatted message.
func Reason(stage, rule, format string, args ...any) *sluicev1.Reason {
	return &sluicev1.Reason{Stage: stage, Rule: rule, Message: strings.ToValidUTF8(fmt.Sprintf(format, args...), "\uFFFD")}
}

// Milliseconds converts a duration to the unit of a result's timings.
func Milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }
