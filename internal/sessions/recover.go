package sessions

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	innerv1 "github.com/sluice-run/sluice/internal/proto/sluice/inner/v1"
	"github.com/sluice-run/sluice/internal/refusal"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// RuleRecovered is the rule of the turn that reports a crash which its session has outlived.
const RuleRecovered = "session-recovered"

// A Crash is the loss of a session's sandbox.
type Crash struct {
	Tenant, Name, Generation string
	// Holder is the worker that had the sandbox, and Actor the process that noticed.
	Holder, Actor string
	Cause         string
	// Turn is the turn that was running and will report it, if that is known.
	Turn uint64
}

// Record pauses the session on its saved files, or marks it as lost if it has none, and audits that. It returns what
// the turn that reports the crash is told. It fails with [ErrEnded] if the holder no longer has the session.
func (c Crash) Record(ctx context.Context, st *store.Store) (*refusal.Error, error) {
	var told *refusal.Error
	note := Note(c.Tenant, c.Name, c.Actor, "", c.Cause)
	_, err := st.Sessions.Update(ctx, c.Tenant, c.Name, func(record *innerv1.SessionRecord) (*innerv1.SessionRecord, error) {
		if Over(record, c.Name, c.Generation) != nil || record.Holder != c.Holder {
			return nil, ErrEnded
		}
		if record.Image == nil {
			end(record, sluicev1.State_STATE_LOST, c.Cause)
			told, note.Outcome = Lost(c.Name, c.Cause), "lost"
			return record, nil
		}
		session := record.Session
		session.State, session.Cause = sluicev1.State_STATE_PAUSED, c.Cause
		record.Holder, record.Recovery = "", &innerv1.Recovery{ReportedBy: c.Turn}
		record.Started = max(record.Started, session.SavedTurn)
		record.Image.Memory = "" // Resuming from it would hide what has been lost since.
		told, note.Outcome = recovered(record), "recovered"
		note.Details["saved_turn"] = fmt.Sprint(session.SavedTurn)
		return record, nil
	})
	if err != nil {
		return nil, err
	}
	return told, st.Journal.Note(ctx, note)
}

// recovered is the answer to the turn that reports a crash.
func recovered(record *innerv1.SessionRecord) *refusal.Error {
	session := record.Session
	from := fmt.Sprintf("from turn %d", session.SavedTurn)
	switch {
	case session.SavedTurn == 0 && record.SavedInTurn:
		from = "from the middle of turn 1"
	case session.SavedTurn == 0:
		from = "from snapshot " + session.Resume
	case record.SavedInTurn:
		from += ", with part of what followed it"
	}
	if session.SavedAt != nil {
		from += " (saved at " + session.SavedAt.AsTime().Format(time.RFC3339) + ")"
	}
	return Refuse(sluicev1.Status_STATUS_INTERRUPTED, RuleRecovered,
		"session %s was interrupted, because %s. Its files were recovered %s, and its variables and processes are gone: "+
			"the next turn runs on those files", session.Name, session.Cause, from)
}

// Report returns the answer to a turn if it is the one to report its session's crash, and otherwise nil. The first turn
// that asks is the one, however often it asks.
func Report(ctx context.Context, st *store.Store, x *pipeline.Execution, read *innerv1.SessionRecord) (*refusal.Error, error) {
	unreported := func(record *innerv1.SessionRecord) bool {
		return record.GetGeneration() == x.Turn.Generation && record.Recovery != nil &&
			slices.Contains([]uint64{0, x.Result.Turn}, record.Recovery.ReportedBy)
	}
	if !unreported(read) {
		return nil, nil
	}
	var told *refusal.Error
	_, err := st.Sessions.Update(ctx, x.Tenant, x.Result.Session, func(record *innerv1.SessionRecord) (*innerv1.SessionRecord, error) {
		if !unreported(record) {
			return nil, ErrEnded
		}
		record.Recovery.ReportedBy = x.Result.Turn
		told = recovered(record)
		return record, nil
	})
	if errors.Is(err, ErrEnded) {
		return nil, nil
	}
	return told, err
}

// Gone returns why a worker must stop the sandbox that it has for a session, or nil if it still holds the session.
func Gone(record *innerv1.SessionRecord, name, generation, holder string) *refusal.Error {
	if over := Over(record, name, generation); over != nil || record.Holder == holder {
		return over
	}
	if record.Recovery != nil {
		return recovered(record)
	}
	return Refuse(sluicev1.Status_STATUS_INTERRUPTED, RuleRecovered,
		"the turn was cut off with its worker, and may have had effects: session %s goes on from its saved files", name)
}

func end(record *innerv1.SessionRecord, state sluicev1.State, cause string) {
	record.Session.State, record.Session.Cause, record.EndedAt = state, cause, timestamppb.Now()
	record.Holder, record.Tickets, record.Recovery = "", nil, nil
	record.Kept, record.Session.Labels, record.Session.Annotations = nil, nil, nil
	DropImage(record)
}
