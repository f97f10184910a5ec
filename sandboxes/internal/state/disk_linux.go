package state

import (
	"cmp"
	"io/fs"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sluice-run/sluice/sandboxes"
)

// DiskMB returns the size of the disk that holds what [Open] makes below parent, or zero if that is in memory.
func DiskMB(parent string) int {
	dir := cmp.Or(parent, defaultParent())
	if inMemory(dir) {
		return 0
	}
	mount := nearest(dir)
	return int(mount.Blocks * uint64(mount.Bsize) >> 20)
}

func inMemory(dir string) bool { return nearest(dir).Type == unix.TMPFS_MAGIC }

// nearest describes the file system of a folder, or of the nearest one above it that exists.
func nearest(dir string) (mount unix.Statfs_t) {
	for unix.Statfs(dir, &mount) != nil && dir != filepath.Dir(dir) {
		dir = filepath.Dir(dir)
	}
	return mount
}

// DiskUse measures a file, or those in a folder, by the blocks that they really take.
func DiskUse(path string) (use sandboxes.DiskUse, ok bool) {
	var mount unix.Statfs_t
	if unix.Statfs(path, &mount) != nil {
		return use, false
	}
	block := int64(mount.Bsize) //nolint:unconvert // narrower on 32-bit systems
	use.Free, use.Total = int64(mount.Bavail)*block, int64(mount.Blocks)*block
	_ = filepath.Walk(path, func(_ string, info fs.FileInfo, err error) error { // What has gone takes no room.
		if err == nil {
			stat := info.Sys().(*syscall.Stat_t)
			use.Device = uint64(stat.Dev) //nolint:unconvert // narrower on some systems
			use.Used += stat.Blocks * 512
		}
		return nil
	})
	return use, true
}
