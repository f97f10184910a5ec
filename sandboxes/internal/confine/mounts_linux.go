package confine

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

const inert = unix.MS_NOSUID | unix.MS_NODEV

// mountTemplate builds the template in a fresh mount namespace, and makes it the current folder.
func mountTemplate(root wire.Root) error {
	if err := mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	if err := bind(root.Dir, root.Dir); err != nil {
		return err
	}
	if err := os.Chdir(root.Dir); err != nil {
		return err
	}
	for _, path := range root.Binds {
		if err := bind(path, "."+path); err != nil {
			return err
		}
	}
	if err := readOnly(".", root.Binds...); err != nil {
		return err
	}
	// Root's right to the folders above was all that was needed of it.
	if root.SwitchUser && os.Getuid() != 0 {
		err := errors.Join(
			syscall.Setgroups(nil),
			syscall.Setresgid(wire.GroupID, wire.GroupID, wire.GroupID),
			syscall.Setresuid(wire.UserID, wire.UserID, wire.UserID),
		)
		if err != nil {
			return fmt.Errorf("leaving the root user: %w", err)
		}
	}
	return errors.Join(mountDev(), mountProc(), unix.Sethostname([]byte("sandbox")))
}

func mountDev() error {
	if err := mount("tmpfs", "dev", "tmpfs", unix.MS_NOSUID|unix.MS_NOEXEC, "mode=755,size=64k"); err != nil {
		return err
	}
	var errs []error
	for _, name := range []string{"null", "zero", "full", "random", "urandom", "tty"} {
		errs = append(errs, os.WriteFile("dev/"+name, nil, 0o644), bind("/dev/"+name, "dev/"+name))
	}
	for name, target := range map[string]string{
		"fd": "/proc/self/fd", "ptmx": "pts/ptmx",
		"stdin": "/proc/self/fd/0", "stdout": "/proc/self/fd/1", "stderr": "/proc/self/fd/2",
	} {
		errs = append(errs, os.Symlink(target, "dev/"+name))
	}
	return errors.Join(errors.Join(errs...),
		os.Mkdir("dev/shm", 0o755),
		os.Mkdir("dev/pts", 0o755),
		mountTerminals(),
		mount("", "dev", "", unix.MS_REMOUNT|unix.MS_RDONLY|unix.MS_NOSUID|unix.MS_NOEXEC, ""),
	)
}

func mountTerminals() error {
	const flags, options = unix.MS_NOSUID | unix.MS_NOEXEC, "newinstance,ptmxmode=0666"
	if err := mount("devpts", "dev/pts", "devpts", flags, options+",max=64"); !errors.Is(err, unix.EINVAL) {
		return err
	}
	return mount("devpts", "dev/pts", "devpts", flags, options) // gVisor has no limit to set
}

func mountProc() error {
	if err := mount("proc", "proc", "proc", inert|unix.MS_NOEXEC, ""); err != nil {
		return err
	}
	// These describe the host, and anyone may read them.
	for _, name := range []string{"cmdline", "keys", "key-users", "kallsyms", "modules", "sched_debug", "timer_list"} {
		if err := bind("dev/null", "proc/"+name); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return errors.Join(bind("proc/sys", "proc/sys"), readOnly("proc/sys"))
}

func bind(source, target string) error {
	return mount(source, target, "", unix.MS_BIND|unix.MS_REC, "")
}

func mount(source, target, kind string, flags uintptr, options string) error {
	if err := unix.Mount(source, target, kind, flags, options); err != nil {
		return &fs.PathError{Op: "mount", Path: target, Err: err}
	}
	return nil
}

// readOnly changes a mount and those below it, which an older kernel has to be told of.
func readOnly(path string, below ...string) error {
	attr := &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY | unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV}
	err := unix.MountSetattr(unix.AT_FDCWD, path, unix.AT_RECURSIVE, attr)
	if !errors.Is(err, unix.ENOSYS) {
		return os.NewSyscallError("mount_setattr", err)
	}
	for _, inner := range append([]string{""}, below...) {
		if err := mount("", path+inner, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY|inert, ""); err != nil {
			return err
		}
	}
	return nil
}
