package userfs

import (
	"errors"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	maxLinks = 40
	// maxDepth bounds the folders that are open at once in a walk.
	maxDepth = 512
)

// A place is a name in an open folder. Nothing need be there.
type place struct {
	dir  int
	name string
	// path has no link in it.
	path string
}

func (p place) close() { unix.Close(p.dir) }

func (p place) stat() (stat unix.Stat_t, err error) {
	err = unix.Fstatat(p.dir, p.name, &stat, unix.AT_SYMLINK_NOFOLLOW)
	return stat, err
}

func (p place) readlink() (string, error) {
	buf := make([]byte, unix.PathMax)
	n, err := unix.Readlinkat(p.dir, p.name, buf)
	return string(buf[:max(n, 0)]), err
}

// sibling shares the place's folder, and is not closed itself.
func (p place) sibling(name string) place {
	return place{p.dir, name, path.Join(path.Dir(p.path), name)}
}

// open opens what is there if it is of a type, and never through a link. It does not ask for O_DIRECTORY, with which
// gVisor follows a link despite O_NOFOLLOW.
func (p place) open(flags int, kind uint32) (int, unix.Stat_t, error) {
	var stat unix.Stat_t
	if p.isProcess() {
		return -1, stat, unix.EACCES
	}
	fd, err := unix.Openat(p.dir, p.name, flags|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, stat, err
	}
	if err = unix.Fstat(fd, &stat); err == nil {
		err = checkType(&stat, kind)
	}
	if err != nil {
		unix.Close(fd)
		return -1, stat, err
	}
	return fd, stat, nil
}

// openContent looks before it opens, since merely opening a device or a pipe has effects.
func (p place) openContent(flags int, kind uint32) (int, unix.Stat_t, error) {
	stat, err := p.stat()
	if err == nil {
		err = checkType(&stat, kind)
	}
	if err != nil {
		return -1, stat, err
	}
	return p.open(flags|unix.O_NONBLOCK|unix.O_NOCTTY, kind)
}

func typeOf(stat *unix.Stat_t) uint32 { return stat.Mode & unix.S_IFMT }

func checkType(stat *unix.Stat_t, kind uint32) error {
	switch {
	case typeOf(stat) == kind:
		return nil
	case kind == unix.S_IFDIR:
		return unix.ENOTDIR
	case typeOf(stat) == unix.S_IFDIR:
		return unix.EISDIR
	}
	return errNotRegular
}

// isProcess reports whether the place is a process's folder in /proc. The kernel lets any thread into its own.
func (p place) isProcess() bool {
	if strings.Trim(p.name, "0123456789") != "" {
		return false
	}
	var system unix.Statfs_t
	return unix.Fstatfs(p.dir, &system) != nil || system.Type == unix.PROC_SUPER_MAGIC
}

// How a path is resolved.
const (
	// followLast follows a link that is the last element.
	followLast = 1 << iota
	// makeFolders makes the missing folders above it.
	makeFolders
)

// A missingFolder is the error for a path with a folder that is not there. It has the rest of the path as it was given.
type missingFolder struct{ path string }

func (missingFolder) Error() string { return unix.ENOENT.Error() }
func (missingFolder) Unwrap() error { return unix.ENOENT }

// A trail holds the open folders from the root down.
type trail struct {
	dirs  []int
	names []string
}

func (t *trail) at(name string) place {
	return place{t.dirs[len(t.dirs)-1], name, path.Join("/", path.Join(t.names...), name)}
}

// back returns to a depth.
func (t *trail) back(depth int) {
	for len(t.names) > max(depth, 0) {
		unix.Close(t.dirs[len(t.names)])
		t.dirs, t.names = t.dirs[:len(t.names)], t.names[:len(t.names)-1]
	}
}

func (t *trail) enter(p place, create bool) error {
	fd, _, err := p.open(unix.O_PATH, unix.S_IFDIR)
	if create && errors.Is(err, unix.ENOENT) {
		if err = unix.Mkdirat(p.dir, p.name, 0o755); err == nil || errors.Is(err, unix.EEXIST) {
			fd, _, err = p.open(unix.O_PATH, unix.S_IFDIR)
		}
	}
	if err == nil {
		t.dirs, t.names = append(t.dirs, fd), append(t.names, p.name)
	}
	return err
}

func elements(name string) []string {
	return slices.DeleteFunc(strings.Split(name, "/"), func(element string) bool { return element == "" || element == "." })
}

// resolve finds an absolute path one element at a time. Close the result.
func resolve(name string, how int) (place, error) {
	root, err := unix.Open("/", unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return place{}, err
	}
	t := &trail{dirs: []int{root}}
	defer func() {
		for _, dir := range t.dirs {
			unix.Close(dir)
		}
	}()
	found := func(p place) (place, error) {
		t.dirs = t.dirs[:len(t.dirs)-1]
		return p, nil
	}
	for rest, links := elements(name), 0; len(rest) > 0; {
		p := t.at(rest[0])
		rest = rest[1:]
		switch {
		case p.name == "..":
			t.back(len(t.names) - 1)
			continue
		case len(p.path) >= unix.PathMax || len(t.names) > maxDepth:
			return place{}, unix.ENAMETOOLONG
		case len(rest) == 0 && how&followLast == 0:
			return found(p)
		case len(rest) > 0:
			err := t.enter(p, how&makeFolders != 0)
			if err == nil {
				continue
			} else if errors.Is(err, unix.ENOENT) {
				return place{}, missingFolder{path.Join(p.path, path.Join(rest...))}
			} else if !errors.Is(err, unix.ENOTDIR) && !errors.Is(err, unix.ELOOP) {
				return place{}, err
			}
		}
		target, err := p.readlink()
		switch {
		case err != nil && len(rest) == 0:
			return found(p)
		case err != nil:
			return place{}, unix.ENOTDIR
		case links == maxLinks:
			return place{}, unix.ELOOP
		case path.IsAbs(target):
			t.back(0)
		}
		links++
		rest = append(elements(target), rest...)
	}
	if len(t.names) == 0 {
		return found(t.at("."))
	}
	last := t.names[len(t.names)-1]
	t.back(len(t.names) - 1)
	return found(t.at(last))
}

// each calls visit for the entries of the folder at a place, in order of name.
func (p place) each(visit func(place) error) error {
	if strings.Count(p.path, "/") > maxDepth {
		return unix.ENAMETOOLONG
	}
	fd, _, err := p.openContent(unix.O_RDONLY, unix.S_IFDIR)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	var names []string
	for buf := make([]byte, 8<<10); ; {
		n, err := unix.ReadDirent(fd, buf)
		if err != nil {
			return err
		} else if n == 0 {
			break
		}
		_, _, names = unix.ParseDirent(buf[:n], -1, names)
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		if err := visit(place{fd, name, path.Join(p.path, name)}); err != nil {
			return err
		}
	}
	return nil
}
