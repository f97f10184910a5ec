// Package sessions keeps the stored record of each session and snapshot. It numbers turns, says which may
// run, ends sessions, and cleans up after dead workers. The sandboxes themselves belong to the dispatch
// stage.
//
// A turn takes a ticket in the session's record, and then crosses admission and
// analysis like any execution. If no worker holds the session it joins a back
// end's queue, and the worker that takes it becomes the holder. From there, or
// straight from analysis, it goes to [pipeline.StepTurn] for the holder to run.
package sessions

import (
	"context"
	"errors"
	"slices"
	"time"

	innerv1 "github.com/sluice-run/sluice/internal/proto/sluice/inner/v1"
	"github.com/sluice-run/sluice/internal/refusal"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// The kinds of note that sessions add to the audit log.
const (
	NoteSession  = "session"
	NoteSnapshot = "snapshot"
)

// BeatSubject is where a worker publishes its heartbeat, several times in each lease.
func BeatSubject(holder string) string { return "sluice.holder.beat." + holder }

// TurnSubject is where a holder is reminded of a turn, as "tenant.id".
func TurnSubject(holder string) string { return "sluice.holder.turn." + holder }

// EndSubject is where a holder is told the generation of a session that has ended.
func EndSubject(holder string) string { return "sluice.holder.end." + holder }

// ErrEnded means that the session has ended, or that another worker holds it.
var ErrEnded = errors.New("the session has ended")

// Refuse makes a refusal with a formatted message.
func Refuse(status sluicev1.Status, rule, format string, args ...any) *refusal.Error {
	return refusal.New(status, "session", rule, format, args...)
}

const startAgain = "use a new name, or `close` this one to open it afresh"

// Lost is the answer to each turn of a session whose sandbox is gone.
func Lost(name, cause string) *refusal.Error {
	return Refuse(sluicev1.Status_STATUS_INTERRUPTED, "session-lost",
		"session %s is lost with its files and variables, because %s: %s", name, cause, startAgain)
}

// Expired is the answer to each turn of a session that has outlived its time.
func Expired(name, cause string) *refusal.Error {
	return Refuse(sluicev1.Status_STATUS_INVALID, "session-expired", "session %s has expired, because %s: %s", name, cause, startAgain)
}

// Closed is the answer to a turn that was accepted before its session was closed.
func Closed(name string) *refusal.Error {
	return Refuse(sluicev1.Status_STATUS_CANCELED, "session-closed", "session %s was closed before this turn ended", name)
}

// Causes of a session's end that both a worker and the reconciler can record.
const (
	CauseLifetime = "it reached the end of its lifetime"
	CauseWorker   = "its worker stopped answering"
)

// Over returns the refusal for a turn of a session that is closed, lost or expired, and otherwise nil. A
// record with another generation means that the session was closed and its name used again.
func Over(record *innerv1.SessionRecord, name, generation string) *refusal.Error {
	switch session := record.GetSession(); {
	case record.GetGeneration() != generation:
		return Closed(name)
	case session.State == sluicev1.State_STATE_LOST:
		return Lost(name, session.Cause)
	case session.State == sluicev1.State_STATE_EXPIRED:
		return Expired(name, session.Cause)
	}
	return nil
}

// End marks a session as lost or expired, if it is still of that generation and
// has that holder, and returns [ErrEnded] if not. The record stays, so that no
// later turn is given an empty sandbox in its place.
func End(ctx context.Context, st *store.Store, tenant, name, generation, holder string, state sluicev1.State, cause string) error {
	_, err := st.Sessions.Update(ctx, tenant, name, func(record *innerv1.SessionRecord) (*innerv1.SessionRecord, error) {
		if Over(record, name, generation) != nil || record.Holder != holder {
			return nil, ErrEnded
		}
		end(record, state, cause)
		return record, nil
	})
	return err
}

// Note makes the audit record of something that happened to a session.
func Note(tenant, name, actor, outcome, cause string) *sluicev1.Note {
	note := &sluicev1.Note{Kind: NoteSession, Tenant: tenant, Actor: actor, Outcome: outcome, Details: map[string]string{"session": name}}
	if cause != "" {
		note.Details["cause"] = cause
	}
	return note
}

// Requeue sends a turn that its holder cannot run back to its back end's queue.
func Requeue(x *pipeline.Execution) {
	x.Turn.Holder = ""
	x.Advance("handover", pipeline.DispatchStep(x.Backends[0]))
}

// unstoredTicketTTL is how long a ticket keeps its place if its execution is not in the journal. That
// happens when a process dies between writing the ticket and writing the execution.
const unstoredTicketTTL = 30 * time.Second

// inLine reports whether later turns must wait for a ticket's turn. They do not wait for one that is held
// for approval, which runs whenever it is approved, or for a concurrent one that has started.
func inLine(
	ctx context.Context, journal *pipeline.Journal, tenant string, record *innerv1.SessionRecord, ticket *innerv1.Ticket,
) (bool, error) {
	x, err := journal.Head(ctx, tenant, ticket.Id)
	if errors.Is(err, store.ErrNotFound) {
		return time.Since(ticket.IssuedAt.AsTime()) < unstoredTicketTTL, nil
	}
	if err != nil {
		return false, err
	}
	// Until its secrets are in the record, later turns inherit them from its ticket.
	unrecorded := func(secret string) bool { return !slices.Contains(record.Secrets, secret) }
	aside := x.Step == pipeline.StepHeld || x.Turn.GetConcurrent() && x.Attempt > 0 && !slices.ContainsFunc(ticket.Secrets, unrecorded)
	return x.Turn.GetGeneration() == record.Generation && x.Result.Turn == ticket.Turn && !x.Done() && !aside, nil
}

// Waits reports whether a turn must wait for an earlier one. Turns numbered up to started have already
// begun, and are not looked up.
func Waits(
	ctx context.Context, journal *pipeline.Journal, record *innerv1.SessionRecord, x *pipeline.Execution, started uint64,
) (bool, error) {
	for _, ticket := range record.GetTickets() {
		if started < ticket.Turn && ticket.Turn < x.Result.Turn {
			if waits, err := inLine(ctx, journal, x.Tenant, record, ticket); waits || err != nil {
				return waits, err
			}
		}
	}
	return false, nil
}

// Pass sends a turn to the worker that holds its session.
func Pass(x *pipeline.Execution, decision, holder string) {
	x.Turn.Holder = holder
	x.Advance(decision, pipeline.StepTurn)
}
