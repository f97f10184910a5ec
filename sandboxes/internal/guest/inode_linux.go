package guest

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

// An inode is an open file or folder. Programs may be changing the tree, and the
// agent may have rights that they lack, so a path is opened one element at a
// time, and never through a link.
//
// os.Root will not do: it asks for O_DIRECTORY, with which gVisor follows a link
// despite O_NOFOLLOW. Here the type is checked once the file is open.
type inode struct {
	fd   int
	stat unix.Stat_t
	// unlocked reports that its permissions were widened, until it is closed.
	unlocked bool
}

const permissions = 0o777

// openTop opens the working or the home folder, which no program can replace, a root that is writable, or a volume.
func openTop(dir string) (*inode, error) {
	if volumeAt(dir) != nil {
		return openPath(dir, existing)
	}
	if !slices.Contains(savedTops(), dir) {
		return nil, errBadPath
	}
	if dir == wire.HomeDir {
		dir = realHome
	}
	return (&inode{fd: unix.AT_FDCWD}).open(dir, unix.S_IFDIR)
}

// open opens an entry of this folder, if it is of the given type. An agent
// without privileges gives itself the owner's permissions that it needs.
func (in *inode) open(name string, kind uint32) (*inode, error) {
	n := &inode{}
	if err := unix.Fstatat(in.fd, name, &n.stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return nil, err
	} else if n.stat.Mode&unix.S_IFMT != kind {
		return nil, errBadPath
	}
	mode, need := n.stat.Mode, needed(kind)
	if mode&need != need && os.Getuid() != 0 {
		// This may follow a link, but can do only what the program could.
		n.unlocked = unix.Fchmodat(in.fd, name, mode&0o7777|need, 0) == nil
	}
	var err error
	if n.fd, err = unix.Openat(in.fd, name, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0); err != nil {
		return nil, err
	}
	if unix.Fstat(n.fd, &n.stat) != nil || n.stat.Mode&unix.S_IFMT != kind {
		unix.Close(n.fd)
		return nil, errBadPath
	}
	n.stat.Mode = mode
	return n, nil
}

// needed returns the owner's permissions that reading a file or folder takes.
func needed(kind uint32) uint32 {
	if kind == unix.S_IFDIR {
		return 0o500
	}
	return 0o400
}

func (in *inode) close() {
	var now unix.Stat_t
	// A program may have set other permissions meanwhile.
	if in.unlocked && unix.Fstat(in.fd, &now) == nil && now.Mode == in.stat.Mode|needed(in.stat.Mode&unix.S_IFMT) {
		_ = unix.Fchmod(in.fd, in.stat.Mode&0o7777) // it was the agent's to change a moment ago
	}
	unix.Close(in.fd)
}

// changed reports whether opening failed because a program removed or replaced the entry.
func changed(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ELOOP) || errors.Is(err, unix.ENXIO) || errors.Is(err, errBadPath)
}

// each calls visit for the entries of this folder that are still there, in order of name.
func (in *inode) each(visit func(name string, stat *unix.Stat_t) error) error {
	var names []string
	for buf := make([]byte, 8<<10); ; {
		n, err := unix.ReadDirent(in.fd, buf)
		if err != nil && !changed(err) {
			return err
		} else if n <= 0 {
			break
		}
		_, _, names = unix.ParseDirent(buf[:n], -1, names)
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		var stat unix.Stat_t
		err := unix.Fstatat(in.fd, name, &stat, unix.AT_SYMLINK_NOFOLLOW)
		if err == nil {
			err = visit(name, &stat)
		}
		if err != nil && !changed(err) {
			return err
		}
	}
	return nil
}

// A stepper goes from a folder to one inside it.
type stepper func(dir *inode, name string) (*inode, error)

func existing(dir *inode, name string) (*inode, error) { return dir.open(name, unix.S_IFDIR) }

// parent opens the folder that holds a path below top, and returns the last element.
func parent(top, path string, step stepper) (*inode, string, error) {
	names := strings.Split(path, "/")
	if slices.ContainsFunc(names, badName) {
		return nil, "", errBadPath
	}
	dir, err := openTop(top)
	for _, name := range names[:len(names)-1] {
		if err != nil {
			break
		}
		above := dir
		dir, err = step(above, name)
		above.close()
	}
	return dir, names[len(names)-1], err
}

func badName(name string) bool {
	return name == "" || name == "." || name == ".." || strings.Contains(name, "/")
}

// mkdir opens a folder, making it first if need be.
func (a *agent) mkdir(dir *inode, name string) (*inode, error) {
	made := unix.Mkdirat(dir.fd, name, 0o755)
	if made != nil && !errors.Is(made, unix.EEXIST) {
		return nil, made
	}
	n, err := dir.open(name, unix.S_IFDIR)
	if err == nil && made == nil {
		if err = a.give(n.fd); err != nil {
			n.close()
		}
	}
	return n, err
}

// createIn makes a new file, which belongs to the programs' user. It never writes
// through a link or into a pipe, and leaves no part of a file that failed.
func (a *agent) createIn(dir *inode, name string, mode uint32, fill func(*os.File) error) error {
	const flags = unix.O_WRONLY | unix.O_CREAT | unix.O_EXCL | unix.O_NOFOLLOW | unix.O_CLOEXEC
	fd, err := unix.Openat(dir.fd, name, flags, 0o600)
	if errors.Is(err, unix.EEXIST) {
		if unix.Unlinkat(dir.fd, name, 0) != nil {
			_ = unix.Unlinkat(dir.fd, name, unix.AT_REMOVEDIR) // opening fails if it is still there
		}
		fd, err = unix.Openat(dir.fd, name, flags, 0o600)
	}
	if err != nil {
		return pathFault(err)
	}
	f := os.NewFile(uintptr(fd), name)
	if err := errors.Join(fill(f), unix.Fchmod(fd, mode&permissions), a.give(fd), f.Close()); err != nil {
		return errors.Join(err, unix.Unlinkat(dir.fd, name, 0))
	}
	return nil
}

// symlink makes a symbolic link, which belongs to the programs' user.
func (a *agent) symlink(dir *inode, name, target string) error {
	err := unix.Symlinkat(target, dir.fd, name)
	if err == nil && a.separate {
		err = unix.Fchownat(dir.fd, name, wire.UserID, wire.GroupID, unix.AT_SYMLINK_NOFOLLOW)
	}
	return err
}

// hardLink gives another name to the file at a path below top.
func hardLink(dir *inode, name, top, target string) error {
	from, first, err := parent(top, target, existing)
	if err != nil {
		return err
	}
	defer from.close()
	return unix.Linkat(from.fd, first, dir.fd, name, 0)
}

func setModified(dir *inode, name string, nanos int64) error {
	modified := unix.NsecToTimespec(nanos)
	return unix.UtimesNanoAt(dir.fd, name, []unix.Timespec{modified, modified}, unix.AT_SYMLINK_NOFOLLOW)
}

// pathFault blames the path for any failure but a full disk.
func pathFault(err error) error {
	if errors.Is(err, unix.ENOSPC) {
		return err
	}
	return errBadPath
}

// give hands a file to the programs' user.
func (a *agent) give(fd int) error {
	if !a.separate {
		return nil
	}
	return unix.Fchown(fd, wire.UserID, wire.GroupID)
}

// fileMode converts the mode of anything but a folder.
func fileMode(stat *unix.Stat_t) fs.FileMode {
	mode := fs.FileMode(stat.Mode & permissions)
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		return mode
	case unix.S_IFLNK:
		return mode | fs.ModeSymlink
	case unix.S_IFIFO:
		return mode | fs.ModeNamedPipe
	case unix.S_IFSOCK:
		return mode | fs.ModeSocket
	}
	return mode | fs.ModeIrregular
}

// Read reads a regular file.
func (in *inode) Read(p []byte) (int, error) {
	n, errno := rawCall(unix.SYS_READ, uintptr(in.fd), p)
	if errno != 0 {
		return 0, errno
	} else if n == 0 && len(p) > 0 {
		return 0, io.EOF
	}
	return n, nil
}
