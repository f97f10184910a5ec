//go:build !linux

package broker

import (
	"os"

	"golang.org/x/sys/unix"
)

func allocate(file *os.File, size int64) error { return writeZeros(file, size) }

func blockSize(disk *unix.Statfs_t) int64 { return int64(disk.Bsize) }
