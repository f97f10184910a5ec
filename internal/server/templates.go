package server

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/internal/templates"
)

// storedTemplates gives a stage the shared templates, which it can only read.
type storedTemplates struct {
	// Remote is nil: the methods that write are never called on a worker.
	templates.Remote
	Store *store.Store
}

// GetBlob implements [templates.Remote].
func (t storedTemplates) GetBlob(ctx context.Context, digest string) (io.ReadCloser, error) {
	content, err := t.Store.Blobs.Read(ctx, store.KindTemplate, store.BlobName(digest))
	if errors.Is(err, store.ErrNotFound) {
		err = fmt.Errorf("%w: %w", templates.ErrNotFound, err)
	}
	return io.NopCloser(content), err
}

// GetManifest implements [templates.Remote].
func (t storedTemplates) GetManifest(_ context.Context, name string) ([]byte, error) {
	if revision, ok := t.Store.Registry.History(store.KindTemplate, name).Current(); ok {
		return revision.Manifest, nil
	}
	return nil, templates.ErrNotFound
}

// Names implements [templates.Remote].
func (t storedTemplates) Names(context.Context) ([]string, error) {
	return slices.Sorted(maps.Keys(t.Store.Registry.Current(store.KindTemplate))), nil
}
