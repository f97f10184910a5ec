package dispatch

import (
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	innerv1 "github.com/sluice-run/sluice/internal/proto/sluice/inner/v1"
	"github.com/sluice-run/sluice/internal/refusal"
	"github.com/sluice-run/sluice/internal/sessions"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/sandboxes"
)

// pauseRetry is how soon a pause at a deadline is tried again after it has failed.
const pauseRetry = 10 * time.Second

// setBounds tells clients the most that a turn may ask for under a grant.
func setBounds(session *sluicev1.Session, grant *sluicev1.SessionGrant, request *sluicev1.Request) {
	if request.Concurrent || session.MaxTimeout == nil { // Those are the turns that run for long, and policy may give others less.
		session.MaxTimeout = grant.MaxTimeout
	}
	session.MaxExpiresAt = timestamppb.New(session.OpenedAt.AsTime().Add(grant.MaxLifetime.AsDuration()))
}

// setTerms stores what the turn changes for those that follow: the deadline, and what the session keeps.
func (r *run) setTerms(ctx context.Context) error {
	h, request := r.live, r.request
	next := proto.CloneOf(h.session)
	setBounds(next, h.grant.Session, request)
	if request.Deadline != nil {
		next.Deadline, next.OnDeadline = timestamppb.New(time.Now().Add(request.Deadline.AsDuration())), request.OnDeadline
	}
	if len(request.Keep)+len(request.Annotations) == 0 && proto.Equal(next, h.session) {
		return nil
	}
	apply := func(session *sluicev1.Session) {
		session.Deadline, session.OnDeadline = next.Deadline, next.OnDeadline
		setBounds(session, h.grant.Session, request)
	}
	err := h.change(ctx, func(record *innerv1.SessionRecord) error {
		apply(record.Session)
		return sessions.Keep(record, request)
	})
	if _, refused := errors.AsType[*refusal.Error](err); refused {
		return err
	} else if err != nil {
		return errors.Join(errUnrecorded, err)
	}
	apply(h.session)
	h.watchDeadline()
	return nil
}

// watchDeadline sets the timer of the session's deadline. An end does not wait for a running turn, and a pause does.
func (h *liveSession) watchDeadline() {
	h.stopDeadline()
	if h.session.Deadline == nil {
		return
	}
	at, due := h.session.Deadline.AsTime(), func() { h.end(sluicev1.State_STATE_EXPIRED, sessions.CauseDeadline) }
	if sluicev1.Pauses(h.session.OnDeadline) {
		h.pauseAt, due = at, h.inbox.nudge
	}
	h.deadline = time.AfterFunc(time.Until(at), due)
}

func (h *liveSession) stopDeadline() {
	if h.deadline != nil {
		h.deadline.Stop()
	}
	h.pauseAt = time.Time{}
}

func (h *liveSession) pauseIsDue() bool { return !h.pauseAt.IsZero() && !time.Now().Before(h.pauseAt) }

// detaches reports whether the pause that is due keeps the programs of running turns, in the memory that it saves.
func (h *liveSession) detaches() bool {
	_, savesMemory := h.box.(sandboxes.Checkpointer)
	return savesMemory && h.pauseIsDue() && !h.filesOnly && !h.volumes.HasCopies()
}

// pauseAtDeadline pauses the session, or ends it if policy no longer lets it be saved.
func (h *liveSession) pauseAtDeadline() {
	if !h.grant.Session.Pause {
		h.end(sluicev1.State_STATE_EXPIRED, sessions.CauseDeadline+", and policy does not let it be paused")
		return
	}
	h.filesOnly = h.session.OnDeadline == sluicev1.DeadlinePauseFiles
	err := h.pause(sessions.CauseDeadline, true)
	h.filesOnly = false
	if errors.Is(err, sandboxes.ErrLost) {
		h.crash(causeSandbox)
	} else if err != nil {
		h.pauseAt = time.Now().Add(pauseRetry)
		h.deadline.Reset(pauseRetry)
	}
}
