package sessions

import (
	"context"
	"errors"
	"slices"

	innerv1 "github.com/sluice-run/sluice/internal/proto/sluice/inner/v1"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// Close ends a session, cancels its unfinished turns and frees its name. It
// returns [store.ErrNotFound] if there is none.
func (m *Manager) Close(ctx context.Context, tenant, name, actor string) (*sluicev1.Session, error) {
	var closed *innerv1.SessionRecord
	_, err := m.Store.Sessions.Update(ctx, tenant, name, func(record *innerv1.SessionRecord) (*innerv1.SessionRecord, error) {
		// A retry must not close a session that has taken the name since the first try.
		if record == nil || (closed != nil && record.Generation != closed.Generation) {
			return nil, store.ErrNotFound
		}
		closed = record
		return nil, nil
	})
	if err != nil {
		return nil, err
	}
	closed.Session.State = sluicev1.State_STATE_CLOSED
	// Cancel the last turn first, so that canceling one does not let the next start.
	faults := []error{m.Store.Journal.Note(ctx, Note(tenant, name, actor, "closed", ""))}
	for _, ticket := range slices.Backward(closed.Tickets) {
		_, err := m.Store.Journal.Update(ctx, tenant, ticket.Id, func(x *pipeline.Execution) bool {
			if x.Turn.GetGeneration() != closed.Generation || x.Done() || x.Attempt > 0 {
				return false // The holder stops the one that is running.
			}
			x.Actor = actor
			x.Refuse(Closed(name))
			return true
		})
		if !errors.Is(err, store.ErrNotFound) {
			faults = append(faults, err)
		}
	}
	if closed.Holder != "" {
		faults = append(faults, m.Store.Conn.Publish(EndSubject(closed.Holder), []byte(closed.Generation)))
	}
	return closed.Session, errors.Join(faults...)
}

// Discard deletes a snapshot, or returns [store.ErrNotFound]. Its image goes
// once no session is waiting to open from it.
func (m *Manager) Discard(ctx context.Context, tenant, name, actor string) (*sluicev1.Snapshot, error) {
	record, err := m.discard(ctx, tenant, name, "", actor, "discarded")
	return record.GetSnapshot(), err
}

func (m *Manager) discard(ctx context.Context, tenant, name, files, actor, outcome string) (gone *innerv1.SnapshotRecord, err error) {
	_, err = m.Store.Snapshots.Update(ctx, tenant, name, func(record *innerv1.SnapshotRecord) (*innerv1.SnapshotRecord, error) {
		if record == nil || (files != "" && record.Image.Files != files) {
			return nil, store.ErrNotFound
		}
		gone = record
		files = record.Image.Files // A retry must not discard a snapshot that has taken the name since.
		return nil, nil
	})
	if err != nil {
		return nil, err
	}
	return gone, m.Store.Journal.Note(ctx, &sluicev1.Note{
		Kind: NoteSnapshot, Tenant: tenant, Actor: actor, Outcome: outcome, Details: map[string]string{"snapshot": name},
	})
}

// Halt ends each of a tenant's sessions that has a sandbox, since processes run
// there between turns. A paused one runs nothing, and stays.
func (m *Manager) Halt(ctx context.Context, tenant, actor string) error {
	all, err := m.Store.Sessions.List(ctx, tenant)
	for _, s := range all {
		if s.Record.Holder == "" {
			continue
		}
		if lost := m.lose(ctx, s, actor, "an operator halted the tenant's work"); !errors.Is(lost, ErrEnded) {
			err = errors.Join(err, lost)
		}
	}
	return err
}

// lose marks a session as lost, and tells its worker in case that is still connected.
func (m *Manager) lose(ctx context.Context, s store.Row[*innerv1.SessionRecord], actor, cause string) error {
	if err := End(ctx, m.Store, s.Tenant, s.Name, s.Record.Generation, s.Record.Holder, sluicev1.State_STATE_LOST, cause); err != nil {
		return err
	}
	err := m.Store.Journal.Note(ctx, Note(s.Tenant, s.Name, actor, "lost", cause))
	if s.Record.Holder != "" {
		err = errors.Join(err, m.Store.Conn.Publish(EndSubject(s.Record.Holder), []byte(s.Record.Generation)))
	}
	return err
}
