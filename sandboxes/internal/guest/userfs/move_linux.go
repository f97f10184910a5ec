package userfs

import (
	"errors"
	"io"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

func (c *call) remove() error {
	return c.at(0, func(p place) error {
		if err := checkMovable(p); err != nil {
			return err
		}
		return remove(p, c.Recursive)
	})
}

// checkMovable refuses at once what could be emptied, but never taken away.
func checkMovable(p place) error {
	stat, err := p.stat()
	if err != nil {
		return err
	}
	var above unix.Stat_t
	if err := unix.Fstat(p.dir, &above); err != nil {
		return err
	}
	isMount := typeOf(&stat) == unix.S_IFDIR && stat.Dev != above.Dev
	if isMount || p.path == "/" || p.path == wire.WorkDir || strings.HasPrefix(wire.HomeDir+"/", p.path+"/") {
		return unix.EBUSY
	}
	return nil
}

func remove(p place, recursive bool) error {
	stat, err := p.stat()
	if err != nil {
		return err
	}
	if typeOf(&stat) != unix.S_IFDIR {
		return unix.Unlinkat(p.dir, p.name, 0)
	}
	err = unix.Unlinkat(p.dir, p.name, unix.AT_REMOVEDIR)
	if !recursive || !errors.Is(err, unix.ENOTEMPTY) {
		return err
	}
	err = p.each(func(below place) error {
		if err := remove(below, true); !errors.Is(err, unix.ENOENT) {
			return err
		}
		return nil
	})
	if err != nil {
		return err
	}
	return unix.Unlinkat(p.dir, p.name, unix.AT_REMOVEDIR)
}

func (c *call) move() error {
	return c.at(0, func(from place) error {
		if err := checkMovable(from); err != nil {
			return err
		}
		if strings.HasPrefix(string(c.To), from.path+"/") {
			return unix.EINVAL
		}
		to, err := resolve(string(c.To), makeFolders)
		if err != nil {
			return err
		}
		defer to.close()
		err = unix.Renameat(from.dir, from.name, to.dir, to.name)
		if errors.Is(err, unix.EXDEV) {
			err = moveAcross(from, to)
		}
		if err != nil {
			return err
		}
		return c.describe(to)
	})
}

// moveAcross copies to another file system. The new path appears at once, and the old one goes only after that.
func moveAcross(from, to place) error {
	if err := checkRemovable(from); err != nil {
		return err
	}
	partial := to.sibling(partialName(creating))
	err := copyTree(from, partial)
	if err == nil {
		err = unix.Renameat(partial.dir, partial.name, to.dir, to.name)
	}
	if err != nil {
		_ = remove(partial, true) // The first failure is the one to report.
		return err
	}
	return remove(from, true)
}

// checkRemovable tries whether entries can be made and removed beside a place.
func checkRemovable(p place) error {
	probe := p.sibling(partialName(creating))
	if err := unix.Symlinkat(".", probe.dir, probe.name); errors.Is(err, unix.ENOSPC) {
		return nil
	} else if err != nil {
		return err
	}
	return unix.Unlinkat(probe.dir, probe.name, 0)
}

func copyTree(from, to place) error {
	stat, err := from.stat()
	if err != nil {
		return err
	}
	switch typeOf(&stat) {
	case unix.S_IFREG:
		err = copyFile(from, to)
	case unix.S_IFDIR:
		err = copyFolder(from, to, stat.Mode)
	case unix.S_IFLNK:
		var target string
		if target, err = from.readlink(); err == nil {
			err = unix.Symlinkat(target, to.dir, to.name)
		}
	case unix.S_IFIFO:
		err = unix.Mknodat(to.dir, to.name, stat.Mode, 0)
	default:
		err = errNotRegular
	}
	if err != nil {
		return err
	}
	if int(stat.Uid) != unix.Geteuid() {
		_ = unix.Fchownat(to.dir, to.name, int(stat.Uid), int(stat.Gid), unix.AT_SYMLINK_NOFOLLOW) // Only root can give it away.
	}
	return unix.UtimesNanoAt(to.dir, to.name, []unix.Timespec{stat.Atim, stat.Mtim}, unix.AT_SYMLINK_NOFOLLOW)
}

func copyFile(from, to place) error {
	fd, stat, err := from.openContent(unix.O_RDONLY, unix.S_IFREG)
	if err != nil {
		return err
	}
	source := os.NewFile(uintptr(fd), from.name)
	defer source.Close()
	copied, err := create(to)
	if err != nil {
		return err
	}
	defer copied.Close()
	// Plain reads and writes work between any two file systems, in every kernel.
	if _, err := io.Copy(struct{ io.Writer }{copied}, io.LimitReader(source, stat.Size)); err != nil {
		return err
	}
	_ = setAttributes(int(copied.Fd()), attributesOf(from, &stat)) // As with mv, they are lost where there are none.
	return unix.Fchmod(int(copied.Fd()), stat.Mode&modeBits)
}

func copyFolder(from, to place, mode uint32) error {
	if err := unix.Mkdirat(to.dir, to.name, 0o700); err != nil {
		return err
	}
	fd, _, err := to.openContent(unix.O_RDONLY, unix.S_IFDIR)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	err = from.each(func(below place) error { return copyTree(below, place{fd, below.name, to.path + "/" + below.name}) })
	if err != nil {
		return err
	}
	return unix.Fchmod(fd, mode&modeBits)
}
