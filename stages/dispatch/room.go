package dispatch

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice-run/sluice/internal/execution/failover"
	"github.com/sluice-run/sluice/internal/refusal"
	"github.com/sluice-run/sluice/internal/sessions"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/stages/dispatch/internal/room"
)

const (
	// roomWait is how long an execution looks for a worker with room, if nothing that is under way will make any.
	roomWait = 5 * time.Second
	// offerFor is how long an execution is offered to other workers, before a session is paused for it here.
	offerFor = 300 * time.Millisecond
	// leastWait is how long it waits here before it goes back to its queue. The wait grows with its age, so that a
	// long one costs few deliveries.
	leastWait = 1500 * time.Millisecond
)

// admit claims room for an execution's sandbox. If it returns no claim, the execution has been put off, moved on or
// refused, and the error is what Handle should return.
func (s *Stage) admit(ctx context.Context, x *pipeline.Execution) (*room.Claim, error) {
	manager, info, age := s.config.Sessions, s.config.Backend.Info(), time.Since(x.Time)
	need := room.Need{
		Tenant: x.Tenant, Session: x.Turn != nil, Pausable: x.Result.Grant.GetSession().GetPause(),
		MemoryMB: int(x.Result.Grant.MemoryMb), HostMB: manager.hostMemory(info), Since: x.Time, Shared: manager.config.Shared,
	}
	shared := s.config.Store.Workers.Count(info.Name) > 1
	wait := max(leastWait, age/8)
	if shared && age < offerFor {
		need.Gentle, wait = true, offerFor/10
	}
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	defer context.AfterFunc(manager.draining, cancel)()
	claim, err := manager.room.Take(ctx, need)
	full, isFull := errors.AsType[*room.FullError](err)
	switch {
	case err == nil:
		return claim, nil
	case isFull:
		return nil, s.noRoom(x, full)
	case shared && age < roomWait: // Another worker may be larger.
		return nil, pipeline.Later(roomWait / 25)
	}
	limit := fmt.Sprintf("the worker has %d MB in all", need.HostMB)
	if largest := manager.room.Largest(need); largest < need.HostMB {
		limit = fmt.Sprintf("one sandbox may have %d MB of the worker's %d, which tenants share", largest, need.HostMB)
	}
	err = fmt.Errorf("%w: memory_mb is %d, and %s: ask for less", sandboxes.ErrUnsupported, need.MemoryMB, limit)
	return nil, s.config.Health.NotStarted(x, err, true)
}

// noRoom decides what becomes of an execution that does not fit now.
func (s *Stage) noRoom(x *pipeline.Execution, full *room.FullError) error {
	workers, name := s.config.Store.Workers, s.config.Backend.Info().Name
	if x.Step == pipeline.StepRunning { // It is the retry of a lost run, whose message has to stay in this queue.
		return pipeline.Later(leastWait)
	}
	backends := workers.Backends()
	ready := slices.IndexFunc(x.Backends[1:], func(next string) bool {
		return failover.Trouble(backends, next) == "" && s.hasOwnRoom(backends, next, full)
	})
	waits := s.config.Sessions.isDraining() || !s.config.waitedOut(x, x.Time, full)
	if waits && (ready < 0 || time.Since(x.Time) < leastWait) {
		return pipeline.Later(10 * time.Millisecond)
	}
	if ready < 0 {
		refuseRoom(x, name, full)
		return nil
	}
	for range ready {
		x.Result.Attempts = append(x.Result.Attempts, failover.Passed(x.Backends[0], failover.Full))
		x.Backends = x.Backends[1:]
	}
	failover.Next(x, failover.Passed(x.Backends[0], failover.Full), backends)
	return nil
}

// hasOwnRoom reports whether another back end has room besides that which has run out here.
func (s *Stage) hasOwnRoom(backends []store.Backend, name string, full *room.FullError) bool {
	hosted := slices.ContainsFunc(backends, func(b store.Backend) bool { return b.Name == name && b.Hosted })
	here := slices.ContainsFunc(s.config.Store.Workers.All(), func(w store.Worker) bool {
		return w.ID == s.config.Sessions.config.ID && slices.ContainsFunc(w.Backends, func(b store.Backend) bool { return b.Name == name })
	})
	return hosted && full.Memory || !here || s.config.Store.Workers.Count(name) > 1
}

// waitedOut reports whether an execution has waited for room as long as it should. A run waits for other runs as it
// would for a slot, without limit.
func (c Config) waitedOut(x *pipeline.Execution, since time.Time, full *room.FullError) bool {
	if !full.Passing {
		return time.Since(since) >= roomWait
	}
	return x.Turn != nil && time.Since(since) >= max(c.Health.Wait, roomWait)
}

func refuseRoom(x *pipeline.Execution, backend string, full *room.FullError) {
	x.Result.RetryAfter = durationpb.New(roomWait)
	refused := sessions.Refuse(sluicev1.Status_STATUS_DENIED, "no-room",
		"no worker has room for another session on %s: try again later, close one, or have sessions.per_worker raised", backend)
	if full.Memory {
		refused = refusal.New(sluicev1.Status_STATUS_DENIED, stage, "no-room",
			"no worker for %s has %d MB of memory free: try again later, close a session, or lower memory_mb", backend, x.Result.Grant.MemoryMb)
	}
	x.Refuse(refused)
}

// takeBack gets back the memory that the session gave up while it was at rest, and reports whether the turn can start.
// It refuses a turn that has waited for too long.
func (h *liveSession) takeBack(x *pipeline.Execution, since time.Time) bool {
	ctx, cancel := context.WithTimeout(h.life, leastWait/3)
	defer cancel()
	full, isFull := errors.AsType[*room.FullError](h.claim.Busy(ctx, since))
	if isFull && h.claim.Asked() != room.Pause && h.life.Err() == nil && h.waitedOut(x, since, full) {
		defer h.inbox.take(x)()
		refuseRoom(x, h.session.Backend, full)
		h.manager.commit(x)
	}
	return !isFull
}

// rest offers the session's room to others, now that no turn is at the head of its line.
func (h *liveSession) rest() {
	h.working = h.loans.inUse()
	h.claim.Idle(room.Terms{Pausable: h.grant.Session.Pause, Watched: h.previews.left() > 0, Working: h.working})
}

// shrink gives back the memory that the session does not use, if it is at rest.
func (h *liveSession) shrink() {
	box, ok := h.box.(sandboxes.Rester)
	if !ok || h.Backend.Info().Isolation == "microvm" { // A virtual machine keeps the memory that it has touched.
		h.claim.Shrink(0, false)
		return
	}
	ctx, cancel := context.WithTimeout(h.life, roomWait)
	defer cancel()
	usedMB, resting, _ := box.Resting(ctx) // After an error it is not resting.
	h.claim.Shrink(usedMB, resting)
}

// makeWay pauses the session because its room is needed.
func (h *liveSession) makeWay() {
	if err := h.pause("its room was needed", true); errors.Is(err, sandboxes.ErrLost) {
		h.crash(causeSandbox)
	} else if err != nil {
		h.claim.Stay()
	}
}

// fullWeights is how many of a tenant's active sessions on a worker compete for the CPUs at full weight.
const fullWeights = 8

// weigh lowers the session's weight if its tenant has many others that may be computing. Turns take no slots, so
// nothing else would keep one tenant's hundred sessions from having a hundred times the CPU of another's one. The
// weights fall so fast that all of them together come to about twice fullWeights.
func (h *liveSession) weigh() {
	h.active.Store(true)
	part := fullWeights / float64(max(h.manager.countActive(h.tenant), fullWeights))
	box, ok := h.box.(sandboxes.Weigher)
	if weight := part * part; ok && weight != h.weight {
		if err := box.Weigh(weight); err != nil {
			h.Log.Warn("cannot set a session's share of the CPUs", "tenant", h.tenant, "session", h.name, "error", err)
		}
		h.weight = weight
	}
}

func (m *SessionManager) countActive(tenant string) (count int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, s := range m.live {
		if s.tenant == tenant && s.active.Load() {
			count++
		}
	}
	return count
}
