package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/nats-io/nats.go"

	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/internal/templates"
)

// Upload stores a plugin or a template's content under its digest.
func Upload(ctx context.Context, conn *nats.Conn, kind, digest string, content io.Reader) error {
	_, err := store.Split(content, func(offset int64, data []byte, last bool) error {
		_, err := PutBlob.Call(ctx, conn, Chunk{kind, digest, offset, data, last})
		return err
	})
	return err
}

// Templates shares templates through an operator's connection.
type Templates struct{ Conn *nats.Conn }

// PutBlob implements [templates.Remote].
func (t Templates) PutBlob(ctx context.Context, digest string, content io.Reader) error {
	return Upload(ctx, t.Conn, store.KindTemplate, digest, content)
}

// GetBlob implements [templates.Remote].
func (t Templates) GetBlob(ctx context.Context, digest string) (io.ReadCloser, error) {
	chunk, err := GetBlob.Call(ctx, t.Conn, Chunk{Kind: store.KindTemplate, Digest: digest})
	if err != nil {
		return nil, asTemplateError(err)
	}
	content, w := io.Pipe()
	go func() {
		for err == nil {
			if _, err = w.Write(chunk.Data); err != nil || chunk.Last {
				break
			}
			chunk, err = GetBlob.Call(ctx, t.Conn, Chunk{Kind: chunk.Kind, Digest: digest, Offset: chunk.Offset + int64(len(chunk.Data))})
		}
		w.CloseWithError(err)
	}()
	return content, nil
}

// DeleteBlob implements [templates.Remote].
func (t Templates) DeleteBlob(ctx context.Context, digest string) error {
	_, err := DeleteBlob.Call(ctx, t.Conn, Chunk{Kind: store.KindTemplate, Digest: digest})
	return asTemplateError(err)
}

// SetManifest implements [templates.Remote].
func (t Templates) SetManifest(ctx context.Context, name string, manifest []byte) error {
	var described templates.Manifest
	err := json.Unmarshal(manifest, &described)
	if err == nil {
		_, err = PushTemplate.Call(ctx, t.Conn, Named{name, store.Revision{Digest: described.Digest, Manifest: manifest}})
	}
	return err
}

// GetManifest implements [templates.Remote].
func (t Templates) GetManifest(ctx context.Context, name string) ([]byte, error) {
	histories, err := List.Call(ctx, t.Conn, Ref{Kind: store.KindTemplate, Name: name})
	if err != nil {
		return nil, err
	}
	return manifestOf(histories[name])
}

// DeleteManifest implements [templates.Remote].
func (t Templates) DeleteManifest(ctx context.Context, name string) error {
	_, err := Remove.Call(ctx, t.Conn, Ref{Kind: store.KindTemplate, Name: name})
	return asTemplateError(err)
}

// Names implements [templates.Remote].
func (t Templates) Names(ctx context.Context) ([]string, error) {
	histories, err := List.Call(ctx, t.Conn, Ref{Kind: store.KindTemplate})
	maps.DeleteFunc(histories, func(_ string, history store.History) bool {
		_, present := history.Current()
		return !present
	})
	return slices.Sorted(maps.Keys(histories)), err
}

// StoredTemplates gives a stage the shared templates, which it can only read.
type StoredTemplates struct {
	// Remote is nil: the methods that write are never called on a worker.
	templates.Remote
	Store *store.Store
}

// GetBlob implements [templates.Remote].
func (t StoredTemplates) GetBlob(ctx context.Context, digest string) (io.ReadCloser, error) {
	content, err := t.Store.Blobs.Read(ctx, store.KindTemplate, store.BlobName(digest))
	return io.NopCloser(content), asTemplateError(err)
}

// GetManifest implements [templates.Remote].
func (t StoredTemplates) GetManifest(_ context.Context, name string) ([]byte, error) {
	return manifestOf(t.Store.Registry.History(store.KindTemplate, name))
}

// Names implements [templates.Remote].
func (t StoredTemplates) Names(context.Context) ([]string, error) {
	return slices.Sorted(maps.Keys(t.Store.Registry.Current(store.KindTemplate))), nil
}

func manifestOf(history store.History) ([]byte, error) {
	if revision, ok := history.Current(); ok {
		return revision.Manifest, nil
	}
	return nil, templates.ErrNotFound
}

func asTemplateError(err error) error {
	if errors.Is(err, store.ErrNotFound) {
		return fmt.Errorf("%w: %w", templates.ErrNotFound, err)
	}
	return err
}
