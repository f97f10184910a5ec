// Package failover moves an execution along the list of back ends that policy gave it. Nothing here can add to
// that list, and no back end is returned to.
//
// An execution's old message may still be in the queue of a back end that it left, and would be taken for
// the message of a lost run. So work that left a full back end for one that then fails ends as `error`.
package failover

import (
	"slices"

	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// Why code did not start on a back end: the outcomes of an attempt.
const (
	NoWorker    = "no-worker"
	Full        = "full"
	RateLimited = "rate-limited"
	CircuitOpen = "circuit-open"
	Unavailable = "unavailable"
	Unsupported = "unsupported"
)

var explanations = map[string]string{
	NoWorker:    "no worker for it is up; `sluice doctor` on a worker's host says why",
	Full:        "it has no room for another sandbox",
	RateLimited: "its provider asked for a pause",
	CircuitOpen: "its last sandboxes failed to start, so it is left alone for a while",
	Unavailable: "the operator's log has the cause",
}

// Trouble says why a back end cannot start work at once, and is empty if it can.
func Trouble(backends []store.Backend, name string) string {
	if i := slices.IndexFunc(backends, func(b store.Backend) bool { return b.Name == name && b.Up }); i >= 0 {
		return backends[i].Trouble
	}
	return NoWorker
}

// Prospect ranks a back end's trouble (see [Trouble]) by how soon work is likely to start there. Lower is sooner.
func Prospect(trouble string) int {
	return map[string]int{Full: 1, RateLimited: 1, CircuitOpen: 2, Unavailable: 2, NoWorker: 3}[trouble]
}

// Better reports whether any of the named back ends is likely to start work sooner than one with the given
// trouble.
func Better(backends []store.Backend, names []string, trouble string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return Prospect(Trouble(backends, name)) < Prospect(trouble) })
}

// Queue sends an execution to the first of its back ends that is ready, or else to the first of those that are
// likely to start it soonest.
func Queue(x *pipeline.Execution, decision string, backends []store.Backend) {
	for {
		trouble := Trouble(backends, x.Backends[0])
		if !Better(backends, x.Backends[1:], trouble) {
			x.Advance(decision, pipeline.DispatchStep(x.Backends[0]))
			return
		}
		x.Result.Attempts = append(x.Result.Attempts, Passed(x.Backends[0], trouble))
		x.Backends = x.Backends[1:]
	}
}

// Next gives up on a back end where the code has certainly not started, and
// queues the execution for the next one or ends it.
func Next(x *pipeline.Execution, failed *sluicev1.Attempt, backends []store.Backend) {
	x.Result.Attempts = append(x.Result.Attempts, failed)
	x.Backends = x.Backends[1:]
	if len(x.Backends) > 0 {
		Queue(x, "failover", backends)
		return
	}
	reason := pipeline.Reason("dispatch", failed.Outcome, "the code did not start on %s: %s", failed.Backend, failed.Message)
	switch {
	case x.Attempt > 0: // This was a retry of a run that was lost.
		x.Finish("failover", sluicev1.Status_STATUS_INTERRUPTED, Lost(), reason)
	case slices.ContainsFunc(x.Result.Attempts, func(a *sluicev1.Attempt) bool { return a.Outcome != Unsupported }):
		x.Finish("failover", sluicev1.Status_STATUS_ERROR, reason)
	default:
		x.Finish("failover", sluicev1.Status_STATUS_DENIED, reason)
	}
}

// Passed returns the attempt which records that a back end was skipped, and why.
func Passed(backend, trouble string) *sluicev1.Attempt {
	return &sluicev1.Attempt{Backend: backend, Outcome: trouble, Message: explanations[trouble]}
}

// Lost is the reason of a run whose worker or sandbox went away.
func Lost() *sluicev1.Reason {
	return pipeline.Reason("dispatch", "lost",
		`the run was lost and may have had effects; send it again with a new id, or set "retry": true if that is always safe`)
}

// Erased is the reason of an execution whose request is gone.
func Erased(stage string) *sluicev1.Reason {
	return pipeline.Reason(stage, "erased", "the request, or an object that it names, was erased or expired before it could run")
}
