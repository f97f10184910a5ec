package microvm

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// rootDir is where the template is mounted in the initial RAM disk.
const rootDir = "/root"

const inert = unix.MS_NOSUID | unix.MS_NODEV

func mount(source, target, kind string, flags uintptr, options string) error {
	if err := os.MkdirAll(target, 0o755); err != nil {
		return err
	}
	if err := unix.Mount(source, target, kind, flags, options); err != nil {
		return &fs.PathError{Op: "mount", Path: target, Err: err}
	}
	return nil
}

func mountKernel() error {
	return errors.Join(
		mount("dev", "/dev", "devtmpfs", unix.MS_NOSUID|unix.MS_NOEXEC, ""),
		mount("proc", "/proc", "proc", inert|unix.MS_NOEXEC, ""),
		mount("sys", "/sys", "sysfs", inert|unix.MS_NOEXEC|unix.MS_RDONLY, ""),
		mount("devpts", "/dev/pts", "devpts", unix.MS_NOSUID|unix.MS_NOEXEC, "ptmxmode=0666,max=64"),
		os.Symlink("/proc/self/fd", "/dev/fd"),
		os.Symlink("fd/0", "/dev/stdin"),
		os.Symlink("fd/1", "/dev/stdout"),
		os.Symlink("fd/2", "/dev/stderr"),
		os.Mkdir("/dev/shm", 0o755),
	)
}

// mountRoot mounts the read-only disk and returns the other one.
func mountRoot() (scratch string, err error) {
	for start := time.Now(); time.Since(start) < 30*time.Second; time.Sleep(time.Millisecond) {
		disks := map[string]string{}
		names, _ := filepath.Glob("/dev/vd?")
		for _, name := range names {
			readOnly, _ := os.ReadFile(filepath.Join("/sys/block", filepath.Base(name), "ro"))
			disks[string(readOnly)] = name
		}
		if root, scratch := disks["1\n"], disks["0\n"]; root != "" && scratch != "" {
			return scratch, mount(root, rootDir, "ext4", inert|unix.MS_RDONLY, "")
		}
	}
	return "", errors.New("found no disks: the kernel needs virtio_mmio, virtio_blk and ACPI")
}

// mountScratch leaves the disk where the agent expects it.
func mountScratch(disk string) error {
	// The disk is thrown away, so nothing need wait for it.
	return mount(disk, rootDir+"/tmp", "ext4", inert|unix.MS_NOATIME, "noinit_itable,nobarrier")
}

// enterRoot moves the root disk over the initial RAM disk, which cannot be unmounted.
func enterRoot() error {
	for _, dir := range []string{"/dev", "/proc", "/sys"} {
		if err := mount(dir, rootDir+dir, "", unix.MS_MOVE, ""); err != nil {
			return err
		}
	}
	if err := errors.Join(os.Chdir(rootDir), mount(".", "/", "", unix.MS_MOVE, ""), unix.Chroot("."), os.Chdir("/")); err != nil {
		return fmt.Errorf("entering the root: %w", err)
	}
	return nil
}
