package guest

import (
	"bytes"
	"slices"
	"strconv"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A scope tells the processes that one command of a session started from those
// of earlier ones. It is housekeeping: a program that hides from it gains only
// what any background process has.
//
// It reads /proc, because the agent has no cgroup to divide under gVisor or Docker. It lists the processes
// before a turn, and at an interrupt kills the new ones that do not descend from an earlier one.
type scope struct {
	// earlier holds the processes that were there before.
	earlier []int
	// kernel is the interpreter that runs the command, or zero. It is not killed.
	kernel int
	// session is that interpreter's.
	session int
}

// kill ends the command's processes, and returns when they are dead.
func (s scope) kill() {
	var last []int
	for round, births := 0, 0; ; round++ {
		members := s.members()
		if len(members) == 0 {
			return
		}
		for _, pid := range members {
			_ = unix.Kill(pid, unix.SIGKILL) // it may just have ended
		}
		if slices.ContainsFunc(members, func(pid int) bool { return !slices.Contains(last, pid) }) {
			births++
			if births == 3 {
				// Something forks as fast as it is killed.
				signalAll(unix.SIGSTOP)
				defer signalAll(unix.SIGCONT)
			}
		}
		last = members
		time.Sleep(time.Millisecond << min(round, 6))
	}
}

func (s scope) members() (members []int) {
	type kin struct{ parent, session int }
	recent := map[int]kin{}
	// An orphan in one of these sessions is the work of an earlier process.
	sessions := map[int]bool{}
	for _, pid := range programs() {
		fields := stat(pid)
		// A first thread that has exited shows as a zombie while the others run on.
		if len(fields) < 18 || string(fields[0]) == "Z" && number(fields[17]) <= 1 {
			continue
		}
		k := kin{parent: int(number(fields[1])), session: int(number(fields[3]))}
		if !slices.Contains(s.earlier, pid) && pid != s.kernel {
			recent[pid] = k
		} else if k.session != s.session {
			sessions[k.session] = true
		}
	}
	for pid, eldest := range recent {
		for range len(recent) {
			above, ok := recent[eldest.parent]
			if !ok {
				break
			}
			eldest = above
		}
		if eldest.parent == s.kernel || !slices.Contains(s.earlier, eldest.parent) && !sessions[eldest.session] {
			members = append(members, pid)
		}
	}
	return members
}

// programs lists the ids of all processes but the agent. Each turn calls it, so
// it keeps from the scheduler as a [pollFile] does.
func programs() (pids []int) {
	path := []byte("/proc\x00")
	// The folder to start from does not matter for an absolute path.
	fd, _, errno := unix.RawSyscall(unix.SYS_OPENAT, 0, uintptr(unsafe.Pointer(&path[0])), unix.O_RDONLY|unix.O_CLOEXEC)
	if errno != 0 {
		return nil
	}
	defer unix.RawSyscall(unix.SYS_CLOSE, fd, 0, 0) //nolint:errcheck // nothing was written
	for buf := make([]byte, 4096); ; {
		n, _ := rawCall(unix.SYS_GETDENTS64, fd, buf) // a partial list is still of use
		if n == 0 {
			return pids
		}
		_, _, names := unix.ParseDirent(buf[:n], -1, nil)
		for _, name := range names {
			if name[0] > '9' {
				continue
			}
			if pid, _ := strconv.Atoi(name); pid > 1 {
				pids = append(pids, pid)
			}
		}
	}
}

func procFile(pid int, name string) string { return "/proc/" + strconv.Itoa(pid) + "/" + name }

// stat returns a process's status fields from the third on, or none if it has ended.
func stat(pid int) [][]byte {
	text := slurp(procFile(pid, "stat"))
	// The name in brackets may hold anything.
	return bytes.Fields(text[bytes.LastIndexByte(text, ')')+1:])
}
