package failover

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/sandboxes"
)

const (
	// handBackFor is how long a worker that cannot start an execution keeps returning it to the queue, for other
	// workers with the same back end.
	handBackFor = 5 * time.Second
	// shortestWait is the least delay before a redelivery. The delay grows with an execution's age, so that a long
	// wait costs few deliveries.
	shortestWait = 200 * time.Millisecond
)

// Health is how one back end of one worker is doing. It decides what becomes of
// the executions that cannot start there. It is safe for concurrent use.
type Health struct {
	Backend string
	Store   *store.Store
	// Slots is how many executions the worker handles at once on this back end, without its reserve for newcomers.
	Slots int
	// Wait is how long an execution with nowhere else to go waits for room.
	Wait time.Duration

	breaker  breaker
	mu       sync.Mutex
	inFlight map[*pipeline.Execution]uint64
}

// InFlight returns the executions that have a slot, by the sequence number of their first journal entry.
func (h *Health) InFlight() []uint64 {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Sorted(maps.Values(h.inFlight))
}

func (h *Health) take(x *pipeline.Execution) (release func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.inFlight == nil {
		h.inFlight = map[*pipeline.Execution]uint64{}
	}
	h.inFlight[x] = x.RequestSeq
	return func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		delete(h.inFlight, x)
	}
}

// Trouble is what the worker announces of the back end.
func (h *Health) Trouble() string {
	trouble, _ := h.breaker.trouble(time.Now())
	if trouble == "" && len(h.InFlight()) >= h.Slots {
		return Full
	}
	return trouble
}

// Guard returns a stage that keeps executions away from a back end that cannot start them.
func (h *Health) Guard(stage pipeline.Stage) pipeline.Stage { return guard{h, stage} }

type guard struct {
	*Health
	stage pipeline.Stage
}

func (g guard) Handle(ctx context.Context, x *pipeline.Execution) error {
	defer g.take(x)()
	if x.Step != pipeline.DispatchStep(g.Backend) {
		return g.stage.Handle(ctx, x)
	}
	// Check that the execution was not moved or canceled while it waited. The claim would find that too, but only
	// after a sandbox had been paid for.
	if time.Since(x.Time) > time.Second {
		if head, err := g.Store.Journal.Head(ctx, x.Tenant, x.ID()); err == nil && head.Seq != x.Seq {
			return pipeline.ErrConflict
		}
	}
	trouble, left := g.breaker.admit(time.Now())
	backends := g.Store.Workers.Backends()
	switch {
	case trouble == "":
	case Trouble(backends, g.Backend) == "" && time.Since(x.Time) < handBackFor && g.Store.Workers.Count(g.Backend) > 1:
		return pipeline.Later(shortestWait)
	case trouble != CircuitOpen || Better(backends, x.Backends[1:], trouble):
		return g.moveOn(x, Passed(g.Backend, trouble), left)
	}
	// An execution with nowhere better to go loses nothing by trying an open circuit.
	return g.stage.Handle(ctx, x)
}

// Start starts a sandbox, and remembers how that went.
func (h *Health) Start(ctx context.Context, backend sandboxes.Backend, spec sandboxes.Spec) (sandboxes.Sandbox, error) {
	box, err := backend.Start(ctx, spec)
	if !errors.Is(ctx.Err(), context.Canceled) {
		outcome, pause := classify(err)
		if outcome == Unavailable && len(spec.Mounts) > 0 { // The path that one tenant chose must not close the back end to all.
			outcome = Unsupported
		}
		h.breaker.record(time.Now(), outcome, pause)
	}
	return box, err
}

// NotStarted handles an execution whose sandbox did not start. Its result is what the stage's Handle should
// return. The error's text is shown to the caller only if it is safe.
func (h *Health) NotStarted(x *pipeline.Execution, err error, safe bool) error {
	outcome, pause := classify(err)
	attempt := Passed(h.Backend, outcome)
	if safe || errors.Is(err, sandboxes.ErrUnsupported) || errors.Is(err, sandboxes.ErrUnavailable) {
		attempt.Message = pipeline.Reason("", "", "%.1000v", err).Message
	}
	return h.moveOn(x, attempt, pause)
}

// moveOn decides whether an execution fails over. It leaves a back end that is only busy if another is ready, and
// otherwise waits.
func (h *Health) moveOn(x *pipeline.Execution, attempt *sluicev1.Attempt, pause time.Duration) error {
	backends, age := h.Store.Workers.Backends(), time.Since(x.Time)
	busy := attempt.Outcome == Full || attempt.Outcome == RateLimited
	if busy && age < h.Wait && !Better(backends, x.Backends[1:], attempt.Outcome) {
		return pipeline.Later(min(max(pause, age/10, shortestWait), h.Wait-age))
	}
	Next(x, attempt, backends)
	return nil
}

// classify names the outcome of a start, and says how long the back end asks to be left alone.
func classify(err error) (outcome string, pause time.Duration) {
	limited, isLimited := errors.AsType[*sandboxes.RateLimitError](err)
	switch {
	case err == nil:
		return "", 0
	case isLimited:
		return RateLimited, limited.RetryAfter
	case errors.Is(err, sandboxes.ErrFull):
		return Full, 0
	case errors.Is(err, sandboxes.ErrUnsupported):
		return Unsupported, 0
	}
	return Unavailable, 0
}
