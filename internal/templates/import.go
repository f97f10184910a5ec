package templates

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sluice-run/sluice/internal/templates/internal/rootfs"
)

// Import makes a template from a folder or a tar archive, which may hold a root
// file system or an image, or else from the image of that name in a registry.
func (s *Store) Import(ctx context.Context, name, source string, settings Settings) (Manifest, error) {
	return s.add(ctx, name, source, &settings, func(tree *rootfs.Tree) (v1.Config, error) {
		_, err := os.Stat(source)
		switch {
		case err != nil && looksLikePath(source):
			return v1.Config{}, errors.Unwrap(err)
		case err != nil:
			config, err := pullImage(ctx, tree, source)
			if err != nil {
				err = fmt.Errorf("no such file or folder, and as an image: %w", err)
			}
			return config, err
		}
		return readLocal(ctx, tree, source)
	})
}

// readLocal reads a folder or an archive.
func readLocal(ctx context.Context, tree *rootfs.Tree, source string) (v1.Config, error) {
	if info, err := os.Stat(source); err == nil && info.IsDir() {
		if _, err := os.Stat(filepath.Join(source, layoutMarker)); err == nil {
			return readSavedImage(ctx, tree, func(name string) (io.ReadCloser, error) { return os.OpenInRoot(source, name) })
		}
		return v1.Config{}, tree.AddFolder(ctx, source)
	}
	file, err := os.Open(source)
	if err != nil {
		return v1.Config{}, err
	}
	defer file.Close()
	return readArchive(ctx, tree, file)
}

// ImportArchive is [Store.Import] for an archive that arrives as a stream.
func (s *Store) ImportArchive(ctx context.Context, name string, archive io.Reader, settings Settings) (Manifest, error) {
	return s.add(ctx, name, "standard input", &settings, func(tree *rootfs.Tree) (v1.Config, error) {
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
func readArchive(ctx context.Context, tree *rootfs.Tree, archive io.Reader) (v1.Config, error) {
	plain, err := rootfs.Decompress(archive)
	if err != nil {
		return v1.Config{}, err
	}
	defer plain.Close()
	if err := tree.AddLayer(ctx, plain); err != nil {
		return v1.Config{}, err
	}
	if !isSavedImage(tree) {
		return v1.Config{}, nil
	}
	saved := tree.Detach()
	return readSavedImage(ctx, tree, saved.Open)
}
