package confine

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

// Namespaces starts the agent where it can enter a [wire.Root]. The namespace
// has one user, which outside it is uid, and must not be root.
func Namespaces(uid, gid int) *syscall.SysProcAttr {
	return &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET |
			unix.CLONE_NEWIPC | unix.CLONE_NEWUTS | unix.CLONE_NEWCGROUP,
		UidMappings:                []syscall.SysProcIDMap{{ContainerID: wire.UserID, HostID: uid, Size: 1}},
		GidMappings:                []syscall.SysProcIDMap{{ContainerID: wire.GroupID, HostID: gid, Size: 1}},
		GidMappingsEnableSetgroups: os.Geteuid() == 0,
		// These hold within the new namespaces only, until the set-up is done.
		AmbientCaps: []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN, unix.CAP_SETUID, unix.CAP_SETGID},
	}
}

// NamespacesAsRoot is [Namespaces] for the root of a provider's gVisor, which has
// no ambient capabilities, and lets a program kill a first process of its own user.
// The agent stays root there, and programs do not.
func NamespacesAsRoot(uid, gid int) *syscall.SysProcAttr {
	attr, root := Namespaces(uid, gid), syscall.SysProcIDMap{Size: 1}
	// Namespaces that are made together with the user's would not belong to it.
	const first = unix.CLONE_NEWUSER | unix.CLONE_NEWPID
	attr.Cloneflags, attr.Unshareflags = first, attr.Cloneflags&^(first|unix.CLONE_NEWCGROUP)
	attr.UidMappings, attr.GidMappings, attr.AmbientCaps = append(attr.UidMappings, root), append(attr.GidMappings, root), nil
	return attr
}

// NamespacesWithRoot is for an instance's root, and a sandbox that has root too. Its users are the instance's own, since
// the files of the image belong to those. What root may do is bounded by its capabilities and by seccomp.
func NamespacesWithRoot() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS,
	}
}
