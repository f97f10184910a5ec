package templates

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/klauspost/compress/zstd"

	"github.com/sluice-run/sluice/internal/templates/internal/rootfs"
)

// A filler puts a source's files in a tree, and returns the source's own configuration.
type filler func(*rootfs.Tree) (v1.Config, error)

// add makes a template, in place of any that has its name. The filler may add to the settings.
func (s *Store) add(ctx context.Context, name, source string, settings *Settings, fill filler) (Manifest, error) {
	if err := errors.Join(CheckName(name), settings.check()); err != nil {
		return Manifest{}, err
	}
	if err := s.makeFolders(); err != nil {
		return Manifest{}, err
	}
	tree, err := rootfs.New(s.path(tempDir))
	if err != nil {
		return Manifest{}, err
	}
	defer tree.Close()
	config, err := fill(tree)
	if err != nil {
		return Manifest{}, fmt.Errorf("%s: %w", source, err)
	}
	m := Manifest{
		Name: name, Description: settings.Description, Source: source, Created: time.Now().UTC().Truncate(time.Second),
		Env: mergeEnv(config.Env, settings.Env), Languages: settings.Languages,
	}
	if err := errors.Join(furnish(tree), survey(tree, &m)); err != nil {
		return Manifest{}, fmt.Errorf("%s: %w", source, err)
	}
	old, _ := s.Get(ctx, name)
	if err := s.commit(ctx, &m, tree); err != nil {
		return Manifest{}, err
	}
	return m, s.prune(ctx, old.Blob)
}

func (s *Store) commit(ctx context.Context, m *Manifest, tree *rootfs.Tree) error {
	hash := sha256.New()
	blob, err := s.writeTemp(func(w io.Writer) error {
		encoder, err := zstd.NewWriter(io.MultiWriter(w, hash), zstd.WithEncoderConcurrency(1))
		if err != nil {
			return err
		}
		return errors.Join(tree.WriteTar(ctx, encoder), encoder.Close())
	})
	if err != nil {
		return err
	}
	defer os.Remove(blob)
	info, err := os.Stat(blob)
	if err != nil {
		return err
	}
	m.Blob, m.BlobSize = fmt.Sprintf("sha256:%x", hash.Sum(nil)), info.Size()
	m.Digest = m.contentDigest()
	manifest, err := json.Marshal(m)
	if err != nil {
		return err
	}

	lock, err := s.lock(m.Blob, syscall.LOCK_SH)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := os.Rename(blob, s.path(blobsDir, hexOf(m.Blob))); err != nil {
		return err
	}
	if s.remote != nil {
		return s.share(ctx, *m, manifest)
	}
	temp, err := s.writeTemp(func(w io.Writer) error {
		_, err := w.Write(manifest)
		return err
	})
	if err != nil {
		return err
	}
	return os.Rename(temp, s.path(namesDir, m.Name))
}

// mergeEnv lays settings over an image's environment. The image's HOME is left
// out, since it names a folder that programs cannot write to.
func mergeEnv(image []string, settings map[string]string) []string {
	values := map[string]string{}
	for _, pair := range image {
		if name, value, ok := strings.Cut(pair, "="); ok && name != "HOME" {
			values[name] = value
		}
	}
	maps.Copy(values, settings)
	var env []string
	for _, name := range slices.Sorted(maps.Keys(values)) {
		env = append(env, name+"="+values[name])
	}
	return env
}
