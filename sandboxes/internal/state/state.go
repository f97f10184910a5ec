//go:build unix

// Package state gives each live back end a private folder, which it holds by a
// lock. The kernel drops the lock when the worker dies, however it dies, and
// that is how a sweep tells the dead from the living.
package state

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// A Dir is one back end's folder.
type Dir struct {
	// Path ends in ID, which is unique to this back end, now and later.
	Path, ID string

	backend string
	lock    *os.File
}

// Open makes a folder for a back end below parent. An empty parent means one of
// the user's own among the temporary files.
func Open(parent, backend string) (*Dir, error) {
	shared := parent == ""
	if shared {
		parent = defaultParent()
	}
	parent, err := filepath.Abs(parent)
	if err == nil {
		err = os.MkdirAll(parent, 0o700)
	}
	if err == nil && shared {
		err = checkPrivate(parent)
	}
	if err != nil {
		return nil, fmt.Errorf("making the state folder: %w", err)
	}

	// A sweep must not find the folder between its making and its locking.
	guard, err := lock(parent, syscall.LOCK_SH)
	if err != nil {
		return nil, err
	}
	defer guard.Close()
	d := &Dir{ID: backend + "-" + strings.ToLower(rand.Text()[:idLength]), backend: backend}
	d.Path = filepath.Join(parent, d.ID)
	if err := os.Mkdir(d.Path, 0o700); err != nil {
		return nil, fmt.Errorf("making the state folder: %w", err)
	}
	if d.lock, err = lock(d.Path, syscall.LOCK_EX); err != nil {
		return nil, errors.Join(err, os.Remove(d.Path))
	}
	return d, nil
}

// defaultParent avoids a /tmp that is in memory, since sandboxes' files are kept in the state folder.
func defaultParent() string {
	temporary := os.TempDir()
	if os.Getenv("TMPDIR") == "" && inMemory(temporary) && syscall.Access("/var/tmp", canWrite) == nil {
		temporary = "/var/tmp"
	}
	return filepath.Join(temporary, "sluice-"+strconv.Itoa(os.Getuid()))
}

const canWrite = 2

const idLength = 10

// Sweep calls clean with the path of each folder that a dead back end of the
// same kind left, and removes the folder if that succeeds.
func (d *Dir) Sweep(clean func(dead string) error) error {
	dead, err := d.claimDead()
	for _, folder := range dead {
		failed := clean(folder.Name())
		if failed == nil {
			failed = os.RemoveAll(folder.Name())
		}
		err = errors.Join(err, failed, folder.Close())
	}
	return err
}

func (d *Dir) claimDead() (dead []*os.File, err error) {
	guard, err := lock(filepath.Dir(d.Path), syscall.LOCK_EX)
	if err != nil {
		return nil, err
	}
	defer guard.Close()
	names, err := guard.Readdirnames(-1)
	for _, name := range names {
		if id, ok := strings.CutPrefix(name, d.backend+"-"); !ok || len(id) != idLength {
			continue
		}
		if folder, err := lock(filepath.Join(guard.Name(), name), syscall.LOCK_EX|syscall.LOCK_NB); err == nil {
			dead = append(dead, folder)
		}
	}
	return dead, err
}

// Close removes the folder.
func (d *Dir) Close() error {
	defer d.lock.Close()
	return os.RemoveAll(d.Path)
}

func lock(dir string, how int) (*os.File, error) {
	f, err := os.OpenFile(dir, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	for err = syscall.EINTR; errors.Is(err, syscall.EINTR); {
		err = syscall.Flock(int(f.Fd()), how)
	}
	if err != nil {
		f.Close()
		return nil, &fs.PathError{Op: "lock", Path: dir, Err: err}
	}
	return f, nil
}

// checkPrivate refuses a folder that someone else could have put in our way.
func checkPrivate(dir string) error {
	info, err := os.Lstat(dir)
	if err != nil {
		return err
	}
	if stat, ok := info.Sys().(*syscall.Stat_t); !ok || !info.IsDir() || int(stat.Uid) != os.Getuid() || info.Mode().Perm()&0o022 != 0 {
		return fmt.Errorf("%s is not a folder that only this user can write to: remove it, or set TMPDIR", dir)
	}
	return nil
}
