// Package janitor ends or moves the executions that no stage will pick up, and removes what has outlived
// its retention. Any number may run at once.
package janitor

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/sluice-run/sluice/internal/audit"
	"github.com/sluice-run/sluice/internal/execution/failover"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// A Janitor looks after one deployment.
type Janitor struct {
	Store     *store.Store
	Ledger    *audit.Ledger
	Retention Retention
	// WorkerWait is how long an execution waits when none of its back ends has a worker.
	WorkerWait time.Duration
	Name       string
	Log        *slog.Logger

	// listening is since when this process has been connected. An absence of workers is
	// counted from then, so that a restart or an outage of NATS is not taken for one.
	listening  time.Time
	reconnects uint64
	queues     *queues
	// tasks and erasures are apart, so that neither can use up the room of the other.
	tasks, erasures tasks
	// audited holds when the removal of each kind of content was last audited.
	audited map[string]time.Time
}

// Run works until ctx ends.
func (j *Janitor) Run(ctx context.Context) {
	j.tasks.log, j.erasures.log = j.Log, j.Log
	j.audited = map[string]time.Time{}
	defer j.erasures.running.Wait()
	defer j.tasks.running.Wait()
	shortest := min(j.Retention.Requests, j.Retention.Output, j.Retention.Audit)
	var expiring sync.WaitGroup // Erasing can take long, and must not hold up the rest.
	expiring.Go(func() {
		j.every(ctx, min(max(shortest/4, time.Second), time.Minute), func(ctx context.Context) error { return j.expire(ctx, time.Now()) })
	})
	j.every(ctx, time.Second, j.reconcile)
	expiring.Wait()
}

func (j *Janitor) every(ctx context.Context, period time.Duration, chore func(context.Context) error) {
	for tick := time.Tick(period); ; {
		select {
		case <-tick:
		case <-ctx.Done():
			return
		}
		if err := safely(ctx, chore); err != nil && ctx.Err() == nil {
			j.Log.Warn("housekeeping failed; it will be tried again", "error", err)
		}
	}
}

// reconcile expires holds, moves work off back ends that cannot start it, and ends runs that have no worker.
func (j *Janitor) reconcile(ctx context.Context) error {
	backends := j.Store.Workers.Backends()
	alive := map[string]bool{}
	reconnects := j.Store.Conn.Stats().Reconnects
	interrupted := !j.Store.Conn.IsConnected() || reconnects != j.reconnects || j.Store.Workers.InTouch() == 0
	// While writes fail no worker can announce itself, and nothing could be changed either.
	if j.Store.Space.Report(ctx).Stopped {
		j.listening = time.Time{}
		return nil
	}
	if j.listening.IsZero() || interrupted {
		j.listening, j.reconnects, j.queues = time.Now(), reconnects, nil
	}
	j.queues = newQueues(backends, j.WorkerWait, j.queues)
	for _, backend := range backends {
		alive[backend.Name] = j.Store.Workers.Alive(backend.Name)
	}
	// An execution is in its queue until its sandbox has started. To move it then
	// would waste the sandbox, and a slow back end would never get to run anything.
	inFlight := map[uint64]bool{}
	for _, worker := range j.Store.Workers.All() {
		for _, first := range worker.InFlight {
			inFlight[first] = inFlight[first] || worker.Up()
		}
	}
	for _, run := range j.Ledger.Unfinished() {
		var change func(*pipeline.Execution) bool
		var unread error
		backend, queued := pipeline.BackendOf(run.Step)
		started := run.Step == pipeline.StepRunning || run.Step == pipeline.StepCanceling
		switch {
		case run.Step == pipeline.StepHeld && time.Now().After(run.Expires):
			change = expireHold
		case queued && !inFlight[run.Journal]:
			change = j.queues.move(run, backend)
		case started && !alive[run.Backend] && time.Since(j.listening) > 2*store.Heartbeat:
			change = func(x *pipeline.Execution) (changed bool) {
				changed, unread = j.interrupt(ctx, x)
				return changed
			}
		}
		if change == nil {
			continue
		}
		j.tasks.do(ctx, place{run.Tenant, run.ID, run.Step}, func(ctx context.Context) error {
			_, err := j.Store.Journal.Update(ctx, run.Tenant, run.ID, func(x *pipeline.Execution) bool {
				x.Actor = j.Name
				return x.Step == run.Step && change(x)
			})
			if errors.Is(err, store.ErrNotFound) {
				return nil
			}
			return errors.Join(err, unread)
		})
	}
	j.tasks.forget()
	return nil
}

func expireHold(x *pipeline.Execution) bool {
	x.Finish("approval", sluicev1.Status_STATUS_DENIED, pipeline.Reason("approval", "expired", "nobody approved the execution in time"))
	return true
}

// interrupt ends a run whose back end has no worker left. While it has one, that worker ends a lost run
// when the run's message is redelivered.
func (j *Janitor) interrupt(ctx context.Context, x *pipeline.Execution) (bool, error) {
	if x.Step == pipeline.StepCanceling {
		x.Finish("result", sluicev1.Status_STATUS_CANCELED)
	} else {
		// A run that may be retried waits for a new worker. An unreadable request allows no retry.
		request, _ := j.Store.Journal.Request(ctx, x)
		if request.GetRetry() && time.Since(x.Time) < request.Timeout.AsDuration()+j.WorkerWait {
			return false, nil
		}
		x.Finish("result", sluicev1.Status_STATUS_INTERRUPTED, failover.Lost())
	}
	j.Store.Workers.Price(x.Result.Backend).ChargeLost(x)
	err := j.Store.Events.FillOutput(ctx, x.Tenant, x.Attempt, x.Result)
	return err == nil, err
}
