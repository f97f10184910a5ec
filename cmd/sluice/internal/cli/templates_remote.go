package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/sluice-run/sluice/internal/server/adminapi"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/internal/templates"
	adminv1 "github.com/sluice-run/sluice/proto/sluice/admin/v1"
)

// uploadBlob stores a plugin or a template's content under its digest.
func uploadBlob(ctx context.Context, admin adminapi.Client, kind, digest string, content io.Reader) error {
	_, err := store.Split(content, func(offset int64, data []byte, last bool) error {
		_, err := admin.PutBlob(ctx, &adminv1.Chunk{Kind: kind, Digest: digest, Offset: offset, Data: data, Last: last})
		return err
	})
	return err
}

// remoteTemplates shares templates through an operator's connection.
type remoteTemplates struct{ admin adminapi.Client }

// PutBlob implements [templates.Remote].
func (t remoteTemplates) PutBlob(ctx context.Context, digest string, content io.Reader) error {
	return uploadBlob(ctx, t.admin, store.KindTemplate, digest, content)
}

// GetBlob implements [templates.Remote].
func (t remoteTemplates) GetBlob(ctx context.Context, digest string) (io.ReadCloser, error) {
	chunk, err := t.admin.GetBlob(ctx, &adminv1.Chunk{Kind: store.KindTemplate, Digest: digest})
	if err != nil {
		return nil, asTemplateError(err)
	}
	content, w := io.Pipe()
	go func() {
		for err == nil {
			if _, err = w.Write(chunk.Data); err != nil || chunk.Last {
				break
			}
			chunk, err = t.admin.GetBlob(ctx, &adminv1.Chunk{
				Kind: chunk.Kind, Digest: digest, Offset: chunk.Offset + int64(len(chunk.Data)),
			})
		}
		w.CloseWithError(err)
	}()
	return content, nil
}

// DeleteBlob implements [templates.Remote].
func (t remoteTemplates) DeleteBlob(ctx context.Context, digest string) error {
	_, err := t.admin.DeleteBlob(ctx, &adminv1.Chunk{Kind: store.KindTemplate, Digest: digest})
	return asTemplateError(err)
}

// SetManifest implements [templates.Remote].
func (t remoteTemplates) SetManifest(ctx context.Context, name string, manifest []byte) error {
	var described templates.Manifest
	err := json.Unmarshal(manifest, &described)
	if err == nil {
		revision := &adminv1.Revision{Digest: described.Digest, Manifest: manifest}
		_, err = t.admin.PushTemplate(ctx, &adminv1.NamedRevision{Name: name, Revision: revision})
	}
	return err
}

// GetManifest implements [templates.Remote].
func (t remoteTemplates) GetManifest(ctx context.Context, name string) ([]byte, error) {
	histories, err := t.admin.ListRevisions(ctx, &adminv1.Ref{Kind: store.KindTemplate, Name: name})
	if err != nil {
		return nil, err
	}
	if revision := histories.ByName[name].Current(); revision != nil {
		return revision.Manifest, nil
	}
	return nil, templates.ErrNotFound
}

// DeleteManifest implements [templates.Remote].
func (t remoteTemplates) DeleteManifest(ctx context.Context, name string) error {
	_, err := t.admin.Remove(ctx, &adminv1.Ref{Kind: store.KindTemplate, Name: name})
	return asTemplateError(err)
}

// Names implements [templates.Remote].
func (t remoteTemplates) Names(ctx context.Context) ([]string, error) {
	histories, err := t.admin.ListRevisions(ctx, &adminv1.Ref{Kind: store.KindTemplate})
	maps.DeleteFunc(histories.ByName, func(_ string, history *adminv1.History) bool { return history.Current() == nil })
	return slices.Sorted(maps.Keys(histories.ByName)), err
}

func asTemplateError(err error) error {
	if errors.Is(err, store.ErrNotFound) {
		return fmt.Errorf("%w: %w", templates.ErrNotFound, err)
	}
	return err
}
