package janitor

import (
	"sync"
	"time"

	"github.com/sluice-run/sluice/internal/audit"
	"github.com/sluice-run/sluice/internal/execution/failover"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/pipeline"
)

// overflowWait is how long an execution stays in the queue of a back end that is
// only busy.
const overflowWait = 3 * time.Second

// A place identifies one execution in one queue.
type place struct{ tenant, id, step string }

// queues moves executions off back ends that cannot start them. A new one is made for each round, and
// reads the caches of the round before from past.
type queues struct {
	backends []store.Backend
	wait     time.Duration
	// down holds since when each back end has had no worker. rest caches each execution's remaining back
	// ends, so that a long queue with nowhere to go is read from the journal only once. Tasks write to it.
	down map[string]time.Time
	rest *sync.Map
	past *queues
}

func newQueues(backends []store.Backend, wait time.Duration, past *queues) *queues {
	if past == nil {
		past = &queues{rest: new(sync.Map)}
	}
	past.past = nil
	return &queues{backends, wait, map[string]time.Time{}, new(sync.Map), past}
}

// move returns the change that takes a queued execution elsewhere, or nil if it should stay.
func (q *queues) move(run audit.Run, backend string) func(*pipeline.Execution) bool {
	trouble := failover.Trouble(q.backends, backend)
	if trouble == "" || (failover.Prospect(trouble) == failover.Prospect(failover.Full) && time.Since(run.Since) < overflowWait) {
		return nil
	}
	at, overdue := place{run.Tenant, run.ID, run.Step}, false
	if trouble == failover.NoWorker {
		since, known := q.past.down[backend]
		if !known {
			since = time.Now()
		}
		q.down[backend], overdue = since, min(time.Since(since), time.Since(run.Since)) >= q.wait
	}
	leaves := func(rest []string) bool {
		q.rest.Store(at, rest)
		return overdue || failover.Better(q.backends, rest, trouble)
	}
	if rest, known := q.past.rest.Load(at); known && !leaves(rest.([]string)) {
		return nil
	}
	return func(x *pipeline.Execution) bool {
		if !leaves(x.Backends[1:]) {
			return false
		}
		failover.Next(x, failover.Passed(backend, trouble), q.backends)
		return true
	}
}
