package templates

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/klauspost/compress/zstd"

	"github.com/sluice-run/sluice/internal/templates/internal/rootfs"
)

// Import makes a template from a folder or a tar archive, which may hold a root
// file system or an image, or else from the image of that name in a registry.
func (s *Store) Import(ctx context.Context, name, source string, settings Settings) (Manifest, error) {
	return s.add(ctx, name, source, settings, func(tree *rootfs.Tree) ([]string, error) {
		info, err := os.Stat(source)
		switch {
		case err != nil && looksLikePath(source):
			return nil, errors.Unwrap(err)
		case err != nil:
			return pullImage(ctx, tree, source)
		case info.IsDir():
			if _, err := os.Stat(filepath.Join(source, layoutMarker)); err == nil {
				return readSavedImage(ctx, tree, func(name string) (io.ReadCloser, error) { return os.OpenInRoot(source, name) })
			}
			return nil, tree.AddFolder(ctx, source)
		}
		file, err := os.Open(source)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		return readArchive(ctx, tree, file)
	})
}

// ImportArchive is [Store.Import] for an archive that arrives as a stream.
func (s *Store) ImportArchive(ctx context.Context, name string, archive io.Reader, settings Settings) (Manifest, error) {
	return s.add(ctx, name, "standard input", settings, func(tree *rootfs.Tree) ([]string, error) {
		return readArchive(ctx, tree, archive)
	})
}

// looksLikePath keeps a mistyped file name from being asked of a registry.
func looksLikePath(source string) bool {
	return source == "" || strings.ContainsAny(source[:1], "./~") || strings.HasSuffix(source, "/") ||
		strings.Contains(path.Base(source), ".tar") || strings.HasSuffix(source, ".tgz")
}

// readArchive reads any archive as a root file system first, since only its
// content tells whether it is a saved image.
func readArchive(ctx context.Context, tree *rootfs.Tree, archive io.Reader) ([]string, error) {
	plain, err := decompress(archive)
	if err != nil {
		return nil, err
	}
	defer plain.Close()
	if err := tree.AddLayer(ctx, plain); err != nil {
		return nil, err
	}
	if !isSavedImage(tree) {
		return nil, nil
	}
	saved := tree.Detach()
	return readSavedImage(ctx, tree, saved.Open)
}

// decompress undoes gzip or zstd, and passes anything else through.
func decompress(r io.Reader) (io.ReadCloser, error) {
	buffered := bufio.NewReaderSize(r, 1<<20)
	magic, _ := buffered.Peek(6)
	switch {
	case bytes.HasPrefix(magic, []byte("\x1f\x8b")):
		return gzip.NewReader(buffered)
	case bytes.HasPrefix(magic, []byte("\x28\xb5\x2f\xfd")):
		decoder, err := zstd.NewReader(buffered, zstd.WithDecoderConcurrency(1))
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	case bytes.HasPrefix(magic, []byte("\xfd7zXZ\x00")):
		return nil, errors.New("xz is not read here: use `xz -dc FILE | sluice template import NAME -`")
	}
	return io.NopCloser(buffered), nil
}
