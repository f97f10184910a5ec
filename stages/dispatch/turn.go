package dispatch

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice-run/sluice/internal/execution/failover"
	innerv1 "github.com/sluice-run/sluice/internal/proto/sluice/inner/v1"
	"github.com/sluice-run/sluice/internal/refusal"
	"github.com/sluice-run/sluice/internal/sessions"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/stages/dispatch/internal/release"
)

// take runs a turn, or refuses it, and returns when the next may start.
func (h *liveSession) take(x *pipeline.Execution) {
	passed := make(chan struct{})
	letPass := sync.OnceFunc(func() { close(passed) })
	h.turns.Go(func() {
		defer letPass()
		defer h.crashOnPanic()
		defer h.inbox.take(x)()
		h.attempt(x, letPass)
	})
	<-passed
}

// attempt handles a turn once. After an error there will be a reminder.
func (h *liveSession) attempt(x *pipeline.Execution, letPass func()) {
	began, config := time.Now(), h.manager.config
	x.Actor = config.Name
	err := h.handle(h.manager.work, x, began, letPass)
	outcome := x.Result.Status.Name()
	if errors.Is(err, pipeline.ErrConflict) {
		outcome = "stale"
	} else if err != nil {
		outcome = "retry"
		h.Log.Error("handling a turn failed", "tenant", x.Tenant, "id", x.ID(), "error", err)
		if h.failures.Add(1) >= maxFailures && h.giveUp(x) == nil {
			outcome = "dead-letter"
		}
	}
	if outcome != "retry" {
		h.failures.Store(0)
	}
	if config.Observe != nil {
		config.Observe(x, outcome, began)
	}
}

// maxFailures is how often a turn may fail to be handled before it is given up.
const maxFailures = 5

// giveUp ends a turn that has not started, so that those after it can.
func (h *liveSession) giveUp(x *pipeline.Execution) error {
	_, err := h.Store.Journal.Update(h.manager.work, x.Tenant, x.ID(), func(head *pipeline.Execution) bool {
		if head.Step != pipeline.StepTurn {
			return false
		}
		head.Actor = x.Actor
		head.Finish("dead-letter", sluicev1.Status_STATUS_ERROR,
			pipeline.Reason(stage, "internal", "Sluice could not handle this turn; the operator's log has the cause"))
		return true
	})
	return err
}

func (h *liveSession) handle(worker context.Context, x *pipeline.Execution, began time.Time, letPass func()) error {
	request, err := h.Store.Journal.Request(worker, x)
	if errors.Is(err, store.ErrNotFound) {
		x.Finish("result", sluicev1.Status_STATUS_ERROR, failover.Erased(stage))
		return h.Store.Journal.Commit(worker, x)
	}
	if err != nil {
		return err
	}
	refused := cmp.Or(
		checkShape(x, request, h.session), h.checkOrder(x), h.checkGrant(x.Result.Grant),
		checkVolumes(request, h.volumes.Asked()), h.checkRunning(x, request),
	)
	if refused != nil {
		x.Refuse(refused)
		return h.Store.Journal.Commit(worker, x)
	}
	policy, err := h.Policies.Get(worker, x.Result.PolicyRevision)
	if err != nil {
		return err
	}
	r := &run{Config: h.Config, x: x, request: request, policy: policy, began: began, box: h.box, meter: h.meter, live: h}
	r.volumes = h.volumes
	if mayStart, err := r.judgeWritten(worker); err != nil {
		return err
	} else if !mayStart {
		return h.Store.Journal.Commit(worker, x)
	}
	if request.Concurrent {
		r.letPass, x.Turn.Concurrent = letPass, true
	}
	return r.turn(worker)
}

// checkRunning says why a turn cannot start beside those that are running.
func (h *liveSession) checkRunning(x *pipeline.Execution, request *sluicev1.Request) *refusal.Error {
	if len(sessions.Lacking(request.Volumes, h.volumes.Asked())) > 0 {
		if refused := h.checkAttaching(x.Result); refused != nil {
			return refused
		}
	}
	if asksNothing(request, len(h.secrets)) && !request.Restart && h.network.isJudgedAs(x.Result) { // It leaves the network as it is.
		return nil
	}
	if !request.Concurrent || h.concurrent.Load() < sandboxes.MaxConcurrent {
		return h.network.checkSharing(x.Result)
	}
	return sessions.Refuse(sluicev1.Status_STATUS_DENIED, "too-many-processes",
		"session %s is running %d concurrent turns, which is the limit: wait for one to end, or cancel one", h.name, sandboxes.MaxConcurrent)
}

// checkOrder refuses a turn that has missed its place.
func (h *liveSession) checkOrder(x *pipeline.Execution) *refusal.Error {
	if x.Result.Turn <= h.started && x.Result.Hold == nil {
		return sessions.Refuse(sluicev1.Status_STATUS_ERROR, "overtaken",
			"this turn was stored so late that a later one has run: send it again with a new id")
	}
	return nil
}

// checkGrant says why the session, as it is now, is more than policy allowed a turn or a file operation. Any goroutine
// may call it.
func (h *liveSession) checkGrant(grant *sluicev1.Grant) *refusal.Error {
	deny := func(has string, args ...any) *refusal.Error {
		return sessions.Refuse(sluicev1.Status_STATUS_DENIED, "session-grant",
			"session "+h.name+" has "+has+", which policy does not allow this turn: use a new session", args...)
	}
	switch {
	case int(grant.Processes) < h.limits.Processes:
		return deny("a limit of %d processes", h.limits.Processes)
	case int(grant.DiskMb) < h.limits.DiskMB:
		return deny("%d MB of disk", h.limits.DiskMB)
	case !grant.SoftLimits && h.Backend.Info().SoftLimits:
		return deny("soft limits")
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, name := range h.secrets {
		if !slices.Contains(grant.Secrets, name) {
			return deny("been given the secret %s", name)
		}
	}
	return nil
}

// turn is [run.execute] in a sandbox that is there already, and that stays.
func (r *run) turn(worker context.Context) error {
	h, result := r.live, r.x.Result
	ctx, halt := context.WithCancelCause(worker)
	defer halt(nil)
	defer context.AfterFunc(h.life, func() { halt(context.Cause(h.life)) })()
	r.x.Attempt++
	r.dlp = release.NewClient(r.Store.Conn, r.x.Entry, h.known, r.DLPTimeout, halt)
	r.calls = newCalls(worker, r, halt)

	unwatch, err := r.claim(ctx, halt)
	if err != nil {
		return err
	}
	defer unwatch()
	defer h.occupy(r, halt)()
	h.started, h.grant, h.lastID = max(h.started, result.Turn), result.Grant, result.Id
	result.StateLost, h.stateLost = h.stateLost, h.stateLost && !hasProgram(r.request)
	untouch := h.touch()

	leave, err := h.network.follow(h.life, r, len(h.secrets))
	if err != nil {
		err = sessions.Refuse(sluicev1.Status_STATUS_ERROR, "unavailable", "the code did not start: %.1000v", err)
	}
	if err == nil {
		err = r.enter(ctx)
	}
	if err == nil {
		err = r.beginSaving(ctx)
	}
	if err == nil {
		err = r.expose(ctx)
	}
	if err == nil {
		err = r.work(ctx, worker)
	}
	if err == nil && r.request.Snapshot != "" {
		err = r.snapshot(ctx)
	}
	leave()
	if errors.Is(err, sandboxes.ErrLost) {
		if r.exit != nil && r.exit.OutOfMemory {
			h.crash("its sandbox ran out of memory")
		}
		h.crash(causeSandbox)
	}
	h.advance(func(p *progress) { p.ended = max(p.ended, result.Turn) })
	untouch()
	if r.request.Concurrent {
		h.concurrent.Add(-1) // Whoever sees the result can start another.
	} else {
		h.ordinary.Store(0)
	}
	if err = cmp.Or(context.Cause(h.life), context.Cause(ctx), err); errors.Is(err, pipeline.ErrShutdown) {
		err = sessions.Refuse(sluicev1.Status_STATUS_INTERRUPTED, "shutdown",
			"the turn was stopped because its worker is shutting down, and may have had effects")
	}
	return r.finish(context.WithoutCancel(worker), err)
}

// occupy counts a turn as running. A concurrent one borrows the sandbox, since the line moves on without it.
func (h *liveSession) occupy(r *run, halt func(error)) (release func()) {
	r.overlapped = h.concurrent.Load() > 0 || r.request.Concurrent
	if !r.request.Concurrent {
		h.ordinary.Store(r.x.Result.Turn)
		return func() {}
	}
	h.concurrent.Add(1)
	lent, giveBack, err := h.borrow(h.life)
	if err != nil {
		halt(err)
		return func() {}
	}
	unlink := context.AfterFunc(lent, func() { halt(context.Cause(lent)) })
	return func() {
		unlink()
		giveBack()
	}
}

// enter brings the session under the turn's grant: its secrets and its end.
func (r *run) enter(ctx context.Context) error {
	h := r.live
	secrets, given := slices.Clone(h.secrets), r.gateway.Variables()
	for name, value := range given {
		if !slices.Contains(secrets, name) {
			secrets = append(secrets, name)
		}
		h.withState(func(state *innerv1.SessionState) {
			if !slices.Contains(state.SecretValues, value) {
				state.SecretValues = append(state.SecretValues, value)
			}
		})
	}
	expires := h.session.ExpiresAt.AsTime()
	if until := time.Now().Add(r.request.Extend.AsDuration()); r.request.Extend != nil && until.After(expires) {
		expires = until
	}
	if latest := h.session.OpenedAt.AsTime().Add(h.grant.Session.MaxLifetime.AsDuration()); expires.After(latest) {
		expires = latest
	}
	if at := timestamppb.New(expires); len(secrets) > len(h.secrets) || !expires.Equal(h.session.ExpiresAt.AsTime()) {
		err := h.change(ctx, func(record *innerv1.SessionRecord) error {
			record.Secrets, record.Session.ExpiresAt = secrets, at
			return nil
		})
		if err != nil {
			return errors.Join(errUnrecorded, err)
		}
		h.mu.Lock()
		h.secrets, h.session.ExpiresAt = secrets, at
		h.mu.Unlock()
		h.expiry.Reset(time.Until(expires))
	}
	r.x.Result.SessionExpiresAt = h.session.ExpiresAt
	if time.Now().After(expires) {
		h.end(sluicev1.State_STATE_EXPIRED, sessions.CauseLifetime)
	}
	return context.Cause(h.life)
}
