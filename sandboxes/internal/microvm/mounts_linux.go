package microvm

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

// Where the two disks are mounted in the initial RAM disk.
const (
	rootDir    = "/root"
	scratchDir = "/scratch"
)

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

// mountScratch gives all the writable places one disk, and so one limit.
func mountScratch(disk string) error {
	// The disk is thrown away, so nothing need wait for it.
	if err := mount(disk, scratchDir, "ext4", inert|unix.MS_NOATIME, "noinit_itable,nobarrier"); err != nil {
		return err
	}
	for place, shared := range map[string]bool{
		rootDir + wire.WorkDir: false, rootDir + wire.HomeDir: false, rootDir + "/tmp": true, "/dev/shm": true,
	} {
		dir := filepath.Join(scratchDir, filepath.Base(place))
		var err error
		if shared {
			err = os.Mkdir(dir, 0o777|fs.ModeSticky)
		} else {
			err = errors.Join(os.Mkdir(dir, 0o755), os.Chown(dir, wire.UserID, wire.GroupID))
		}
		if err = errors.Join(err, mount(dir, place, "", unix.MS_BIND, "")); err != nil {
			return err
		}
	}
	return nil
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
