package dispatch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/types/known/timestamppb"

	innerv1 "github.com/sluice-run/sluice/internal/proto/sluice/inner/v1"
	"github.com/sluice-run/sluice/internal/sessions"
	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/stages/dispatch/internal/vault"
)

var errStorage = vault.ErrStorage

// A save writes one image of a session. It is made with the lock of the autosave.
type save struct {
	*liveSession
	ctx    context.Context
	cancel context.CancelFunc
	batch  *vault.Batch
	// base is the image that it builds on, or nil.
	base  *innerv1.Image
	began time.Time
	// written holds the written files at its start. One that is removed meanwhile may be in the image all the same.
	written []*innerv1.WrittenFile

	tree                sandboxes.Tree
	stateName, memoryAt string
	// turn had ended when it began, and inTurn says that a later one ran meanwhile.
	turn   uint64
	inTurn bool
	// named is set once a record names its objects.
	named bool
}

// newSave begins a save. Close it.
func (h *liveSession) newSave(ctx context.Context, to vault.Vault, base *innerv1.Image) *save {
	s := &save{liveSession: h, base: base, began: time.Now(), written: h.filing().written.All()}
	s.ctx, s.cancel = context.WithTimeout(ctx, sessions.SaveTimeout)
	s.batch = to.Batch(s.ctx, h.tenant, func() string { return sessions.ImageName(h.generation) })
	return s
}

func (s *save) close() {
	s.cancel()
	if written := s.batch.Finish(); !s.named {
		s.autosave.unused = slices.AppendSeq(s.autosave.unused, maps.Keys(written))
	}
}

func treeOf(image *innerv1.Image) sandboxes.Tree {
	tree := sandboxes.Tree{Listing: image.GetListing().GetName()}
	for _, layer := range image.GetLayers() {
		tree.Layers = append(tree.Layers, layer.Name)
	}
	return tree
}

// files stores what the base lacks of the files.
func (s *save) files(thorough bool) (settled bool, err error) {
	s.tree, settled, err = s.box.SaveTree(s.ctx, sandboxes.Changes{Since: treeOf(s.base), Thorough: thorough}, s.batch)
	return settled, err
}

func (s *save) changed() bool {
	base := treeOf(s.base)
	return s.tree.Listing != base.Listing || !slices.Equal(s.tree.Layers, base.Layers)
}

func (s *save) write(content func(io.Writer) error) (name string, err error) {
	name, w := s.batch.Create()
	if err := content(w); err != nil {
		return "", err
	}
	if err := w.Close(); err != nil {
		return "", err
	}
	return name, nil
}

func (s *save) state(state *innerv1.SessionState) (err error) {
	state.Written = s.filing().written.With(s.written)
	s.stateName, err = s.write(func(w io.Writer) error {
		_, err := protodelim.MarshalTo(w, state)
		return err
	})
	return err
}

// all saves a sandbox, with its memory if nothing is using it. The files are saved even beside that, since only they can
// be restored on every host.
func (s *save) all(unused bool) error {
	h := s.liveSession
	s.turn, s.inTurn = h.started, !unused
	if _, err := s.files(true); err != nil {
		return err
	}
	if err := s.state(h.copyState()); err != nil {
		return err
	}
	// If stateLost has not been reported yet, no memory is saved: resuming from it would hide the loss.
	// Nor is it with copies of volumes, which it would hold.
	box, ok := h.box.(sandboxes.Checkpointer)
	if !ok || !unused || h.filesOnly || h.stateLost || h.volumes.HasCopies() {
		return nil
	}
	var err error
	s.memoryAt, err = s.write(func(w io.Writer) error { return box.Checkpoint(s.ctx, w) })
	if err == nil || s.ctx.Err() != nil {
		return err
	}
	if !errors.Is(err, sandboxes.ErrUnsupported) {
		h.Log.Warn("a session's memory could not be saved, only its files", "tenant", h.tenant, "session", h.name, "error", h.describe(err))
	}
	return nil
}

// image describes what has been stored. Nothing may be written after it.
func (s *save) image() *innerv1.Image {
	sizes := s.batch.Finish()
	for _, part := range append(s.base.GetLayers(), s.base.GetListing()) {
		sizes[part.GetName()] = part.GetSize()
	}
	image := &innerv1.Image{Files: s.stateName, Memory: s.memoryAt, Size: sizes[s.stateName] + sizes[s.memoryAt]}
	part := func(name string) *innerv1.ImagePart {
		image.Size += sizes[name]
		return &innerv1.ImagePart{Name: name, Size: sizes[name]}
	}
	image.Listing = part(s.tree.Listing)
	for _, name := range s.tree.Layers {
		image.Layers = append(image.Layers, part(name))
	}
	return image
}

// commit makes this the session's image, in one write with whatever else edit changes.
func (s *save) commit(edit func(*innerv1.SessionRecord)) error {
	image := s.image()
	// The write is not called off with the save, or it could be stored after the next save had read the record.
	err := s.changeImage(s.life, func(record *innerv1.SessionRecord) error {
		if now := record.Image.GetFiles(); s.base != nil && now != s.base.Files && now != image.Files {
			return errors.New("the image that the save builds on has been replaced")
		}
		sessions.SetImage(record, image)
		record.SavedInTurn = s.inTurn
		record.Session.SavedTurn, record.Session.SavedAt, record.Session.SaveError = s.turn, timestamppb.New(s.began), ""
		edit(record)
		return nil
	})
	if err != nil {
		return fmt.Errorf("%w: %w", errStorage, err)
	}
	s.named = true
	return nil
}

// changeImage is [liveSession.change], and also discards what failed saves have left. It is called with the lock of
// the autosave.
func (h *liveSession) changeImage(ctx context.Context, edit func(*innerv1.SessionRecord) error) error {
	err := h.change(ctx, func(record *innerv1.SessionRecord) error {
		sessions.Discard(record, h.autosave.unused)
		return edit(record)
	})
	if err == nil {
		h.autosave.unused = nil
	}
	return err
}
