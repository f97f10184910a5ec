package dispatch

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/types/known/timestamppb"

	innerv1 "github.com/sluice-run/sluice/internal/proto/sluice/inner/v1"
	"github.com/sluice-run/sluice/internal/refusal"
	"github.com/sluice-run/sluice/internal/sessions"
	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/sandboxes"
)

// errStorage marks a fault of the store, whose text holds nothing that a sandbox chose.
var errStorage = errors.New("storing a session failed")

// save writes the sandbox as an image. The files are saved even beside its
// memory, since only they can be restored on every host.
func (h *liveSession) save(ctx context.Context) (*innerv1.Image, error) {
	ctx, cancel := context.WithTimeout(ctx, sessions.SaveTimeout)
	defer cancel()
	image := new(innerv1.Image)
	write := func(object *string, content func(io.Writer) error) error {
		var cause error
		name := sessions.ImageName(h.generation)
		size, err := h.manager.vault.Write(ctx, h.tenant, name, func(w io.Writer) error {
			cause = content(w)
			return cause
		})
		if err == nil {
			*object, image.Size = name, image.Size+size
		} else if !errors.Is(err, cause) {
			err = fmt.Errorf("%w: %w", errStorage, err)
		}
		return err
	}
	h.state.Kind = h.kind
	err := write(&image.Files, func(w io.Writer) error {
		if _, err := protodelim.MarshalTo(w, h.state); err != nil {
			return err
		}
		return h.box.Save(ctx, w)
	})
	// If stateLost has not been reported yet, no memory is saved: resuming from it would hide the loss.
	if box, ok := h.box.(sandboxes.Checkpointer); ok && err == nil && !h.stateLost {
		err = write(&image.Memory, func(w io.Writer) error { return box.Checkpoint(ctx, w) })
		if err != nil && ctx.Err() == nil {
			if !errors.Is(err, sandboxes.ErrUnsupported) {
				h.Log.Warn("a session's memory could not be saved, only its files",
					"tenant", h.tenant, "session", h.name, "error", h.describe(err))
			}
			err = nil
		}
	}
	return image, err
}

// restore starts a sandbox from an image: from its memory if that can be done here, or else from its files.
func (h *liveSession) restore(ctx context.Context, spec sandboxes.Spec, image *innerv1.Image) error {
	return h.manager.vault.Read(ctx, h.tenant, image.Files, func(content io.Reader) error {
		files := bufio.NewReader(content)
		if err := (protodelim.UnmarshalOptions{MaxSize: -1}).UnmarshalFrom(files, h.state); err != nil {
			return err
		}
		for _, value := range h.state.SecretValues {
			if err := h.known.Add("secret", value); err != nil {
				return err
			}
		}
		if backend, ok := h.Backend.(sandboxes.Resumer); ok && image.Memory != "" && h.state.Kind == h.kind {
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
		return h.box.Restore(ctx, files)
	})
}

// pause saves the session and gives up its sandbox. Unless must is set, it does nothing if a turn arrives
// meanwhile.
func (h *liveSession) pause(why string, must bool) error {
	if !h.thaw() {
		return sandboxes.ErrLost
	}
	for waiting := true; waiting; {
		select {
		case h.manager.pausing <- struct{}{}:
			waiting = false
		case <-h.inbox.arrived:
			if !must {
				return nil
			}
		}
	}
	defer func() { <-h.manager.pausing }()
	image, err := h.save(h.life)
	if err == nil && !must && h.inbox.first() != nil {
		return nil
	}
	if err == nil {
		err = h.change(h.life, func(record *innerv1.SessionRecord) {
			record.Session.State = sluicev1.State_STATE_PAUSED
			record.Holder = ""
			record.Image = image
			record.Started = h.started
		})
		if errors.Is(err, sessions.ErrEnded) { // An earlier try of this write was stored, and its acknowledgement lost.
			err = nil
		}
	}
	if err != nil {
		h.Log.Warn("cannot pause a session", "tenant", h.tenant, "session", h.name, "error", h.describe(err))
		return err
	}
	h.stop(sessions.ErrEnded)
	if err := h.Store.Journal.Note(context.WithoutCancel(h.life), h.note("paused", why)); err != nil {
		h.Log.Error("cannot audit the pause of a session", "tenant", h.tenant, "session", h.name, "error", err)
	}
	return nil
}

// snapshot saves the session under the name that the request gives, if the turn has succeeded.
func (r *run) snapshot(ctx context.Context) error {
	h, result, name := r.live, r.x.Result, r.request.Snapshot
	if r.exit.Code != 0 || r.exit.TimedOut || r.exit.OutOfMemory {
		result.Warnings = append(result.Warnings,
			pipeline.Reason(stage, "snapshot", "snapshot %s was not saved, because the turn did not succeed", name))
		return nil
	}
	image, err := h.save(ctx)
	if errors.Is(err, sandboxes.ErrLost) || ctx.Err() != nil {
		return cmp.Or(err, ctx.Err())
	}
	if err == nil {
		_, err = r.Store.Snapshots.Update(ctx, h.tenant, name, func(other *innerv1.SnapshotRecord) (*innerv1.SnapshotRecord, error) {
			if other != nil && other.Image.Files != image.Files {
				return nil, sessions.Taken(name)
			}
			return &innerv1.SnapshotRecord{
				Image: image, Secrets: h.secrets, Lineage: h.lineage, MemoryMb: h.session.MemoryMb, Cpus: h.session.Cpus,
				Snapshot: &sluicev1.Snapshot{
					Name: name, Session: h.name, Turn: result.Turn, Backend: h.session.Backend, Template: h.session.Template,
					Memory: image.Memory != "", Size: image.Size, CreatedAt: timestamppb.Now(),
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
