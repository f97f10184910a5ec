package guest

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/bmatcuk/doublestar/v4"
	"golang.org/x/sys/unix"

	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

var (
	errBadPath      = errors.New("something is in the path's way")
	errTooManyFiles = errors.New("too many files")
)

func (a *agent) write(op *operation, request wire.Write) error {
	a.mu.Lock()
	// Python reads neither of these unless a variable says so, and every session is given them.
	name := string(request.Path)
	inHome := request.Dir == wire.HomeDir && name != ".sluice/ca.pem" && name != ".gitconfig"
	if inHome || name == "package.json" && a.waiting != nil && a.waiting.command[0] == "node" {
		// An interpreter looks for the user's packages as it starts, and Node for the project's.
		a.discardLocked()
	}
	a.mu.Unlock()
	return a.create(request, func(w io.Writer) error {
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

// create makes or replaces a file, and makes the folders above it.
func (a *agent) create(request wire.Write, fill func(io.Writer) error) error {
	dir, name, err := parent(request.Dir, string(request.Path), a.mkdir)
	if err != nil {
		return pathFault(err)
	}
	defer dir.close()
	write := func(f *os.File) error { return fill(f) }
	var old unix.Stat_t
	if unix.Fstatat(dir.fd, name, &old, unix.AT_SYMLINK_NOFOLLOW) != nil || old.Mode&unix.S_IFMT != unix.S_IFREG {
		return a.createIn(dir, name, request.Mode, write)
	}
	if request.KeepMode {
		request.Mode = old.Mode
	}
	// The old file goes only once the new one is whole, since the disk may fill.
	partial := "." + strconv.FormatInt(time.Now().UnixNano(), 36) + "~"
	if err := a.createIn(dir, partial, request.Mode, write); err != nil {
		return err
	}
	if err := unix.Renameat(dir.fd, partial, dir.fd, name); err != nil {
		return errors.Join(pathFault(err), unix.Unlinkat(dir.fd, partial, 0))
	}
	return nil
}

func (a *agent) list(op *operation, request wire.List) error {
	top, err := openTop(wire.WorkDir)
	if err != nil {
		return err
	}
	var files []wire.File
	leadsToMatch := func(dir string) bool {
		return slices.ContainsFunc(request.Globs, func(glob string) bool { return canMatchBelow(glob, dir) })
	}
	err = walk(top, "", leadsToMatch, func(name string, stat *unix.Stat_t) error {
		if !slices.ContainsFunc(request.Globs, func(glob string) bool { return doublestar.MatchUnvalidated(glob, name) }) {
			return nil
		}
		if len(files) == wire.MaxFiles {
			return errTooManyFiles
		}
		files = append(files, describe(name, stat))
		return nil
	})
	if err != nil && !errors.Is(err, errTooManyFiles) {
		return err
	}
	slices.SortFunc(files, func(a, b wire.File) int { return bytes.Compare(a.Path, b.Path) })
	var records []byte
	for _, file := range files {
		records = append(records, wire.Encode(wire.KindFile, file)...)
	}
	_, failed := op.Write(records)
	return cmp.Or(failed, err)
}

// canMatchBelow goes by a glob's literal start, so that reading one file does not walk a whole project.
func canMatchBelow(glob, dir string) bool {
	special := strings.IndexAny(glob, `*?[{\`)
	if special < 0 {
		return strings.HasPrefix(glob, dir+"/")
	}
	return strings.HasPrefix(glob[:special], dir+"/") || strings.HasPrefix(dir+"/", glob[:special])
}

func describe(name string, stat *unix.Stat_t) wire.File {
	return wire.File{Path: []byte(name), Mode: uint32(fileMode(stat)), Size: stat.Size}
}

// walk visits all but the folders below dir, in those that enter accepts, and closes it.
func walk(dir *inode, prefix string, enter func(dir string) bool, visit func(string, *unix.Stat_t) error) error {
	defer dir.close()
	return dir.each(func(name string, stat *unix.Stat_t) error {
		full := path.Join(prefix, name)
		if len(full) >= unix.PathMax {
			return nil // no program could open it by that name either
		} else if stat.Mode&unix.S_IFMT != unix.S_IFDIR {
			return visit(full, stat)
		} else if !enter(full) {
			return nil
		}
		below, err := existing(dir, name)
		if err != nil {
			return err
		}
		return walk(below, full, enter, visit)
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
