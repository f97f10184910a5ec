package userfs

import (
	"errors"
	"os"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

// slots bounds the threads that are in file system calls, since the agent may be unable to start more.
var slots = make(chan struct{}, 3)

// withRights runs do with the rights of the programs' user, or of root. It must not wait for the host.
func withRights(root bool, do func() error) error {
	slots <- struct{}{}
	defer func() { <-slots }()
	if os.Getuid() != 0 {
		return do()
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if root {
		return asRoot(do)
	}
	return asUser(do)
}

// asUser changes this thread's effective ids. The real and saved ones stay root's, so no program can signal or trace it.
func asUser(do func() error) error {
	const unchanged = ^uintptr(0)
	var deathSignal int32 // A change of user clears it.
	_, _, _ = unix.RawSyscall(unix.SYS_PRCTL, unix.PR_GET_PDEATHSIG, uintptr(unsafe.Pointer(&deathSignal)), 0)
	defer func() {
		must(errors.Join(onThread(unix.SYS_SETRESUID, unchanged, 0, unchanged), onThread(unix.SYS_SETRESGID, unchanged, 0, unchanged)))
		if deathSignal != 0 {
			must(onThread(unix.SYS_PRCTL, unix.PR_SET_PDEATHSIG, uintptr(deathSignal), 0))
		}
	}()
	// Root has no need of its other groups, so they stay dropped.
	if err := onThread(unix.SYS_SETGROUPS, 0, 0, 0); err != nil {
		return err
	}
	if err := onThread(unix.SYS_SETRESGID, unchanged, wire.GroupID, unchanged); err != nil {
		return err
	}
	if err := onThread(unix.SYS_SETRESUID, unchanged, wire.UserID, unchanged); err != nil {
		return err
	}
	return do()
}

// asRoot leaves this thread only the capabilities that concern files. The agent has others that a program's root lacks.
func asRoot(do func() error) error {
	const overFiles = 1<<unix.CAP_CHOWN | 1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_FOWNER | 1<<unix.CAP_FSETID
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var all [2]unix.CapUserData
	if err := unix.Capget(&header, &all[0]); err != nil {
		return err
	}
	few := all
	few[0].Effective &= overFiles
	few[1].Effective = 0
	if err := unix.Capset(&header, &few[0]); err != nil {
		return err
	}
	defer func() { must(unix.Capset(&header, &all[0])) }()
	return do()
}

// onThread makes a call that package syscall would make on every thread.
func onThread(call, a, b, c uintptr) error {
	if _, _, errno := unix.RawSyscall(call, a, b, c); errno != 0 {
		return errno
	}
	return nil
}

// must ends the agent, which cannot go on with a thread that has the wrong rights.
func must(err error) {
	if err != nil {
		panic(err)
	}
}
