package database

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/ncruces/go-sqlite3"
)

// A Slot is a file name that belongs to one process until it calls [Slot.Release], or ends.
type Slot struct {
	Path string
	lock *sqlite3.Conn
	// temporary says that the file's folder was made for this slot alone.
	temporary bool
}

const (
	extension       = ".db"
	temporaryPrefix = "sluice-index-"
)

// Claim takes the first free file of a folder, so that several processes can share the folder, and each finds a
// file to go on with when it restarts.
func Claim(dir string) (*Slot, error) {
	const most = 100
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	for n := range most {
		if slot, err := lock(filepath.Join(dir, strconv.Itoa(n)+extension)); !errors.Is(err, sqlite3.BUSY) {
			return slot, err
		}
	}
	return nil, fmt.Errorf("%d processes already use %s", most, dir)
}

// ClaimTemporary takes a file in a new temporary folder, which [Slot.Release] removes.
func ClaimTemporary() (*Slot, error) {
	dir, err := os.MkdirTemp("", temporaryPrefix)
	if err != nil {
		return nil, err
	}
	slot, err := Claim(dir)
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	slot.temporary = true
	_ = slot.RemoveUnclaimed() // What a killed process left only takes room, until a user is forgotten.
	return slot, nil
}

// lock uses SQLite's own locks, on an empty file, since those work on every system.
func lock(path string) (*Slot, error) {
	conn, err := sqlite3.OpenFlags(path+".lock", sqlite3.OPEN_READWRITE|sqlite3.OPEN_CREATE)
	if err != nil {
		return nil, err
	}
	if readOnly, _ := conn.ReadOnly("main"); readOnly {
		return nil, errors.Join(fmt.Errorf("%s is read-only", filepath.Dir(path)), conn.Close())
	}
	if err := conn.Exec("PRAGMA journal_mode = off; BEGIN EXCLUSIVE"); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return &Slot{Path: path, lock: conn}, nil
}

// RemoveUnclaimed removes the files that other processes have left, beside this slot's.
func (s *Slot) RemoveUnclaimed() error {
	for _, path := range s.neighbours() {
		other, err := lock(path)
		if err != nil { // It is in use, or another account's.
			continue
		}
		other.temporary = s.temporary
		err = Remove(path)
		other.Release()
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *Slot) neighbours() (paths []string) {
	dir := filepath.Dir(s.Path)
	if s.temporary {
		dir = filepath.Dir(dir)
	}
	entries, _ := os.ReadDir(dir) // What cannot be listed cannot be removed either.
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		if s.temporary {
			if !entry.IsDir() || !strings.HasPrefix(entry.Name(), temporaryPrefix) {
				continue
			}
			path = filepath.Join(path, filepath.Base(s.Path))
		}
		if _, err := os.Stat(path); err == nil && filepath.Ext(path) == extension {
			paths = append(paths, path)
		}
	}
	return paths
}

// Release gives the file up. Close its database first.
func (s *Slot) Release() {
	// Failures are harmless: the lock ends with the process, and the next one removes the folder.
	_ = s.lock.Close()
	if s.temporary {
		_ = os.RemoveAll(filepath.Dir(s.Path))
	}
}
