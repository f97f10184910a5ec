package dispatch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	innerv1 "github.com/sluice-run/sluice/internal/proto/sluice/inner/v1"
	"github.com/sluice-run/sluice/internal/scan/known"
	"github.com/sluice-run/sluice/internal/sessions"
	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/stages/dispatch/internal/attach"
	"github.com/sluice-run/sluice/stages/dispatch/internal/room"
)

// A sessionSandbox is a sandbox that can serve a session.
type sessionSandbox interface {
	sandboxes.Session
	sandboxes.Saver
	sandboxes.TreeSaver
}

// A liveSession is a session whose sandbox is on this worker. One goroutine, in serve, starts its turns in order, and
// pauses or ends it. It waits while a turn is at the head of the line: an ordinary turn until its end, and a concurrent
// one until its program has started. So a field with no lock belongs to those two, and all others use
// [liveSession.borrow].
type liveSession struct {
	Config
	manager                  *SessionManager
	tenant, name, generation string
	inbox                    inbox
	loans                    loans
	// fileState is used through [liveSession.filing].
	fileState sessionFiles
	// turns counts the goroutines of turns, and concurrent those that later turns do not wait for.
	turns      sync.WaitGroup
	concurrent atomic.Int32
	// ordinary is the number of the ordinary turn that is running, or zero.
	ordinary atomic.Uint64
	// life ends with the session. Its cause is then a [refusal.Error], unless it was paused.
	life context.Context
	stop context.CancelCauseFunc

	// holds is set while the record should name this worker as the holder.
	holds atomic.Bool

	// active is set from the start of a turn until the session is known to be at rest.
	active atomic.Bool
	// working is what the room was last told: that the sandbox is lent.
	working bool
	// weight is the sandbox's among those that compete for CPUs.
	weight float64

	claim    *room.Claim
	autosave autosave
	// mayHaveImage is false if the record is known to name no image.
	mayHaveImage bool

	box      sessionSandbox
	meter    *meter
	network  network
	previews previews
	volumes  *attach.Set
	// cutShort says that the end of the session or its worker stopped a turn, which may have left its volumes half written.
	cutShort atomic.Bool
	// known holds every secret that the worker has had for the session.
	known *known.Set

	// mu guards these, once the session is being served.
	mu    sync.Mutex
	state *innerv1.SessionState
	// paidUntil is the time up to which holding the sandbox has been charged.
	paidUntil time.Time
	// processes holds the programs that are running.
	processes map[*process]bool

	// limits and kind describe the sandbox, which its provider takes back soon after leaseEnds.
	limits    sandboxes.Limits
	kind      string
	leaseEnds time.Time

	// These are copies of the stored record's fields, which only this worker changes while it holds the
	// session. Once it is being served, secrets changes only with mu.
	session          *sluicev1.Session
	secrets, lineage []string
	expiry           *time.Timer
	// deadline is the timer of the session's deadline, and pauseAt when that is to pause it, if it is.
	deadline *time.Timer
	pauseAt  time.Time
	// filesOnly is set during a pause that is to save no memory.
	filesOnly bool

	// started, grant and lastID are those of the latest turn.
	started uint64
	grant   *sluicev1.Grant
	lastID  string
	// failures counts the turns in a row that could not be handled.
	failures atomic.Int32
	// frozenAt is set while the provider has the sandbox paused.
	frozenAt time.Time
	// resumeSaving lets the background saver use the sandbox again, once that has been woken.
	resumeSaving func()
	// stateLost is set when the session resumed without its memory. Each turn reports it, up to the first
	// that runs a program.
	stateLost bool
}

const (
	causeSandbox = "its sandbox died"
	// orderPoll is how often a waiting turn checks on an earlier one that has not arrived.
	orderPoll = 20 * time.Millisecond
	// verifyEvery is how often the record is read, in case this worker missed the message that the session
	// has ended.
	verifyEvery = 10 * time.Second
)

func newLiveSession(s *Stage, x *pipeline.Execution, record *innerv1.SessionRecord, claim *room.Claim) *liveSession {
	h := &liveSession{
		Config: s.config, manager: s.config.Sessions, tenant: x.Tenant, name: x.Result.Session, generation: record.Generation,
		loans: loans{out: map[*loan]bool{}}, processes: map[*process]bool{},
		inbox: inbox{arrived: make(chan struct{}, 1), running: map[string]int{}}, network: network{written: map[string][]byte{}},
		known: known.NewSet(s.key), state: new(innerv1.SessionState), previews: previews{},
		started: record.Started, grant: x.Result.Grant, lastID: x.ID(), paidUntil: time.Now(),
		claim: claim, weight: 1,
	}
	h.autosave.wake, h.autosave.lock = make(chan struct{}, 1), make(chan struct{}, 1)
	h.autosave.progress.ended, h.autosave.progress.allowed = record.Started, h.maySave()
	h.autosave.progress.pausable = h.grant.Session.Pause
	h.mayHaveImage = record.Image != nil || h.maySave()
	h.volumes = h.manager.volumes.NewSet(attach.Owner{Tenant: h.tenant, Session: h.name, Lineage: record.Lineage}, h.Log)
	h.life, h.stop = context.WithCancelCause(context.Background())
	return h
}

// serve runs the session's turns in order, until it is paused or ends.
func (h *liveSession) serve() {
	defer h.destroy()
	defer h.chargeIdleTime()
	defer h.turns.Wait()
	defer h.crashOnPanic()
	h.expiry = time.AfterFunc(time.Until(h.session.ExpiresAt.AsTime()), func() {
		h.end(sluicev1.State_STATE_EXPIRED, sessions.CauseLifetime)
	})
	defer h.expiry.Stop()
	h.watchDeadline()
	defer h.stopDeadline()
	go h.keepVerifying()
	go h.keepSaving()
	h.meter = newMeter(h.box)
	// Its first turn is on the way, and it would be a waste to pause it for another before that has run.
	firstTurn := time.Now().Add(roomWait)

	for idleSince := time.Now(); h.life.Err() == nil; {
		wait := max(h.grant.Session.Idle.AsDuration()-time.Since(idleSince), h.previews.left())
		if h.working && h.loans.inUse() {
			wait = verifyEvery
		} else if h.working { // It is idle from the moment that the last borrower leaves.
			h.rest()
			idleSince = time.Now()
			continue
		}
		if !h.leaseEnds.IsZero() {
			wait = min(wait, time.Until(h.leaseEnds))
		}
		if !firstTurn.IsZero() && time.Now().After(firstTurn) {
			firstTurn = time.Time{}
			h.rest()
		} else if !firstTurn.IsZero() {
			wait = min(wait, time.Until(firstTurn)+time.Millisecond)
		}
		switch x, asked, borrower := h.inbox.first(), h.claim.Asked(), h.loans.first(); {
		case h.manager.isDraining():
			h.turns.Wait() // Concurrent turns have as long to end as any other.
			h.leave("its worker was shut down")
		case !h.leaseEnds.IsZero() && time.Now().After(h.leaseEnds):
			h.leave("its provider keeps a sandbox no longer")
		case h.pauseIsDue():
			h.pauseAtDeadline()
		case asked == room.Pause:
			h.makeWay()
		case x != nil && h.mayStart(x):
			if h.takeBack(x, latest(x.Time, idleSince)) && h.wake() {
				h.take(x)
				h.rest()
				idleSince, firstTurn = time.Now(), time.Time{}
			}
		case borrower != nil:
			h.lend(borrower)
			idleSince = time.Now()
		case asked == room.Shrink:
			h.shrink()
		case x != nil:
			h.sleep(orderPoll)
		case wait > 0 || h.working:
			h.sleep(wait)
		default:
			h.onIdle()
			idleSince = time.Now()
		}
	}
}

// crashOnPanic is deferred by each of the session's goroutines.
func (h *liveSession) crashOnPanic() {
	if cause := recover(); cause != nil { // Its value could hold raw output.
		h.Log.Error("a session failed", "tenant", h.tenant, "session", h.name, "panic", fmt.Sprintf("%T", cause), "stack", string(debug.Stack()))
		h.crash("Sluice failed, and the operator's log has the cause")
	}
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

func (h *liveSession) sleep(longest time.Duration) {
	select {
	case <-h.inbox.arrived:
	case <-time.After(longest):
	case <-h.claim.Asks:
	case <-h.manager.draining.Done():
	case <-h.life.Done():
	}
}

// mayStart reports whether no earlier turn is still on its way.
func (h *liveSession) mayStart(x *pipeline.Execution) bool {
	if x.Result.Turn <= h.started+1 {
		return true
	}
	record, _, err := h.Store.Sessions.Get(h.life, h.tenant, h.name)
	if err != nil || h.stopIfGone(record) {
		return false
	}
	waits, err := sessions.Waits(h.life, h.Store.Journal, record, x, h.started)
	return !waits && err == nil
}

// onIdle pauses a session that has been idle, or ends it if policy says so.
func (h *liveSession) onIdle() {
	if !h.grant.Session.Pause {
		h.end(sluicev1.State_STATE_EXPIRED, fmt.Sprintf("it had no turn for %s", h.grant.Session.Idle.AsDuration()))
	} else if h.freeze() {
		return
	} else if err := h.pause("it was idle", false); errors.Is(err, sandboxes.ErrLost) {
		h.crash(causeSandbox)
	}
}

// leave gives up a sandbox that cannot stay, and pauses the session if it can.
func (h *liveSession) leave(why string) {
	switch {
	case h.manager.config.Ephemeral && h.manager.isDraining():
		h.end(sluicev1.State_STATE_LOST, why)
	case !h.grant.Session.Pause:
		if h.volumes.Writes() {
			h.loans.recall(h.life, sessions.Lost(h.name, why)) // No write may be acknowledged after the commit.
			h.commitAtEnd(h.life)
		}
		h.end(sluicev1.State_STATE_LOST, why)
	case h.pause(why, true) != nil:
		h.crash(why + " and it could not be saved")
	}
}

// crash records that the sandbox is gone, and stops the session here. It goes on from its saved files if it has any.
// The ordinary turn that is running reports the crash, or else the next: nobody may be watching a concurrent one.
func (h *liveSession) crash(cause string) {
	if h.life.Err() != nil {
		return
	}
	config := h.manager.config
	if !config.Ephemeral {
		h.Store.Losses.Add("session", h.tenant, h.name)
	}
	crash := sessions.Crash{
		Tenant: h.tenant, Name: h.name, Generation: h.generation, Holder: config.ID, Actor: config.Name, Cause: cause,
		Turn: h.ordinary.Load(),
	}
	told, err := crash.Record(context.WithoutCancel(h.life), h.Store)
	if errors.Is(err, sessions.ErrEnded) {
		h.verify() // It had already ended, so stop it with the recorded cause.
	} else if err != nil {
		h.Log.Error("cannot record the crash of a session", "tenant", h.tenant, "session", h.name, "error", err)
	}
	if told == nil { // The next turn finds no sandbox here, and records it.
		told = sessions.Refuse(sluicev1.Status_STATUS_INTERRUPTED, "lost",
			"session %s was interrupted, because %s: its next turn says what is left of it", h.name, cause)
	}
	h.stop(told)
}

// end records that the session is lost or has expired, and stops it. It may be called from any goroutine.
func (h *liveSession) end(state sluicev1.State, cause string) {
	if h.life.Err() != nil {
		return
	}
	if state == sluicev1.State_STATE_LOST && !h.manager.config.Ephemeral {
		h.Store.Losses.Add("session", h.tenant, h.name)
	}
	ctx := context.WithoutCancel(h.life)
	err := sessions.End(ctx, h.Store, h.tenant, h.name, h.generation, h.manager.config.ID, state, cause)
	if err == nil {
		err = h.Store.Journal.Note(ctx, h.note(state.Name(), cause))
	}
	if errors.Is(err, sessions.ErrEnded) {
		h.verify() // It had already ended, so stop it with the recorded cause.
	} else if err != nil {
		h.Log.Error("cannot record the end of a session", "tenant", h.tenant, "session", h.name, "error", err)
	}
	if state == sluicev1.State_STATE_EXPIRED {
		h.stop(sessions.Expired(h.name, cause))
	}
	h.stop(sessions.Lost(h.name, cause))
}

func (h *liveSession) keepVerifying() {
	for tick := time.Tick(verifyEvery); ; {
		select {
		case <-tick:
			h.verify()
		case <-h.life.Done():
			return
		}
	}
}

// verify stops a session that has been closed, or taken from this worker. It may be called from any goroutine.
func (h *liveSession) verify() {
	held := h.holds.Load() // A record that was read before it became the holder's proves nothing.
	record, _, err := h.Store.Sessions.Get(h.life, h.tenant, h.name)
	if err == nil && (held && h.holds.Load() || sessions.Over(record, h.name, h.generation) != nil) {
		h.stopIfGone(record)
	}
}

func (h *liveSession) stopIfGone(record *innerv1.SessionRecord) bool {
	gone := sessions.Gone(record, h.name, h.generation, h.manager.config.ID)
	if gone != nil {
		h.stop(gone)
	}
	return gone != nil
}

// change edits the record, as long as it names this worker.
func (h *liveSession) change(ctx context.Context, edit func(*innerv1.SessionRecord) error) error {
	_, err := h.Store.Sessions.Update(ctx, h.tenant, h.name, func(record *innerv1.SessionRecord) (*innerv1.SessionRecord, error) {
		if over := sessions.Over(record, h.name, h.generation); over != nil {
			h.stop(over)
			return nil, over
		}
		if record.Holder != h.manager.config.ID {
			if h.holds.Load() {
				h.stopIfGone(record)
			}
			return nil, sessions.ErrEnded
		}
		return record, edit(record)
	})
	return err
}

func (h *liveSession) note(outcome, cause string) *sluicev1.Note {
	note := sessions.Note(h.tenant, h.name, h.manager.config.Name, outcome, cause)
	note.Details["backend"] = h.Backend.Info().Name
	return note
}

// chargeIdleTime charges the last turn for the time that the sandbox was held after it.
func (h *liveSession) chargeIdleTime() {
	idle, cpu := cmp.Or(h.frozenAt, time.Now()).Sub(h.paidUntil), h.meter.take()
	note := h.note("released", "")
	note.Id, note.HeldSeconds, note.CpuSeconds = h.lastID, idle.Seconds(), cpu.Seconds()
	note.MemoryMb = int32(h.limits.MemoryMB)
	note.CostUsd = h.Price.Holding(idle, cpu, h.grant)
	if err := h.Store.Journal.Note(context.WithoutCancel(h.life), note); err != nil {
		h.Log.Error("cannot record what a session cost", "tenant", h.tenant, "session", h.name, "error", err)
	}
}

// destroy frees all that the session has here.
func (h *liveSession) destroy() {
	defer h.manager.busy.Done()
	defer h.claim.Release()
	h.stop(sessions.ErrEnded)
	h.manager.remove(h)
	h.previews.close()
	h.network.close()
	h.leaveVolumes()
	defer h.volumes.Close()
	if h.box != nil {
		if err := h.box.Close(); err != nil {
			h.Log.Error("cannot destroy a sandbox", "error", err)
		}
	}
}

// describe returns an error's text for the log. Outside a turn nothing can be scanned, so an error that
// may quote the sandbox is replaced.
func (*liveSession) describe(err error) string {
	for _, safe := range []error{
		sandboxes.ErrLost, sandboxes.ErrUnavailable, sandboxes.ErrUnsupported, sandboxes.ErrDiskFull, context.DeadlineExceeded, errStorage,
	} {
		if errors.Is(err, safe) {
			return err.Error()
		}
	}
	return "the sandbox reported an error"
}
