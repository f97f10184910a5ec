package guest

import (
	"bytes"
	"errors"
	"io"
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
	if request.Dir == wire.HomeDir || string(request.Path) == "package.json" && a.waiting != nil && a.waiting.command[0] == "node" {
		// An interpreter looks for the user's packages as it starts, and Node for the project's.
		a.discard()
	}
	return a.create(request.Dir, string(request.Path), request.Mode, func(w io.Writer) error {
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

// create makes a file, and the folders above it.
func (a *agent) create(top, name string, mode uint32, fill func(io.Writer) error) error {
	dir, name, err := parent(top, name, a.mkdir)
	if err != nil {
		return pathFault(err)
	}
	defer dir.close()
	return a.createIn(dir, name, mode, func(f *os.File) error { return fill(f) })
}

func (a *agent) list(op *operation, request wire.List) error {
	top, err := openTop(wire.WorkDir)
	if err != nil {
		return err
	}
	var files []wire.File
	err = walk(top, "", func(name string, stat *unix.Stat_t) error {
		if !slices.ContainsFunc(request.Globs, func(glob string) bool { return doublestar.MatchUnvalidated(glob, name) }) {
			return nil
		}
		if len(files) == wire.MaxFiles {
			return errTooManyFiles
		}
		files = append(files, describe(name, stat))
		return nil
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

func describe(name string, stat *unix.Stat_t) wire.File {
	return wire.File{Path: []byte(name), Mode: uint32(fileMode(stat)), Size: stat.Size}
}

// walk visits all but the folders below dir, and closes it.
func walk(dir *inode, prefix string, visit func(string, *unix.Stat_t) error) error {
	defer dir.close()
	return dir.each(func(name string, stat *unix.Stat_t) error {
		full := path.Join(prefix, name)
		if len(full) >= unix.PathMax {
			return nil // no program could open it by that name either
		} else if stat.Mode&unix.S_IFMT != unix.S_IFDIR {
			return visit(full, stat)
		}
		below, err := existing(dir, name)
		if err != nil {
			return err
		}
		return walk(below, full, visit)
	})
}

// read sends a file as it is now. It fails only before it has sent anything.
func (a *agent) read(op *operation, request wire.Read) error {
	var f *inode
	dir, name, err := parent(wire.WorkDir, string(request.Path), existing)
	if err == nil {
		f, err = dir.open(name, unix.S_IFREG)
		dir.close()
	}
	if changed(err) {
		return errBadPath
	} else if err != nil {
		return err
	}
	defer f.close()
	if _, err := op.Write(wire.Encode(wire.KindFile, describe(name, &f.stat))); err == nil {
		// The host knows the size, so a short stream says that this failed.
		_, _ = io.CopyN(op.Stream, f, f.stat.Size)
	}
	return nil
}
