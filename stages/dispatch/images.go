package dispatch

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/types/known/timestamppb"

	innerv1 "github.com/sluice-run/sluice/internal/proto/sluice/inner/v1"
	"github.com/sluice-run/sluice/internal/refusal"
	"github.com/sluice-run/sluice/internal/sessions"
	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/stages/dispatch/internal/room"
)

// restore starts a sandbox from an image: from its memory if that can be done here, or else from its files.
func (h *liveSession) restore(ctx context.Context, spec sandboxes.Spec, image *innerv1.Image) error {
	return h.manager.vault.Read(ctx, h.tenant, image.Files, func(content io.Reader) error {
		files := bufio.NewReader(content)
		if err := (protodelim.UnmarshalOptions{MaxSize: -1}).UnmarshalFrom(files, h.state); err != nil {
			return err
		}
		sameKind := h.state.Kind == h.kind
		for _, value := range h.state.SecretValues {
			if err := h.known.Add("secret", value); err != nil {
				return err
			}
		}
		if backend, ok := h.Backend.(sandboxes.Resumer); ok && image.Memory != "" && sameKind {
			err := h.manager.vault.Read(ctx, h.tenant, image.Memory, func(memory io.Reader) error {
				box, err := backend.Resume(ctx, spec, memory)
				if err != nil {
					return err
				}
				return h.adopt(box)
			})
			if err == nil || h.box != nil || ctx.Err() != nil {
				return err
			}
			h.Log.Warn("a session's memory could not be resumed, only its files",
				"tenant", h.tenant, "session", h.name, "error", h.describe(err))
		}
		if err := h.startEmpty(ctx, spec); err != nil {
			return err
		}
		h.stateLost = true
		if image.Listing == nil {
			return h.box.Restore(ctx, files)
		}
		return h.box.RestoreTree(ctx, treeOf(image), h.manager.vault.Batch(ctx, h.tenant, nil))
	})
}

// pause saves the session and gives up its sandbox. Unless must is set, it does nothing if a turn arrives
// meanwhile.
func (h *liveSession) pause(why string, must bool) error {
	if must {
		h.stopAll(why)
	}
	if !must || h.manager.isDraining() { // Whoever needs the session's room is waiting, so that pause waits for no other.
		if !h.awaitPausing(must) {
			return nil
		}
		defer h.manager.pausing.Release(h.tenant)
	}
	if !h.thaw() {
		return sandboxes.ErrLost
	}
	defer h.autosave.exclude()()
	paused, err := h.storePause(must)
	if err != nil && h.life.Err() == nil {
		h.Log.Warn("cannot pause a session", "tenant", h.tenant, "session", h.name, "error", h.describe(err))
		if !errors.Is(err, sandboxes.ErrLost) {
			h.saveFailed(err)
		}
	}
	if !paused {
		h.advance(func(*progress) {}) // The background saver takes over again.
		return err
	}
	h.stop(sessions.ErrEnded)
	if err := h.Store.Journal.Note(context.WithoutCancel(h.life), h.note("paused", why)); err != nil {
		h.Log.Error("cannot audit the pause of a session", "tenant", h.tenant, "session", h.name, "error", err)
	}
	return nil
}

// awaitPausing takes one of the worker's slots for pauses. Unless must is set, it gives up if the session has
// something else to do.
func (h *liveSession) awaitPausing(must bool) bool {
	ctx, cancel := context.WithCancel(h.life)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer cancel()
	if !must {
		watching.Go(func() {
			defer cancel()
			for ctx.Err() == nil && !h.isWanted() && h.claim.Asked() == room.Nothing {
				select {
				case <-h.inbox.arrived:
				case <-h.claim.Asks:
				case <-ctx.Done():
				}
			}
		})
	}
	return h.manager.pausing.Acquire(ctx, h.tenant) == nil
}

// isWanted reports whether a turn or a borrower is waiting for the sandbox.
func (h *liveSession) isWanted() bool { return h.inbox.first() != nil || h.loans.first() != nil }

func (h *liveSession) storePause(must bool) (paused bool, err error) {
	if err := h.commitLast(h.life); err != nil {
		return false, err
	}
	record, _, err := h.Store.Sessions.Get(h.life, h.tenant, h.name)
	if err != nil {
		return false, fmt.Errorf("%w: %w", errStorage, err)
	}
	s := h.newSave(h.life, h.manager.vault, record.GetImage())
	defer s.close()
	if err := s.all(true); err != nil || !must && h.isWanted() {
		return false, err
	}
	h.holds.Store(false) // Or the session would take its own pause for a crash.
	err = s.commit(func(record *innerv1.SessionRecord) {
		record.Session.State = sluicev1.State_STATE_PAUSED
		record.Holder = ""
		record.Started = h.started
	})
	if err == nil || errors.Is(err, sessions.ErrEnded) { // An earlier try of this write was stored, and its acknowledgement lost.
		return true, nil
	}
	h.holds.Store(true)
	return false, err
}

// snapshot saves the session under the name that the request gives, if the turn has succeeded.
func (r *run) snapshot(ctx context.Context) error {
	h, result, name := r.live, r.x.Result, r.request.Snapshot
	if r.exit.Code != 0 || r.exit.TimedOut || r.exit.OutOfMemory {
		result.Warnings = append(result.Warnings,
			pipeline.Reason(stage, "snapshot", "snapshot %s was not saved, because the turn did not succeed", name))
		return nil
	}
	// Saving memory cuts every connection to the sandbox, and so would end the turns that are running.
	alone := h.concurrent.Load() == 0
	if _, savesMemory := h.box.(sandboxes.Checkpointer); savesMemory && alone {
		h.loans.recall(h.life, sessions.Refuse(sluicev1.Status_STATUS_INTERRUPTED, "snapshot",
			"this was stopped, because session %s is being saved as a snapshot: send it again", h.name))
		defer h.loans.grant()
	} else if savesMemory {
		result.Warnings = append(result.Warnings, pipeline.Reason(stage, "snapshot",
			"snapshot %s holds the files, and no variables or processes, because concurrent turns are running", name))
	}
	defer h.autosave.exclude()()
	// It builds on no earlier save, whose layers may hold files that have been deleted since.
	s := h.newSave(ctx, h.manager.workVault, nil)
	defer s.close()
	err := s.all(alone)
	if errors.Is(err, sandboxes.ErrLost) || ctx.Err() != nil {
		return cmp.Or(err, ctx.Err())
	}
	image := s.image()
	var record *innerv1.SessionRecord
	if err == nil {
		record, _, err = r.Store.Sessions.Get(ctx, h.tenant, h.name)
	}
	if err == nil {
		_, err = r.Store.Snapshots.Update(ctx, h.tenant, name, func(other *innerv1.SnapshotRecord) (*innerv1.SnapshotRecord, error) {
			if other != nil && other.Image.Files != image.Files {
				return nil, sessions.Taken(name)
			}
			return &innerv1.SnapshotRecord{
				Image: image, Secrets: h.secrets, Lineage: h.lineage, MemoryMb: h.session.MemoryMb, Cpus: h.session.Cpus,
				Kept: record.GetKept(),
				Snapshot: &sluicev1.Snapshot{
					Labels: record.GetSession().GetLabels(), Annotations: record.GetSession().GetAnnotations(),
					Name: name, Session: h.name, Turn: result.Turn, Backend: h.session.Backend, Template: h.session.Template,
					Memory: image.Memory != "", Size: image.Size, CreatedAt: timestamppb.Now(), Root: h.session.Root, Login: h.session.Login,
				},
			}, nil
		})
	}
	if errors.As(err, new(*refusal.Error)) {
		return err
	}
	if err != nil {
		r.Log.Error("cannot save a snapshot", "tenant", h.tenant, "id", result.Id, "error", r.describe(ctx, err))
		return sessions.Refuse(sluicev1.Status_STATUS_ERROR, "snapshot",
			"the turn ran, but snapshot %s could not be saved; the operator's log has the cause", name)
	}
	s.named = true
	if h.autosave.now().allowed { // Later saves build on the snapshot, as those of its forks do.
		s.memoryAt = ""
		if s.commit(func(*innerv1.SessionRecord) {}) == nil { // Otherwise the next save writes the files again.
			h.saveSucceeded()
		}
	}
	// A purge that ended the session meanwhile may have looked for its snapshots already.
	h.verify()
	if h.life.Err() != nil {
		return errors.Join(context.Cause(h.life), r.unsave(context.WithoutCancel(ctx), image))
	}
	note := h.note("saved", "")
	note.Kind = sessions.NoteSnapshot
	note.Id = result.Id
	note.Details["snapshot"] = name
	result.Snapshot = name
	if err := r.Store.Journal.Note(ctx, note); err != nil {
		return errors.Join(errUnrecorded, err)
	}
	return nil
}

// unsave takes back the snapshot that the turn has just made of an image.
func (r *run) unsave(ctx context.Context, image *innerv1.Image) error {
	_, err := r.Store.Snapshots.Update(ctx, r.x.Tenant, r.request.Snapshot,
		func(record *innerv1.SnapshotRecord) (*innerv1.SnapshotRecord, error) {
			if record.GetImage().GetFiles() == image.Files {
				record = nil
			}
			return record, nil
		})
	return err
}
