package dispatch

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	innerv1 "github.com/sluice-run/sluice/internal/proto/sluice/inner/v1"
	"github.com/sluice-run/sluice/internal/refusal"
	"github.com/sluice-run/sluice/internal/sessions"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/pipeline"
	"github.com/sluice-run/sluice/sandboxes"
)

const (
	// saveAfter is how long after a turn begins the files of a session that was at rest are saved. Most turns
	// have ended by then. From there on a save begins every saveEvery, and at least saveAfter after the last has ended.
	saveAfter, saveEvery = 2500 * time.Millisecond, 10 * time.Second
	// maxSaves bounds a worker's background saves, and reservedSaves of those are for tenants that have none under way.
	maxSaves, reservedSaves = 32, 24
)

// An autosave is what a session's goroutine shares with the one that saves its files in the background.
type autosave struct {
	// wake has a value when the files may have changed.
	wake chan struct{}
	// lock is held by whoever saves or freezes the sandbox, and guards unused: the objects of saves that failed,
	// which the record does not list as discarded yet.
	lock   chan struct{}
	unused []string
	// shown is the failure that the record has. The lock guards it too.
	shown string

	mu       sync.Mutex
	progress progress
	// abort ends the background save that is under way, if any.
	abort context.CancelCauseFunc
	// failure says why the latest save failed, and is empty if it did not.
	failure string
}

// A progress says how far a session's turns have come.
type progress struct {
	// ended is the latest turn that has ended.
	ended uint64
	// begun counts the turns and loans that have begun here, and running those that have not ended.
	begun, running int
	// allowed says that the latest grant lets the session be saved in the background, and pausable that it lets it be paused.
	allowed, pausable bool
	// checkouts goes up before and after a repository is checked out. Half of one is worse than none.
	checkouts int
}

var errSaveAborted = errors.New("the save gave way to another")

func (a *autosave) now() progress {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.progress
}

func (a *autosave) lastFailure() string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.failure
}

// setFailure reports whether that is news.
func (a *autosave) setFailure(failure string) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	before := a.failure
	a.failure = failure
	return (before == "") != (failure == "")
}

// exclude ends the background save, and lets no other begin until release is called.
func (a *autosave) exclude() (release func()) {
	for {
		a.mu.Lock()
		if a.abort != nil {
			a.abort(errSaveAborted)
		}
		a.mu.Unlock()
		select {
		case a.lock <- struct{}{}:
			return func() { <-a.lock }
		case <-time.After(orderPoll): // It may have had the lock, and not yet begun.
		}
	}
}

// advance tells the background saver of a step in the session's turns.
func (h *liveSession) advance(step func(*progress)) {
	a := &h.autosave
	a.mu.Lock()
	defer a.mu.Unlock()
	step(&a.progress)
	select {
	case a.wake <- struct{}{}:
	default:
	}
}

// touch says that the files may be changing until untouch is called.
func (h *liveSession) touch() (untouch func()) {
	h.advance(func(p *progress) {
		p.begun++
		p.running++
	})
	return func() { h.advance(func(p *progress) { p.running-- }) }
}

func (h *liveSession) copyState() (state *innerv1.SessionState) {
	h.withState(func(now *innerv1.SessionState) { state = proto.CloneOf(now) })
	return state
}

// maySave reports whether the latest grant lets the session be saved in the background.
func (h *liveSession) maySave() bool { return h.grant.Session.Pause && !h.manager.config.Ephemeral }

// beginSaving comes before a turn changes any file. If the turn's grant forbids saving, it drops what was saved.
func (r *run) beginSaving(ctx context.Context) error {
	h := r.live
	allowed := h.maySave()
	h.advance(func(p *progress) { p.allowed, p.pausable = allowed, h.grant.Session.Pause })
	if allowed {
		h.mayHaveImage = true
		if failure := h.autosave.lastFailure(); failure != "" {
			r.x.Result.Warnings = append(r.x.Result.Warnings, pipeline.Reason(stage, "not-saved",
				"a crash would lose the latest changes to the session's files, which could not be saved yet: %s", failure))
		}
		return nil
	}
	if !h.mayHaveImage {
		return nil
	}
	defer h.autosave.exclude()()
	h.autosave.setFailure("")
	err := h.changeImage(ctx, func(record *innerv1.SessionRecord) error {
		sessions.DropImage(record)
		return nil
	})
	if err != nil {
		return errors.Join(errUnrecorded, err)
	}
	h.mayHaveImage = false
	return nil
}

// keepSaving saves the files while they may be changing, and after a failure, until the session ends.
func (h *liveSession) keepSaving() {
	defer h.crashOnPanic()
	sleep := func(d time.Duration) bool {
		select {
		case <-time.After(d):
			return true
		case <-h.life.Done():
			return false
		}
	}
	for {
		select {
		case <-h.autosave.wake:
		case <-h.life.Done():
			return
		}
		for done := false; !done && sleep(saveAfter); {
			next := time.Now().Add(saveEvery - saveAfter)
			done = h.saveInBackground()
			sleep(time.Until(next))
		}
	}
}

// saveInBackground reports whether there is nothing more to save until the next turn.
func (h *liveSession) saveInBackground() (done bool) {
	a := &h.autosave
	if h.manager.saves.Acquire(h.life, h.tenant) != nil {
		return true
	}
	defer h.manager.saves.Release(h.tenant)
	select {
	case a.lock <- struct{}{}:
		defer func() { <-a.lock }()
	default: // It is being paused or snapshotted, or is frozen. Any of those saves it, and the next turn wakes this.
		return a.now().running == 0 && a.lastFailure() == ""
	}
	select {
	case <-a.wake:
	default:
	}
	ctx, abort := context.WithCancelCause(h.life)
	defer abort(nil)
	a.mu.Lock()
	a.abort = abort
	a.mu.Unlock()
	return h.saveFiles(ctx, false)
}

// saveFiles makes the files as they are now the session's image, and reports whether there is nothing more to
// save until the next turn. It is called with the lock of the autosave.
func (h *liveSession) saveFiles(ctx context.Context, thorough bool) (done bool) {
	a, began := &h.autosave, time.Now()
	before := a.now()
	if !before.allowed {
		return true
	}
	if before.checkouts%2 == 1 {
		return false
	}
	settled, err := h.storeChanges(ctx, before, thorough)
	switch {
	case errors.Is(err, errSaveAborted) || errors.Is(context.Cause(ctx), errSaveAborted) || h.life.Err() != nil:
		return false
	case errors.Is(err, sandboxes.ErrLost): // The next turn or pause finds that too.
		return true
	case err != nil:
		h.manager.config.observeSave("failed", began)
		h.saveFailed(err)
		return false
	}
	h.manager.config.observeSave("saved", began)
	h.saveSucceeded()
	if !settled || before.running > 0 {
		return false
	}
	h.active.Store(false)
	if a.now().begun != before.begun { // A turn has begun meanwhile.
		h.active.Store(true)
	}
	return true
}

func (h *liveSession) storeChanges(ctx context.Context, before progress, thorough bool) (settled bool, err error) {
	record, _, err := h.Store.Sessions.Get(ctx, h.tenant, h.name)
	if err == nil && h.autosave.lastFailure() != "" { // There is no use in reading the files while nothing can be stored.
		err = h.Store.Space.Check(ctx, h.tenant, store.ForWork, 0)
	}
	if err != nil {
		return false, fmt.Errorf("%w: %w", errStorage, err)
	}
	state := h.copyState()
	s := h.newSave(ctx, h.manager.workVault, record.GetImage())
	defer s.close()
	if settled, err = s.files(thorough); err != nil {
		return false, err
	}
	after := h.autosave.now()
	if after.checkouts != before.checkouts {
		return false, errSaveAborted
	}
	s.turn, s.inTurn = before.ended, before.running > 0 || after.begun != before.begun
	unchanged := !s.changed() && record.Session.SavedTurn == s.turn && record.SavedInTurn == s.inTurn
	if unchanged && record.Session.SaveError == "" && record.Image.Memory == "" {
		return settled, nil
	}
	// The files may hold a secret that a turn was given while they were read.
	state.SecretValues = h.copyState().SecretValues
	if err := s.state(state); err != nil {
		return false, err
	}
	return settled, s.commit(func(*innerv1.SessionRecord) {})
}

// saveFailed shows a failure in the session's record and to its next turns. The first of a run of them is logged.
// It is called with the lock of the autosave.
func (h *liveSession) saveFailed(cause error) {
	failure := explainSave(cause)
	if h.autosave.setFailure(failure) {
		h.Log.Warn("cannot save a session's files; it will be tried again", "tenant", h.tenant, "session", h.name, "error", h.describe(cause))
	}
	if failure == h.autosave.shown && len(h.autosave.unused) == 0 {
		return
	}
	err := h.changeImage(h.life, func(record *innerv1.SessionRecord) error {
		record.Session.SaveError = failure
		return nil
	})
	if err == nil {
		h.autosave.shown = failure
	}
}

func (h *liveSession) saveSucceeded() {
	h.autosave.shown = ""
	if h.autosave.setFailure("") {
		h.Log.Info("a session's files are being saved again", "tenant", h.tenant, "session", h.name)
	}
}

// explainSave says why a save failed, in words that its tenant may see.
func explainSave(cause error) string {
	if refused, ok := errors.AsType[*refusal.Error](cause); ok { // There is no room, or a volume cannot be committed.
		return refused.Message
	}
	if errors.Is(cause, sandboxes.ErrDiskFull) {
		return "the files are larger than the sandbox's disk, counting the holes in sparse ones"
	}
	return "the operator's log has the cause"
}
