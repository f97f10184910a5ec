package intake

import (
	"cmp"
	"errors"
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice-run/sluice/internal/request"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/sandboxes"
)

// languagesOf returns the languages of the template that a request names, or will inherit.
func (f *Server) languagesOf(c call, r *sluicev1.Request) ([]sandboxes.Language, error) {
	template := r.Template
	_, builtin := sandboxes.Template{}.Language(r.Language)
	if template == "" && r.Session != "" && r.Language != "" && !builtin {
		template, _ = f.Sessions.Template(c, c.tenant, r.Session, r.Resume) // With none, the language is refused.
	}
	return f.Languages(c, template)
}

// commit stores a new execution, with its number if it is a turn.
func (f *Server) commit(c call, x *pipeline.Execution, d draft) error {
	if x.Request.Session == "" {
		return f.Store.Journal.Commit(c, x)
	}
	if !d.fresh { // A turn that is sent again must not take a second number.
		if _, err := f.Store.Journal.Head(c, c.tenant, x.ID()); !errors.Is(err, store.ErrNotFound) {
			return cmp.Or(err, pipeline.ErrConflict)
		}
	}
	err := f.Sessions.Issue(c, x, d.asked)
	if err == nil {
		err = f.Store.Journal.Commit(c, x)
	}
	if err != nil && x.Turn != nil {
		f.Sessions.Withdraw(c, x)
	}
	return err
}

func (f *Server) closeSession(c call) (proto.Message, error) {
	r := new(sluicev1.CloseRequest)
	if err := cmp.Or(c.read(r), invalid(request.CheckName("session", r.Session))); err != nil {
		return nil, err
	}
	session, err := f.Sessions.Close(c, c.tenant, r.Session, c.caller)
	c.release()
	f.awaitVolumes(c, session)
	return &sluicev1.CloseResponse{Session: session}, missing(err, "session")
}

func (f *Server) discard(c call) (proto.Message, error) {
	r := new(sluicev1.DiscardRequest)
	if err := cmp.Or(c.read(r), invalid(request.CheckName("snapshot", r.Snapshot))); err != nil {
		return nil, err
	}
	snapshot, err := f.Sessions.Discard(c, c.tenant, r.Snapshot, c.caller)
	return &sluicev1.DiscardResponse{Snapshot: snapshot}, missing(err, "snapshot")
}

func missing(err error, kind string) error {
	if errors.Is(err, store.ErrNotFound) {
		return refuse(sluicev1.Status_STATUS_NOT_FOUND, "not-found", "the tenant has no %s of that name", kind)
	}
	return err
}

func (f *Server) listSessions(c call) (proto.Message, error) {
	r, page := new(sluicev1.SessionsRequest), new(sluicev1.SessionsResponse)
	if err := c.read(r); err != nil {
		return nil, err
	}
	all, err := f.Store.Sessions.List(c, c.tenant)
	for _, s := range all {
		if r.Session != "" && r.Session != s.Name {
			continue
		}
		if exists, err := f.Sessions.Exists(c, c.tenant, s.Record); err != nil {
			return nil, err
		} else if exists {
			page.Sessions = append(page.Sessions, s.Record.Session)
		}
	}
	page.Sessions, page.Cursor = pageOf(page.Sessions, r.Cursor)
	return page, err
}

func (f *Server) listSnapshots(c call) (proto.Message, error) {
	r, page := new(sluicev1.SnapshotsRequest), new(sluicev1.SnapshotsResponse)
	if err := c.read(r); err != nil {
		return nil, err
	}
	all, err := f.Store.Snapshots.List(c, c.tenant)
	for _, s := range all {
		if snapshot := s.Record.Snapshot; r.Session == "" || r.Session == snapshot.Session {
			snapshot.ExpiresAt = timestamppb.New(snapshot.CreatedAt.AsTime().Add(f.Sessions.Keep))
			page.Snapshots = append(page.Snapshots, snapshot)
		}
	}
	page.Snapshots, page.Cursor = pageOf(page.Snapshots, r.Cursor)
	return page, err
}

// pageOf returns the items whose names follow a cursor, and the cursor of the next page.
func pageOf[T interface{ GetName() string }](items []T, after string) (page []T, cursor string) {
	items = slices.DeleteFunc(items, func(item T) bool { return item.GetName() <= after })
	slices.SortFunc(items, func(a, b T) int { return cmp.Compare(a.GetName(), b.GetName()) })
	if len(items) > maxPage {
		return items[:maxPage], items[maxPage-1].GetName()
	}
	return items, ""
}
