package broker

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/sluice-run/sluice/internal/store"
)

// ReserveFile is the file in a data folder that only takes up space.
const ReserveFile = "reserve"

// A reserve holds disk space that nothing else can take, and gives it back when the disk is full.
type reserve struct {
	dir string
	// whole is the size that it has while the disk has room.
	whole, held int64
}

func openReserve(dir string) (*reserve, error) {
	size, _, err := diskSpace(dir)
	r := &reserve{dir: dir, whole: store.Reserve(size)}
	if info, err := os.Stat(r.path()); err == nil {
		r.held = info.Size()
	}
	return r, err
}

func (r *reserve) path() string { return filepath.Join(r.dir, ReserveFile) }

// part is how much is given back at a time, since whatever filled the disk may take that too.
func (r *reserve) part() int64 { return r.whole / 4 }

// shrink gives back all but size bytes.
func (r *reserve) shrink(size int64) error {
	if size >= r.held {
		return nil
	}
	err := os.Truncate(r.path(), size)
	if err != nil { // A file system that copies on write may need room to shorten a file, and none to remove it.
		size, err = 0, os.Remove(r.path())
	}
	if err == nil || errors.Is(err, os.ErrNotExist) {
		r.held, err = size, nil
	}
	return err
}

// grow takes space until the file has size bytes.
func (r *reserve) grow(size int64) error {
	if size <= r.held {
		return nil
	}
	file, err := os.OpenFile(r.path(), os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	if err = allocate(file, size); err != nil {
		return errors.Join(err, file.Truncate(r.held), file.Close())
	}
	r.held = size
	return file.Close()
}

// hasRoom tries whether the disk takes enough for JetStream to open its streams and make a few writes. The free space
// does not tell: root may use more than that, and a quota may allow less.
func hasRoom(dir string) bool {
	const leastRoom = 256 << 10
	path := filepath.Join(dir, ReserveFile+".probe")
	file, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY|os.O_TRUNC, 0o600)
	if err == nil {
		err = errors.Join(allocate(file, leastRoom), file.Close(), os.Remove(path))
	}
	return !errors.Is(err, unix.ENOSPC) && !errors.Is(err, unix.EDQUOT)
}

// writeZeros allocates a file the slow way.
func writeZeros(file *os.File, size int64) error {
	zeros := make([]byte, 1<<20)
	for offset := int64(0); offset < size; offset += int64(len(zeros)) {
		if _, err := file.WriteAt(zeros[:min(int64(len(zeros)), size-offset)], offset); err != nil {
			return err
		}
	}
	return file.Sync()
}

// diskSpace returns the size of a folder's disk, and how much of it can still be written.
func diskSpace(dir string) (size, free int64, err error) {
	var disk unix.Statfs_t
	if err := unix.Statfs(dir, &disk); err != nil {
		return 0, 0, &os.PathError{Op: "statfs", Path: dir, Err: err}
	}
	const leastInodes = 16
	size = int64(disk.Blocks) * blockSize(&disk)
	if disk.Files > 0 && disk.Ffree < leastInodes {
		return size, 0, nil
	}
	return size, int64(disk.Bavail) * blockSize(&disk), nil
}
