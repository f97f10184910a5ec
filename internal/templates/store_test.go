package templates_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"testing"

	"github.com/sluice-run/sluice/internal/templates"
	"github.com/sluice-run/sluice/sandboxes"
)

// memoryRemote is a Remote in memory.
type memoryRemote struct {
	mu        sync.Mutex
	blobs     map[string][]byte
	manifests map[string][]byte
	downloads int
	// gate, if set, holds downloads until it is closed.
	gate chan struct{}
}

func newMemoryRemote() *memoryRemote {
	return &memoryRemote{blobs: map[string][]byte{}, manifests: map[string][]byte{}}
}

// set deletes the key when data is nil.
func (s *memoryRemote) set(in map[string][]byte, key string, data []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	in[key] = data
	if data == nil {
		delete(in, key)
	}
	return nil
}

func (s *memoryRemote) PutBlob(_ context.Context, digest string, content io.Reader) error {
	data, err := io.ReadAll(content)
	return errors.Join(err, s.set(s.blobs, digest, data))
}

func (s *memoryRemote) GetBlob(ctx context.Context, digest string) (io.ReadCloser, error) {
	if s.gate != nil {
		<-s.gate
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.downloads++
	return io.NopCloser(bytes.NewReader(s.blobs[digest])), ctx.Err()
}

func (s *memoryRemote) DeleteBlob(_ context.Context, digest string) error {
	return s.set(s.blobs, digest, nil)
}

func (s *memoryRemote) SetManifest(_ context.Context, name string, data []byte) error {
	return s.set(s.manifests, name, data)
}

func (s *memoryRemote) GetManifest(_ context.Context, name string) ([]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.manifests[name] == nil {
		return nil, templates.ErrNotFound
	}
	return s.manifests[name], nil
}

func (s *memoryRemote) DeleteManifest(_ context.Context, name string) error {
	return s.set(s.manifests, name, nil)
}

func (s *memoryRemote) Names(context.Context) ([]string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.manifests)), nil
}

func TestWorkersShareTemplates(t *testing.T) {
	shared := newMemoryRemote()
	operator, worker := open(t, t.TempDir(), shared), open(t, t.TempDir(), shared)
	add(t, operator, "app", shell, "version: 1")
	if list, err := worker.List(t.Context()); err != nil || len(list) != 1 || shared.downloads != 0 {
		t.Fatalf("listed %v, %v, with %d downloads", list, err, shared.downloads)
	}

	var all sync.WaitGroup
	for range 8 {
		all.Go(func() {
			if _, err := worker.Resolve(t.Context(), "app"); err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
	if shared.downloads != 1 {
		t.Errorf("%d downloads, want 1", shared.downloads)
	}

	first := root(t, worker, "app")
	add(t, operator, "app", shell, "version: 2")
	wantFiles(t, root(t, worker, "app"), map[string]string{"version": "2"})
	wantFiles(t, first, map[string]string{"version": "1"})

	add(t, operator, "twin", shell, "version: 2")
	must(t, operator.Remove(t.Context(), "app"))
	if _, err := worker.Resolve(t.Context(), "app"); !errors.Is(err, sandboxes.ErrUnsupported) || len(shared.blobs) != 1 {
		t.Errorf("after removal: %v, with %d blobs", err, len(shared.blobs))
	}
	must(t, operator.Remove(t.Context(), "twin"))
	if len(shared.blobs) != 0 {
		t.Error("a blob outlived its last name")
	}
}

func TestADownloadOutlivesItsCaller(t *testing.T) {
	shared := newMemoryRemote()
	add(t, open(t, t.TempDir(), shared), "app", shell)
	shared.gate = make(chan struct{})
	worker := open(t, t.TempDir(), shared)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := worker.Resolve(ctx, "app"); !errors.Is(err, sandboxes.ErrUnavailable) {
		t.Fatalf("got %v", err)
	}
	close(shared.gate)
	root(t, worker, "app")
	if shared.downloads != 1 {
		t.Errorf("%d downloads, want 1", shared.downloads)
	}
}

func TestDamageIsNoticed(t *testing.T) {
	shared := newMemoryRemote()
	operator := open(t, t.TempDir(), shared)
	app, other := add(t, operator, "app", shell), add(t, operator, "other", shell, "more: x")
	genuine := shared.blobs[app.Blob]

	dir := t.TempDir()
	worker := open(t, dir, shared)
	shared.blobs[app.Blob] = shared.blobs[other.Blob]
	_, err := worker.Resolve(t.Context(), "app")
	wantError(t, err, "does not match its digest")
	if n := stored(t, dir); n != 0 {
		t.Errorf("%d files are left", n)
	}

	shared.blobs[app.Blob] = genuine
	must(t, os.WriteFile(filepath.Join(dir, "blobs", app.Blob[len("sha256:"):]), []byte("rot"), 0o644))
	_, err = worker.Resolve(t.Context(), "app")
	wantError(t, err, "does not match its digest")
	root(t, worker, "app")

	shared.manifests["app"] = bytes.Replace(shared.manifests["app"], []byte(app.Blob), []byte(other.Blob), 1)
	_, err = worker.Resolve(t.Context(), "app")
	wantError(t, err, "is damaged")
	if list, err := worker.List(t.Context()); len(list) != 1 || err == nil {
		t.Errorf("listed %v, %v; want the sound one and an error", list, err)
	}
	must(t, worker.Remove(t.Context(), "app"))
}

func TestFilesStayUntilTheirLastUserHasGone(t *testing.T) {
	dir := t.TempDir()
	operator, worker := open(t, dir, nil), open(t, dir, nil)
	add(t, operator, "app", shell, "file: x")
	inUse := root(t, worker, "app")
	must(t, operator.Remove(t.Context(), "app"))
	wantFiles(t, inUse, map[string]string{"file": "x"})

	must(t, worker.Close())
	add(t, operator, "next", shell)
	must(t, operator.Remove(t.Context(), "next"))
	if n := stored(t, dir); n != 0 {
		t.Errorf("%d files are left", n)
	}
}

func TestNames(t *testing.T) {
	store := open(t, t.TempDir(), nil)
	for _, name := range []string{"", "host", "../up", "a/b", "Upper", "a..b", "-a", "a\n"} {
		if _, err := store.ImportArchive(t.Context(), name, bytes.NewReader(archive(t, shell)), templates.Settings{}); err == nil {
			t.Errorf("made a template named %q", name)
		}
		if _, err := store.Resolve(t.Context(), name); !errors.Is(err, sandboxes.ErrUnsupported) {
			t.Errorf("resolving %q: %v", name, err)
		}
	}
	_, err := store.Resolve(t.Context(), "base")
	wantError(t, err, "sluice template build base")
}

func TestATemplateForAnotherProcessorIsRefused(t *testing.T) {
	machine := map[string]string{"amd64": "\xb7\x00", "arm64": "\x3e\x00"}[runtime.GOARCH]
	store := open(t, t.TempDir(), nil)
	add(t, store, "foreign", "bin/sh: \x7fELF"+string(make([]byte, 14))+machine)
	_, err := store.Resolve(t.Context(), "foreign")
	wantError(t, err, "this host is "+runtime.GOARCH)
}
