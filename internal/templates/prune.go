package templates

import (
	"context"
	"errors"
	"os"
	"slices"
	"syscall"
	"time"
)

// abandonedAfter is the age at which a temporary file is a dead process's.
const abandonedAfter = 24 * time.Hour

// lock takes a blob's lock: shared to use its files, exclusive to delete them.
// Lock files are never deleted, since that would let two holders in.
func (s *Store) lock(blob string, how int) (*os.File, error) {
	if err := s.makeFolders(); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(s.path(locksDir, hexOf(blob)), os.O_RDONLY|os.O_CREATE, 0o644)
	if err != nil {
		return nil, err
	}
	for err = syscall.EINTR; errors.Is(err, syscall.EINTR); {
		err = syscall.Flock(int(file.Fd()), how)
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

// pin keeps a blob's files on the disk until the store is closed.
func (s *Store) pin(blob string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.life.Err(); err != nil || s.pins[blob] != nil {
		return err
	}
	file, err := s.lock(blob, syscall.LOCK_SH)
	if err == nil {
		s.pins[blob] = file
	}
	return err
}

// prune deletes the local files that no template names and no process uses. It also deletes the remote copy of a
// blob that has just lost a name, unless it has another.
func (s *Store) prune(ctx context.Context, dropped string) error {
	blobs, err1 := s.entries(blobsDir)
	roots, err2 := s.entries(rootsDir)
	temps, err3 := s.entries(tempDir)
	if err := errors.Join(err1, err2, err3); err != nil {
		return err
	}
	// Names are read under the locks, so that an import cannot slip in between.
	idle := map[string]bool{}
	for _, hex := range slices.Concat(blobs, roots) {
		if file, err := s.lock(hex, syscall.LOCK_EX|syscall.LOCK_NB); err == nil {
			defer file.Close()
			idle[hex] = true
		}
	}
	named, err := s.List(ctx)
	if err != nil {
		return nil //nolint:nilerr,nolintlint // Without every name, nothing is known to be unused.
	}
	hidden, _ := s.entries(namesDir)
	for _, name := range hidden {
		data, _ := os.ReadFile(s.path(namesDir, name))
		if m, err := parseManifest(name, data); err == nil {
			delete(idle, hexOf(m.Blob))
		}
	}
	for _, m := range named {
		delete(idle, hexOf(m.Blob))
		if m.Blob == dropped {
			dropped = ""
		}
	}
	var errs []error
	for hex := range idle {
		// The rename keeps a half-deleted root from being taken for a whole one.
		_ = os.Rename(s.path(rootsDir, hex), s.path(tempDir, hex))
		errs = append(errs, os.RemoveAll(s.path(tempDir, hex)), os.RemoveAll(s.path(blobsDir, hex)))
	}
	for _, name := range temps {
		if info, err := os.Lstat(s.path(tempDir, name)); err == nil && time.Since(info.ModTime()) > abandonedAfter {
			errs = append(errs, os.RemoveAll(s.path(tempDir, name)))
		}
	}
	if dropped != "" && s.remote != nil {
		if err := s.remote.DeleteBlob(ctx, dropped); !errors.Is(err, ErrNotFound) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}
