package standin

import (
	"errors"
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// ownUsr gives the machine a /usr that belongs to its own root, as a real instance's does. It stays read-only.
func (m *Machine) ownUsr() error {
	users, err := os.Open(fmt.Sprintf("/proc/%d/ns/user", m.init.Process.Pid))
	if err != nil {
		return err
	}
	defer users.Close()
	mounts, err := os.Open(fmt.Sprintf("/proc/%d/ns/mnt", m.init.Process.Pid))
	if err != nil {
		return err
	}
	defer mounts.Close()
	usr, err := unix.OpenTree(unix.AT_FDCWD, "/usr", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return os.NewSyscallError("open_tree", err)
	}
	defer unix.Close(usr)
	attr := &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_IDMAP | unix.MOUNT_ATTR_RDONLY, Userns_fd: uint64(users.Fd())}
	if err := unix.MountSetattr(usr, "", unix.AT_EMPTY_PATH, attr); err != nil {
		return fmt.Errorf("mapping the owners of /usr: %w", err)
	}
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // The thread ends with the goroutine, and so leaves the namespace.
		err := errors.Join(unix.Unshare(unix.CLONE_FS), unix.Setns(int(mounts.Fd()), unix.CLONE_NEWNS))
		if err == nil {
			err = unix.MoveMount(usr, "", unix.AT_FDCWD, "/usr", unix.MOVE_MOUNT_F_EMPTY_PATH)
		}
		done <- err
	}()
	return <-done
}
