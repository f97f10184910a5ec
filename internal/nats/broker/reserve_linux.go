package broker

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

func allocate(file *os.File, size int64) error {
	err := unix.Fallocate(int(file.Fd()), 0, 0, size)
	if errors.Is(err, errors.ErrUnsupported) {
		return writeZeros(file, size)
	}
	return err
}

// blockSize is the unit of the counts of blocks. Bsize is only the best size for a write, and can be far larger.
func blockSize(disk *unix.Statfs_t) int64 { return disk.Frsize }
