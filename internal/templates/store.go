package templates

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"golang.org/x/sync/singleflight"
)

// The folders of a store. Entries of the middle three are named by blob digest.
const (
	namesDir = "names"
	blobsDir = "blobs"
	rootsDir = "roots"
	locksDir = "locks"
	tempDir  = "tmp"
)

// A Store keeps templates in a folder, which several processes may share. It is
// safe for concurrent use, and implements sandboxes.Templates.
type Store struct {
	dir    string
	remote Remote

	life    context.Context
	end     context.CancelFunc
	flights singleflight.Group

	mu   sync.Mutex
	pins map[string]*os.File
}

// DefaultDir returns where the user's templates are kept unless configured.
func DefaultDir() (string, error) {
	if data := os.Getenv("XDG_DATA_HOME"); filepath.IsAbs(data) {
		return filepath.Join(data, "sluice", "templates"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("no folder for templates: %w", err)
	}
	return filepath.Join(home, ".local", "share", "sluice", "templates"), nil
}

// Open returns the store in a folder, or in [DefaultDir] if that is empty. It
// does not touch the disk. With a remote, which may be nil, new templates are
// kept there and the folder is a cache; a shared name hides a local one.
func Open(dir string, remote Remote) (*Store, error) {
	var err error
	if dir == "" {
		dir, err = DefaultDir()
	} else {
		dir, err = filepath.Abs(dir)
	}
	if err != nil {
		return nil, err
	}
	s := &Store{dir: dir, remote: remote, pins: map[string]*os.File{}}
	s.life, s.end = context.WithCancel(context.Background())
	return s, nil
}

// Close stops downloads, and lets other processes delete the files that
// [Store.Resolve] handed out.
func (s *Store) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.end()
	for _, pin := range s.pins {
		pin.Close()
	}
	clear(s.pins)
	return nil
}

// Get returns a template's manifest without fetching its files.
func (s *Store) Get(ctx context.Context, name string) (Manifest, error) {
	data, _, err := s.manifest(ctx, name)
	if err != nil {
		return Manifest{}, err
	}
	return parseManifest(name, data)
}

func (s *Store) manifest(ctx context.Context, name string) (data []byte, shared bool, err error) {
	if err := CheckName(name); err != nil {
		return nil, false, fmt.Errorf("%w: %w", ErrNotFound, err)
	}
	if s.remote != nil {
		if data, err := s.remote.GetManifest(ctx, name); !errors.Is(err, ErrNotFound) {
			return data, true, err
		}
	}
	data, err = os.ReadFile(s.path(namesDir, name))
	if errors.Is(err, fs.ErrNotExist) {
		if slices.Contains(ShippedRecipes(), name) {
			return nil, false, fmt.Errorf("%w: %q; make it with `sluice template build %s`", ErrNotFound, name, name)
		}
		return nil, false, fmt.Errorf("%w: %q; see `sluice template list`", ErrNotFound, name)
	}
	return data, false, err
}

// List returns the templates in order of name. When some cannot be read, it
// returns the others and an error.
func (s *Store) List(ctx context.Context) ([]Manifest, error) {
	names, err := s.entries(namesDir)
	if err != nil {
		return nil, err
	}
	if s.remote != nil {
		shared, err := s.remote.Names(ctx)
		if err != nil {
			return nil, err
		}
		names = append(names, shared...)
	}
	slices.Sort(names)
	list := []Manifest{}
	var errs []error
	for _, name := range slices.Compact(names) {
		if m, err := s.Get(ctx, name); err == nil {
			list = append(list, m)
		} else if !errors.Is(err, ErrNotFound) {
			errs = append(errs, err)
		}
	}
	return list, errors.Join(errs...)
}

// Remove deletes a name, and the files that no other name or running process needs.
func (s *Store) Remove(ctx context.Context, name string) error {
	data, shared, err := s.manifest(ctx, name)
	if err != nil {
		return err
	}
	if shared {
		err = s.remote.DeleteManifest(ctx, name)
	} else {
		err = os.Remove(s.path(namesDir, name))
	}
	if err != nil {
		return err
	}
	old, _ := parseManifest(name, data) // A damaged template must be removable.
	return s.prune(ctx, old.Blob)
}

func (s *Store) path(parts ...string) string {
	return filepath.Join(s.dir, filepath.Join(parts...))
}

func (s *Store) entries(dir string) ([]string, error) {
	entries, err := os.ReadDir(s.path(dir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names, err
}

func (s *Store) makeFolders() error {
	for _, dir := range []string{namesDir, blobsDir, rootsDir, locksDir, tempDir} {
		if err := os.MkdirAll(s.path(dir), 0o755); err != nil {
			return err
		}
	}
	return nil
}

// writeTemp returns the path of a synced file, for the caller to rename.
func (s *Store) writeTemp(write func(io.Writer) error) (string, error) {
	file, err := os.CreateTemp(s.path(tempDir), "")
	if err != nil {
		return "", err
	}
	buffered := bufio.NewWriterSize(file, 1<<20)
	if err := errors.Join(write(buffered), buffered.Flush(), file.Chmod(0o644), file.Sync(), file.Close()); err != nil {
		os.Remove(file.Name())
		return "", err
	}
	return file.Name(), nil
}
