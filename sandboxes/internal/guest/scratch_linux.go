package guest

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// A scratchFolder is a folder of the agent's under /tmp. A running program may be able to change or replace it, and a
// link could lead the agent to its own stream or memory in /proc. So it is used by its descriptor, and no link is followed.
type scratchFolder struct {
	path string
	dir  *inode
}

func newScratchFolder() (scratchFolder, error) {
	path, err := os.MkdirTemp("/tmp", ".sluice-")
	if err != nil {
		return scratchFolder{}, err
	}
	f := scratchFolder{path: path}
	if f.dir, err = existing(&inode{fd: unix.AT_FDCWD}, path); err == nil {
		err = unix.Fchmod(f.dir.fd, 0o755)
	}
	if err != nil {
		f.remove()
		return scratchFolder{}, err
	}
	return f, nil
}

// write makes a new file that programs can read.
func (f scratchFolder) write(name string, content []byte) error {
	fd, err := unix.Openat(f.dir.fd, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0o644)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), name)
	_, err = file.Write(content)
	return errors.Join(err, file.Close())
}

// remove does nothing for the zero value.
func (f scratchFolder) remove() {
	if f.dir != nil {
		f.dir.close()
	}
	if f.path != "" {
		_ = os.RemoveAll(f.path) // What is left is in the sandbox's own /tmp.
	}
}

// openSpecial opens a pipe or a device, unless a program has put a link or anything of another type in its place.
// Root can do that even in /dev.
func openSpecial(dir int, name string, flags int, kind uint32) (int, error) {
	fd, err := unix.Openat(dir, name, flags|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) != nil || stat.Mode&unix.S_IFMT != kind {
		unix.Close(fd)
		return -1, errBadPath
	}
	return fd, nil
}
