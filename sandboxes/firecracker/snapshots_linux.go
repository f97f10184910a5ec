package firecracker

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/sluice-run/sluice/sandboxes/internal/microvm"
)

// Snapshots are made on demand and last only as long as their worker, so none can be stale: each fits just
// one memory size, CPU count, kernel, agent, Firecracker version and host processor. After a restart, the
// first few sandboxes of each shape boot.

// The two files of a snapshot.
const (
	stateFile  = "snapshot.state"
	memoryFile = "snapshot.memory"
)

const (
	// maxSnapshotMiB is the largest machine whose memory is worth writing out.
	maxSnapshotMiB = 8192
	// maxShapes bounds how many shapes are remembered.
	maxShapes = 1024
	// snapshotPause is how long a shape goes without a new snapshot after it lost
	// one, and the most that making one may take.
	snapshotPause = 10 * time.Minute
)

// snapshots caches machines that were saved while init was waiting, before anything of a template or a
// tenant had run. The cache ends with the back end, so no snapshot is used with another kernel, agent or
// Firecracker.
type snapshots struct {
	mu      sync.Mutex
	shapes  map[shape]*demand
	making  bool
	failure error
}

// demand records how one shape of machine has been used.
type demand struct {
	// dir holds the snapshot, if there is one.
	dir           string
	used, dropped time.Time
}

// snapshotFor returns the folder of a shape's snapshot, or "". The second time
// that a shape is asked for, it has one made off the request path.
func (b *backend) snapshotFor(want shape) string {
	if b.config.MaxSnapshots < 0 || want.MemoryMiB > maxSnapshotMiB {
		return ""
	}
	dir, due := b.snapshots.ask(want)
	if due {
		go b.makeSnapshot(want)
	}
	return dir
}

// ask records a use of a shape, and returns its snapshot's folder. If due is true, the caller must make
// the snapshot.
func (s *snapshots) ask(want shape) (dir string, due bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	d := s.shapes[want]
	if d == nil {
		s.remember(want)
		return "", false
	}
	d.used = time.Now()
	if due = d.dir == "" && !s.making && time.Since(d.dropped) > snapshotPause; due {
		s.making = true
	}
	return d.dir, due
}

func (s *snapshots) remember(asked shape) *demand {
	if s.shapes == nil {
		s.shapes = map[shape]*demand{}
	}
	for other, d := range s.shapes {
		if len(s.shapes) >= maxShapes && d.dir == "" {
			delete(s.shapes, other)
		}
	}
	if s.shapes[asked] == nil {
		s.shapes[asked] = &demand{used: time.Now()}
	}
	return s.shapes[asked]
}

func (b *backend) makeSnapshot(of shape) {
	b.working.RLock()
	defer b.working.RUnlock()
	if b.life.Err() != nil {
		return
	}
	dir, err := os.MkdirTemp(b.dir.Path, "snapshot-")
	if err == nil {
		err = b.writeSnapshot(of, dir)
	}
	b.snapshots.made(of, dir, err, b.config.MaxSnapshots)
}

// made records how making a snapshot ended. Past the limit, the one that has
// gone unused the longest is dropped.
func (s *snapshots) made(of shape, dir string, err error, limit int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.making = false
	made := s.remember(of)
	if made.dir = dir; err != nil {
		s.failure = err
		made.drop()
		return
	}
	kept, oldest := 0, made
	for _, d := range s.shapes {
		if d.dir != "" {
			if kept++; d.used.Before(oldest.used) {
				oldest = d
			}
		}
	}
	if kept > limit {
		oldest.drop()
	}
}

func (b *backend) writeSnapshot(of shape, dir string) error {
	ctx, cancel := context.WithTimeout(b.life, snapshotPause)
	defer cancel()
	vm, err := b.launch(ctx, of, "", microvm.Dismiss)
	if err != nil {
		return err
	}
	vm.conn.Close()
	if err = vm.api.pause(ctx); err == nil {
		err = vm.api.createSnapshot(ctx, stateFile, memoryFile)
	}
	for _, name := range []string{stateFile, memoryFile} {
		// They pass to root, so that no machine can change what others start from.
		if file := filepath.Join(dir, name); err == nil {
			err = errors.Join(os.Rename(filepath.Join(vm.jail, name), file), os.Lchown(file, 0, 0), os.Chmod(file, 0o444))
		}
	}
	if err != nil {
		return vm.abandon(ctx, err)
	}
	return vm.stop()
}

// drop deletes the snapshot. Running machines have links of their own to it.
func (d *demand) drop() {
	_ = os.RemoveAll(d.dir) // At the latest it goes with the back end's folder.
	d.dir, d.dropped = "", time.Now()
}

// fail drops a snapshot that did not resume, unless it had just been dropped.
func (s *snapshots) fail(of shape, dir string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if d := s.shapes[of]; d != nil && d.dir == dir {
		s.failure = err
		d.drop()
	}
}

func (s *snapshots) lastFailure() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.failure
}
