package guest

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"

	"github.com/bmatcuk/doublestar/v4"
	"golang.org/x/sys/unix"

	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

var (
	errBadPath      = errors.New("something is in the path's way")
	errTooManyFiles = errors.New("too many files")
)

func (a *agent) write(op *operation, request wire.Write) error {
	if request.Dir == wire.HomeDir {
		// An interpreter looks for the user's packages as it starts.
		a.discard()
	}
	return a.create(request.Dir, string(request.Path), fs.FileMode(request.Mode), func(w io.Writer) error {
		for {
			kind, chunk, err := op.records.Next()
			if err != nil || kind != wire.KindData {
				return wire.ErrMalformed
			}
			if len(chunk) == 0 {
				return nil
			}
			if _, err := w.Write(chunk); err != nil {
				return err
			}
		}
	})
}

// create makes a new file, which belongs to the programs' user. It never writes
// through a link or into a pipe, and leaves no part of a file that failed.
func (a *agent) create(dir, name string, mode fs.FileMode, fill func(io.Writer) error) error {
	root := a.dirs[dir]
	if root == nil {
		return errBadPath
	}
	const flags = os.O_WRONLY | os.O_CREATE | os.O_EXCL
	var f *os.File
	err := a.mkdirAll(root, path.Dir(name))
	if err == nil {
		f, err = root.OpenFile(name, flags, 0o600)
	}
	if errors.Is(err, fs.ErrExist) {
		if err = root.Remove(name); err == nil {
			f, err = root.OpenFile(name, flags, 0o600)
		}
	}
	if errors.Is(err, unix.ENOSPC) {
		return err
	} else if err != nil {
		return errBadPath
	}
	err = errors.Join(fill(f), f.Chmod(mode.Perm()))
	if a.separate {
		err = errors.Join(err, f.Chown(wire.UserID, wire.GroupID))
	}
	if err = errors.Join(err, f.Close()); err != nil {
		return errors.Join(err, root.Remove(name))
	}
	return nil
}

// mkdirAll makes sure that each element of dir is a real folder. os.Root is not
// enough: gVisor follows a link despite O_NOFOLLOW when asked for a folder.
// Nothing can change afterwards, since no program runs between commands.
func (a *agent) mkdirAll(root *os.Root, dir string) error {
	if dir == "." || dir == "/" {
		return nil
	}
	if err := a.mkdirAll(root, path.Dir(dir)); err != nil {
		return err
	}
	if info, err := root.Lstat(dir); err == nil && info.IsDir() {
		return nil
	}
	err := root.Mkdir(dir, 0o755)
	if errors.Is(err, fs.ErrExist) {
		return errBadPath
	} else if err == nil && a.separate {
		return root.Lchown(dir, wire.UserID, wire.GroupID)
	}
	return err
}

func (a *agent) list(op *operation, request wire.List) error {
	var files []wire.File
	err := a.walk(".", func(name string) error {
		if !slices.ContainsFunc(request.Globs, func(glob string) bool { return doublestar.MatchUnvalidated(glob, name) }) {
			return nil
		}
		if len(files) == wire.MaxFiles {
			return errTooManyFiles
		}
		info, err := a.dirs[wire.WorkDir].Lstat(name)
		if err == nil {
			files = append(files, wire.File{Path: []byte(name), Mode: uint32(info.Mode()), Size: info.Size()})
		}
		return err
	})
	if err != nil {
		return err
	}
	slices.SortFunc(files, func(a, b wire.File) int { return bytes.Compare(a.Path, b.Path) })
	var records []byte
	for _, file := range files {
		records = append(records, wire.Encode(wire.KindFile, file)...)
	}
	_, err = op.Write(records)
	return err
}

// walk visits all but the folders below dir. fs.WalkDir will not do: it refuses
// names that are not UTF-8.
func (a *agent) walk(dir string, visit func(name string) error) error {
	f, err := a.open(dir, 0o500)
	if err != nil {
		return err
	}
	entries, err := f.ReadDir(-1)
	f.Close()
	for _, entry := range entries {
		switch name := path.Join(dir, entry.Name()); {
		case err != nil:
			return err
		case len(name) >= unix.PathMax:
			// No program could open it by that name either.
		case entry.IsDir():
			err = a.walk(name, visit)
		default:
			err = visit(name)
		}
	}
	return err
}

func (a *agent) read(op *operation, request wire.Read) error {
	f, err := a.open(string(request.Path), 0o400)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = io.Copy(op.Stream, f)
	return err
}

// open opens a file or folder, first giving it the owner's permissions that an
// agent without privileges needs.
func (a *agent) open(name string, need fs.FileMode) (*os.File, error) {
	root := a.dirs[wire.WorkDir]
	if name == "." {
		// Even looking at "." takes the right to search it.
		_ = os.Chmod(wire.WorkDir, 0o755) // Lstat reports it if this mattered
	}
	info, err := root.Lstat(name)
	if err != nil {
		return nil, err
	}
	if !info.IsDir() && !info.Mode().IsRegular() {
		return nil, errBadPath
	}
	if info.Mode()&need != need {
		if err := root.Chmod(name, info.Mode()|need); err != nil {
			return nil, err
		}
	}
	return root.OpenFile(name, os.O_RDONLY|unix.O_NONBLOCK, 0)
}
