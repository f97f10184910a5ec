package templates

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
)

// ErrNotFound means that there is no such template or blob.
var ErrNotFound = errors.New("no such template")

// A Remote is where workers share templates. It stores bytes and need check
// none of them. A name has passed [CheckName]; a digest is "sha256:" and hex
// digits. Errors for what is absent wrap [ErrNotFound].
type Remote interface {
	PutBlob(ctx context.Context, digest string, content io.Reader) error
	GetBlob(ctx context.Context, digest string) (io.ReadCloser, error)
	DeleteBlob(ctx context.Context, digest string) error

	SetManifest(ctx context.Context, name string, manifest []byte) error
	GetManifest(ctx context.Context, name string) ([]byte, error)
	DeleteManifest(ctx context.Context, name string) error
	Names(ctx context.Context) ([]string, error)
}

// share uploads the blob before the name, so that no worker sees half a template.
func (s *Store) share(ctx context.Context, m Manifest, manifest []byte) error {
	blob, err := os.Open(s.path(blobsDir, hexOf(m.Blob)))
	if err != nil {
		return err
	}
	defer blob.Close()
	if err := s.remote.PutBlob(ctx, m.Blob, blob); err != nil {
		return fmt.Errorf("uploading template %s: %w", m.Name, err)
	}
	return s.remote.SetManifest(ctx, m.Name, manifest)
}

// fetch makes sure that a template's blob is on the local disk.
func (s *Store) fetch(ctx context.Context, m Manifest) error {
	_, err := os.Stat(s.path(blobsDir, hexOf(m.Blob)))
	if err == nil || s.remote == nil {
		return err
	}
	content, err := s.remote.GetBlob(ctx, m.Blob)
	if err != nil {
		return fmt.Errorf("downloading: %w", err)
	}
	defer content.Close()
	temp, err := s.writeTemp(func(w io.Writer) error { return verify(m, io.TeeReader(content, w)) })
	if err != nil {
		return fmt.Errorf("downloading: %w", err)
	}
	return os.Rename(temp, s.path(blobsDir, hexOf(m.Blob)))
}

var errDigest = errors.New("the content does not match its digest")

func verify(m Manifest, blob io.Reader) error {
	hash := sha256.New()
	if _, err := io.Copy(hash, io.LimitReader(blob, m.BlobSize+1)); err != nil {
		return err
	}
	if fmt.Sprintf("sha256:%x", hash.Sum(nil)) != m.Blob {
		return errDigest
	}
	return nil
}
