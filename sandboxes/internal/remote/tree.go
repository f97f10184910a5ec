package remote

import (
	"context"
	"errors"
	"io"

	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

// An object is a part of a tree that the agent is sending.
type object struct {
	name    string
	content io.WriteCloser
	written bool
}

// SaveTree implements [sandboxes.TreeSaver].
func (s *Sandbox) SaveTree(ctx context.Context, changes sandboxes.Changes, to sandboxes.Objects) (sandboxes.Tree, bool, error) {
	return s.saveTree(ctx, wire.SaveTree{MaxBytes: int64(s.limits.DiskMB) << 20}, changes, to, nil)
}

// saveTree completes a request and sends it. If check is set, that sees each part of the listing first.
func (s *Sandbox) saveTree(
	ctx context.Context, request wire.SaveTree, changes sandboxes.Changes, to sandboxes.Objects, check func([]byte) error,
) (sandboxes.Tree, bool, error) {
	var layer, listing object
	layer.name, layer.content = to.Create()
	listing.name, listing.content = to.Create()
	request.Since, request.Layer, request.Listing, request.Thorough = wire.Tree(changes.Since), layer.name, listing.name, changes.Thorough
	var result wire.Result
	err := s.call(ctx, wire.Encode(wire.KindSaveTree, request), func(r *reply) (err error) {
		room := 2*request.MaxBytes + 16<<20 // Names take some, and so do files that change while they are read.
		result, err = r.until(func(kind wire.Kind, payload []byte) error {
			part := &layer
			if kind == wire.KindListing {
				part = &listing
			} else if kind != wire.KindData {
				return lost(wire.ErrMalformed)
			}
			room -= int64(wire.HeaderSize + len(payload))
			if room < 0 {
				return s.tooLarge()
			}
			if kind == wire.KindListing && check != nil {
				if err := check(payload); err != nil {
					return err
				}
			}
			part.written = true
			_, err := part.content.Write(payload)
			return err
		})
		return err
	})
	switch {
	case err != nil:
		return sandboxes.Tree{}, false, err
	case result.Fault == wire.FaultDiskFull:
		return sandboxes.Tree{}, false, s.tooLarge()
	case result.Fault != 0:
		return sandboxes.Tree{}, false, faultError(result.Fault)
	}

	tree := sandboxes.Tree{Listing: changes.Since.Listing}
	for i, name := range changes.Since.Layers {
		if result.Keep&(1<<i) != 0 {
			tree.Layers = append(tree.Layers, name)
		}
	}
	if layer.written {
		tree.Layers = append(tree.Layers, layer.name)
		err = layer.content.Close()
	}
	if listing.written && err == nil {
		tree.Listing = listing.name
		err = listing.content.Close()
	}
	if tree.Listing == "" || len(tree.Layers) > sandboxes.MaxLayers {
		err = errors.Join(err, wire.ErrMalformed)
	}
	return tree, result.Idle, err
}

// RestoreTree implements [sandboxes.TreeSaver].
func (s *Sandbox) RestoreTree(ctx context.Context, tree sandboxes.Tree, from sandboxes.Objects) error {
	return s.call(ctx, wire.Encode(wire.KindRestoreTree, wire.Tree(tree)), func(r *reply) error {
		if err := r.sendTree(tree, from); err != nil {
			return err
		}
		return r.restored()
	})
}

// sendTree sends a listing and its layers. If a write fails the agent has given up, and its result says why.
func (r *reply) sendTree(tree sandboxes.Tree, from sandboxes.Objects) error {
	var record []byte
	var refused error
	send := func(content io.Reader) (err error) {
		err, refused = feed(content, func(chunk []byte) (int, error) {
			record = wire.Append(record[:0], wire.KindData, chunk)
			return r.Write(record)
		})
		return err
	}
	for _, name := range append([]string{tree.Listing}, tree.Layers...) {
		if err := from.Read(name, send); err != nil || refused != nil {
			return err
		}
		_, _ = r.Write(wire.Append(nil, wire.KindEnd, nil))
	}
	return nil
}
