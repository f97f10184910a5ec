package confine

import (
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Offsets in the kernel's seccomp_data. An argument's is that of its low half.
const (
	offsetNumber       = 0
	offsetArchitecture = 4
	offsetArgs         = 16
)

const newNamespace = unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWNET | unix.CLONE_NEWPID |
	unix.CLONE_NEWIPC | unix.CLONE_NEWUTS | unix.CLONE_NEWCGROUP

type code = []unix.SockFilter

func seccomp(program code) error {
	header := unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]}
	thread, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER,
		unix.SECCOMP_FILTER_FLAG_TSYNC, uintptr(unsafe.Pointer(&header)))
	if errno == 0 && thread != 0 {
		errno = unix.ESRCH // that thread could not take the filter
	}
	return asError(errno)
}

var allow = verdict(unix.SECCOMP_RET_ALLOW)

func refuse(errno unix.Errno) code { return verdict(unix.SECCOMP_RET_ERRNO | uint32(errno)) }

// unlessNamespace refuses a call whose first argument asks for a new namespace.
func unlessNamespace() code {
	return slices.Concat(argument(0), jump(unix.BPF_JSET, newNamespace, 0, 1), refuse(unix.EPERM), allow)
}

// noTyping refuses the ioctls that put input into a terminal, for whoever reads it next.
func noTyping() code {
	return ifOneOf(slices.Concat(argument(1), ifOneOf(refuse(unix.EPERM), unix.TIOCSTI, unix.TIOCLINUX), allow), unix.SYS_IOCTL)
}

// onlyNoTyping is for a container, whose engine has filtered the rest.
func onlyNoTyping() code { return slices.Concat(load(offsetNumber), noTyping(), allow) }

// noNamespaces is for a kernel that is the sandbox's own. gVisor exempts from
// RLIMIT_NPROC whoever has made a user namespace.
func noNamespaces() code {
	return slices.Concat(
		load(offsetNumber),
		ifOneOf(unlessNamespace(), unix.SYS_CLONE, unix.SYS_UNSHARE),
		ifOneOf(refuse(unix.ENOSYS), unix.SYS_CLONE3),
		noTyping(),
		allow,
	)
}

// noKillingInit refuses the two signals that the first process cannot ignore.
func noKillingInit() code {
	signals := slices.Concat(argument(1), ifOneOf(refuse(unix.EPERM), uint32(unix.SIGKILL), uint32(unix.SIGSTOP)), allow)
	return slices.Concat(load(offsetNumber), ifOneOf(slices.Concat(argument(0), ifOneOf(signals, 1), allow), unix.SYS_KILL), allow)
}

// allowList is for the host's kernel. Anything else fails with ENOSYS, so that
// libraries fall back as on an older kernel: from clone3, whose flags a filter
// cannot read, to clone, and from io_uring to epoll.
func allowList() code {
	// No vsock, which ignores network namespaces, nor any rarely audited family.
	sockets := slices.Concat(argument(0),
		ifOneOf(allow, unix.AF_UNIX, unix.AF_INET, unix.AF_INET6),
		ifOneOf(slices.Concat(argument(2), ifOneOf(allow, unix.NETLINK_ROUTE), refuse(unix.EPROTONOSUPPORT)), unix.AF_NETLINK),
		refuse(unix.EAFNOSUPPORT))
	// Limits may be read anywhere, but set only on oneself: never on the agent.
	isNull := func(n uint32, then code) code {
		return slices.Concat(argument(n), ifOneOf(slices.Concat(load(offsetArgs+8*n+4), ifOneOf(then, 0)), 0))
	}
	limits := slices.Concat(argument(0), ifOneOf(allow, 0), isNull(2, allow), refuse(unix.EPERM))

	return slices.Concat(
		load(offsetArchitecture), jump(unix.BPF_JEQ, architecture, 1, 0), verdict(unix.SECCOMP_RET_KILL_PROCESS),
		load(offsetNumber),
		ifOneOf(unlessNamespace(), unix.SYS_CLONE),
		ifOneOf(sockets, unix.SYS_SOCKET, unix.SYS_SOCKETPAIR),
		ifOneOf(limits, unix.SYS_PRLIMIT64),
		noTyping(),
		ifOneOf(allow, allowedHere...),
		ifOneOf(allow, allowed...),
		refuse(unix.ENOSYS),
	)
}

// ifOneOf runs then if the loaded word is one of the values.
func ifOneOf(then code, values ...uint32) (out code) {
	for chunk := range slices.Chunk(values, 128) { // a jump's distance is one byte
		for i, value := range chunk[:len(chunk)-1] {
			out = append(out, jump(unix.BPF_JEQ, value, len(chunk)-1-i, 0)...)
		}
		out = slices.Concat(out, jump(unix.BPF_JEQ, chunk[len(chunk)-1], 0, len(then)), then)
	}
	return out
}

func argument(n uint32) code { return load(offsetArgs + 8*n) }

func load(offset uint32) code {
	return code{{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}}
}

func jump(test uint16, value uint32, ifTrue, ifFalse int) code {
	return code{{Code: unix.BPF_JMP | test | unix.BPF_K, K: value, Jt: uint8(ifTrue), Jf: uint8(ifFalse)}}
}

func verdict(action uint32) code { return code{{Code: unix.BPF_RET | unix.BPF_K, K: action}} }
