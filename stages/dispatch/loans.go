package dispatch

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	innerv1 "github.com/sluice-run/sluice/internal/proto/sluice/inner/v1"
	"github.com/sluice-run/sluice/internal/sessions"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/stages/dispatch/internal/room"
)

// recallGrace is how long borrowers may take to finish before their contexts are ended.
const recallGrace = 2 * time.Second

// loans lists those who use a session's sandbox beside its line of turns: concurrent turns, and file operations.
type loans struct {
	mu sync.Mutex
	// open is set while the sandbox is awake and has all its memory, so that a borrower need not wait.
	open bool
	// out holds every loan that has not been released, and waiting those of them that have not been granted.
	out     map[*loan]bool
	waiting []*loan
}

type loan struct {
	since time.Time
	end   context.CancelCauseFunc
	// granted is closed once the sandbox can be used.
	granted, released chan struct{}
}

// borrow lends the sandbox to any goroutine, beside whatever else is using it. Until release is called the sandbox is
// awake and has all its memory, the session is not idle, and its files are saved in the background.
//
// Work with the context that it returns. That ends with ctx and with the session, and also when the sandbox must be
// given up or saved with its memory. Its cause, like an error of borrow, is then a [refusal.Error], or is
// [sessions.ErrEnded] if the session has been paused.
func (h *liveSession) borrow(ctx context.Context) (lent context.Context, release func(), err error) {
	lent, end := context.WithCancelCause(ctx)
	unlink := context.AfterFunc(h.life, func() { end(context.Cause(h.life)) })
	l := &loan{since: time.Now(), end: end, granted: make(chan struct{}), released: make(chan struct{})}
	giveBack := func() {
		unlink()
		end(nil)
		h.loans.remove(l)
		h.inbox.nudge()
	}
	if !h.loans.add(l) {
		h.inbox.nudge()
	}
	select {
	case <-l.granted:
	case <-lent.Done():
	}
	if h.life.Err() != nil {
		end(context.Cause(h.life))
	}
	if err := context.Cause(lent); err != nil {
		giveBack()
		return nil, nil, err
	}
	untouch := h.touch()
	return lent, sync.OnceFunc(func() {
		untouch()
		giveBack()
	}), nil
}

// withState calls use with the session's state, which it may change but must not keep. Any goroutine may call it.
func (h *liveSession) withState(use func(*innerv1.SessionState)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	use(h.state)
}

// add reports whether the loan was granted at once.
func (s *loans) add(l *loan) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.out[l] = true
	if s.open {
		close(l.granted)
	} else {
		s.waiting = append(s.waiting, l)
	}
	return s.open
}

func (s *loans) remove(l *loan) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.out, l)
	s.waiting = slices.DeleteFunc(s.waiting, func(other *loan) bool { return other == l })
	close(l.released)
}

// first returns the borrower that has waited for longest, or nil.
func (s *loans) first() *loan {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.waiting) == 0 {
		return nil
	}
	return s.waiting[0]
}

// grant lets in those who wait, and those who come later.
func (s *loans) grant() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, l := range s.waiting {
		close(l.granted)
	}
	s.open, s.waiting = true, nil
}

// inUse reports whether the sandbox is lent. If it is not, the next borrower has to wait for a grant.
func (s *loans) inUse() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.open = s.open && len(s.out) > 0
	return s.open
}

// recall returns once the sandbox is lent to nobody. Later borrowers wait for the next grant.
func (s *loans) recall(life context.Context, cause error) {
	s.mu.Lock()
	s.open = false
	lent := slices.DeleteFunc(slices.Collect(maps.Keys(s.out)), func(l *loan) bool { return slices.Contains(s.waiting, l) })
	s.mu.Unlock()
	defer time.AfterFunc(recallGrace, func() {
		for _, l := range lent {
			l.end(cause)
		}
	}).Stop()
	for _, l := range lent {
		select {
		case <-l.released:
		case <-life.Done():
		}
	}
}

// lend makes the sandbox ready for the borrowers that are waiting, or refuses one that has waited for too long.
func (h *liveSession) lend(l *loan) {
	ctx, cancel := context.WithTimeout(h.life, leastWait/3)
	defer cancel()
	_, isFull := errors.AsType[*room.FullError](h.claim.Busy(ctx, l.since))
	switch {
	case !isFull && h.wake():
		h.rest()
	case isFull && time.Since(l.since) >= roomWait:
		refused := sessions.Refuse(sluicev1.Status_STATUS_DENIED, "no-room",
			"the worker of session %s has no memory free to wake it: try again later, or close a session", h.name)
		refused.RetryAfter = roomWait
		l.end(refused)
		<-l.released
	}
}

// wake readies a sandbox that has its memory for use, and reports whether it could.
func (h *liveSession) wake() bool {
	if !h.thaw() {
		return false
	}
	h.weigh()
	h.loans.grant()
	return true
}

// stopAll ends all that uses the sandbox, before the session is paused.
func (h *liveSession) stopAll(why string) {
	var cause error = sessions.Refuse(sluicev1.Status_STATUS_INTERRUPTED, "session-paused",
		"this was stopped, and may have had effects: session %s is being paused, because %s", h.name, why)
	if h.detaches() {
		cause = errors.Join(sessions.Refuse(sluicev1.Status_STATUS_INTERRUPTED, "session-paused",
			"session %s is being paused, because %s: a program goes on when it resumes, as a background process", h.name, why),
			sandboxes.ErrDetached)
	}
	h.loans.recall(h.life, cause)
}
