// Package route moves an execution along the list of back ends that policy gave
// it. Nothing here can add to that list. It knows no stage.
package route

import (
	"slices"

	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// Up reports whether a worker is taking work for a back end.
func Up(backends []store.Backend, name string) bool {
	return slices.ContainsFunc(backends, func(b store.Backend) bool { return b.Name == name && b.Up })
}

// Queue sends an execution to the first of its back ends that is up. If none
// is, it waits for the first.
func Queue(x *pipeline.Execution, decision string, backends []store.Backend) {
	first := max(slices.IndexFunc(x.Backends, func(name string) bool { return Up(backends, name) }), 0)
	for _, skipped := range x.Backends[:first] {
		x.Result.Attempts = append(x.Result.Attempts, NoWorker(skipped))
	}
	x.Backends = x.Backends[first:]
	x.Advance(decision, pipeline.DispatchStep(x.Backends[0]))
}

// Next gives up on a back end where the code has certainly not started, and
// queues the execution for the next one or ends it.
func Next(x *pipeline.Execution, failed *sluicev1.Attempt, backends []store.Backend) {
	x.Result.Attempts = append(x.Result.Attempts, failed)
	if x.Backends = x.Backends[1:]; len(x.Backends) > 0 {
		Queue(x, "failover", backends)
		return
	}
	status := sluicev1.Status_STATUS_ERROR
	if failed.Outcome == "unsupported" {
		status = sluicev1.Status_STATUS_DENIED
	}
	x.Finish("failover", status, pipeline.Reason("dispatch", failed.Outcome, "the code did not start on %s: %s", failed.Backend, failed.Message))
}

// NoWorker records that a back end had nobody to take the work.
func NoWorker(backend string) *sluicev1.Attempt {
	return &sluicev1.Attempt{Backend: backend, Outcome: "no-worker", Message: "no worker for it is up; `sluice doctor` on a worker's host says why"}
}

// Lost is the reason of a run whose worker or sandbox went away.
func Lost() *sluicev1.Reason {
	return pipeline.Reason("dispatch", "lost", `the run was lost and may have had effects; send it again with a new id, or set "retry": true if that is always safe`)
}

// Erased is the reason of an execution whose request is gone.
func Erased(stage string) *sluicev1.Reason {
	return pipeline.Reason(stage, "erased", "the request, or an object that it names, was erased or expired before it could run")
}
