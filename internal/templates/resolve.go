package templates

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"syscall"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/sluice-run/sluice/internal/templates/internal/rootfs"
	"github.com/sluice-run/sluice/sandboxes"
)

// fetchTimeout bounds one download with its unpacking.
const fetchTimeout = time.Hour

// Resolve returns a template with its files in a folder, fetching and unpacking
// them the first time. The folder stays until the store is closed.
func (s *Store) Resolve(ctx context.Context, name string) (sandboxes.Template, error) {
	m, err := s.lookUp(ctx, name)
	if err != nil {
		return sandboxes.Template{}, err
	}
	if m.Arch != "" && m.Arch != runtime.GOARCH {
		return sandboxes.Template{}, fmt.Errorf("%w: template %s is for %s and this host is %s",
			sandboxes.ErrUnsupported, name, m.Arch, runtime.GOARCH)
	}
	template := m.Template()
	template.Root = s.path(rootsDir, hexOf(m.Blob))
	return template, s.provide(ctx, m, template.Root, s.unpack)
}

// Archive returns a template without a Root, and a function that opens its
// files as a tar stream. Nothing is fetched before that is called, and nothing
// is unpacked, which a file system that ignores letter case could not do.
func (s *Store) Archive(ctx context.Context, name string) (sandboxes.Template, func(context.Context) (io.ReadCloser, error), error) {
	m, err := s.lookUp(ctx, name)
	return m.Template(), func(ctx context.Context) (io.ReadCloser, error) {
		if err := s.provide(ctx, m, s.path(blobsDir, hexOf(m.Blob)), s.fetch); err != nil {
			return nil, err
		}
		return s.openBlob(m)
	}, err
}

func (s *Store) lookUp(ctx context.Context, name string) (Manifest, error) {
	m, err := s.Get(ctx, name)
	switch {
	case errors.Is(err, ErrNotFound):
		err = fmt.Errorf("%w: %w", sandboxes.ErrUnsupported, err)
	case err != nil:
		err = fmt.Errorf("%w: %w", sandboxes.ErrUnavailable, err)
	}
	return m, err
}

// provide creates a missing path, once for all callers. The work continues if a caller gives up, or a template too
// large for any one request would never arrive.
func (s *Store) provide(ctx context.Context, m Manifest, path string, create func(context.Context, Manifest) error) error {
	err := s.pin(m.Blob)
	if _, missing := os.Stat(path); err == nil && missing != nil {
		done := s.flights.DoChan(path, func() (any, error) {
			ctx, cancel := context.WithTimeout(s.life, fetchTimeout)
			defer cancel()
			_ = s.prune(ctx, "") // Pruning only frees space, so a failure is harmless.
			return nil, create(ctx, m)
		})
		select {
		case result := <-done:
			err = result.Err
		case <-ctx.Done():
			err = fmt.Errorf("still being fetched: %w", ctx.Err())
		}
	}
	if err != nil {
		return fmt.Errorf("%w: template %s: %w", sandboxes.ErrUnavailable, m.Name, err)
	}
	return nil
}

func (s *Store) unpack(ctx context.Context, m Manifest) error {
	if err := s.fetch(ctx, m); err != nil {
		return err
	}
	blob, err := s.openBlob(m)
	if err != nil {
		return err
	}
	defer blob.Close()
	temp, err := os.MkdirTemp(s.path(tempDir), "")
	if err != nil {
		return err
	}
	defer os.RemoveAll(temp)
	if err := rootfs.Unpack(ctx, blob, temp); err != nil {
		return fmt.Errorf("unpacking: %w", err)
	}
	if err := checkMountPoints(temp); err != nil {
		return err
	}
	// Sync before the rename, so that a root under its final name is complete even after a power cut.
	syscall.Sync() //nolint:errcheck,nolintlint // It returns an error only on macOS, and never one of use.
	if err := os.Rename(temp, s.path(rootsDir, hexOf(m.Blob))); !errors.Is(err, os.ErrExist) {
		return err
	}
	return nil // Another process was quicker.
}

// openBlob verifies a blob before it decodes any of it.
func (s *Store) openBlob(m Manifest) (io.ReadCloser, error) {
	file, err := os.Open(s.path(blobsDir, hexOf(m.Blob)))
	if err != nil {
		return nil, err
	}
	if err := verify(m, file); err != nil {
		file.Close()
		if errors.Is(err, errDigest) {
			os.Remove(file.Name()) // The next attempt fetches it afresh.
		}
		return nil, err
	}
	decoder, err := zstd.NewReader(io.NewSectionReader(file, 0, m.BlobSize), zstd.WithDecoderConcurrency(1))
	if err != nil {
		file.Close()
		return nil, err
	}
	// A decoder that starts no goroutines needs no closing.
	return struct {
		io.Reader
		io.Closer
	}{decoder, file}, nil
}
