package confine

import (
	"errors"
	"os"
	"runtime"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

// shield protects the agent from programs that share its user. A process that
// cannot be dumped cannot be traced, nor its memory or descriptors opened.
func shield() error {
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil || os.Getuid() == 0 {
		return err
	}
	// The runtime would crash if a fork loop left it no room for a thread.
	ReserveThreads(wire.AgentThreads)
	return ignoreSignals()
}

// shieldFromRoot keeps a slip such as "sudo kill 1" from ending the sandbox, which gVisor would allow. Root that is
// determined to can still stop the agent, and the worker then destroys the sandbox.
func shieldFromRoot() error { return errors.Join(ignoreSignals(), seccomp(noKillingInit())) }

// doNothing is the address of a signal handler, from nothing_linux.s.
var doNothing uint64

// ignoreSignals deals with all but SIGKILL and SIGSTOP, which the kernel never
// delivers to a namespace's first process from within.
//
// It goes behind the runtime's back for two reasons. The runtime would take a
// queued SIGSEGV for a real one; and as it still believes that it handles
// these signals, it restores their defaults in each child.
func ignoreSignals() error {
	type action struct{ handler, flags, restorer, mask uint64 }
	sigaction := func(sig unix.Signal, set, get *action) error {
		_, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(sig),
			uintptr(unsafe.Pointer(set)), uintptr(unsafe.Pointer(get)), 8, 0, 0)
		return asError(errno)
	}
	var runtimes action
	err := sigaction(unix.SIGURG, nil, &runtimes)
	for sig := unix.Signal(1); sig <= 64 && err == nil; sig++ {
		var current action
		err = sigaction(sig, nil, &current)
		switch {
		case err != nil, sig == unix.SIGKILL, sig == unix.SIGSTOP, sig == unix.SIGURG, sig == unix.SIGCHLD:
		case current.handler == runtimes.handler:
			err = sigaction(sig, &action{handler: 1 /* SIG_IGN */}, nil)
		default:
			// The runtime would not restore this one. Exec drops a handler,
			// where it would keep SIG_IGN.
			quiet := runtimes
			quiet.handler = doNothing
			err = sigaction(sig, &quiet, nil)
		}
	}
	return err
}

// ReserveThreads starts threads until there are n. The runtime keeps idle ones.
func ReserveThreads(n int) {
	var held, ended sync.WaitGroup
	release := make(chan struct{})
	for threads() < n {
		held.Add(1)
		ended.Go(func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			held.Done()
			<-release
		})
		held.Wait()
	}
	close(release)
	ended.Wait()
}

func threads() int {
	n, _ := runtime.ThreadCreateProfile(nil)
	return n
}

func dropCapabilities() error {
	if err := allThreads(unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1, 0); err != nil {
		return err
	}
	// Emptying the permitted set empties the ambient one too.
	header, none := &unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &[2]unix.CapUserData{}
	_, _, errno := syscall.AllThreadsSyscall(unix.SYS_CAPSET, uintptr(unsafe.Pointer(header)), uintptr(unsafe.Pointer(none)), 0)
	return asError(errno)
}

// clearInheritable empties the one set through which a program could get what the bounding set lacks.
func clearInheritable() error {
	header, sets := &unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &[2]unix.CapUserData{}
	if err := unix.Capget(header, &sets[0]); err != nil || sets[0].Inheritable|sets[1].Inheritable == 0 {
		return err
	}
	sets[0].Inheritable, sets[1].Inheritable = 0, 0
	_, _, errno := syscall.AllThreadsSyscall(unix.SYS_CAPSET, uintptr(unsafe.Pointer(header)), uintptr(unsafe.Pointer(sets)), 0)
	return asError(errno)
}

func allThreads(call, a, b, c uintptr) error {
	_, _, errno := syscall.AllThreadsSyscall6(call, a, b, c, 0, 0, 0)
	return asError(errno)
}

func asError(errno syscall.Errno) error {
	if errno != 0 {
		return errno
	}
	return nil
}
