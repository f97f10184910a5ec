package guest

import (
	"bytes"
	"maps"
	"slices"
	"strconv"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A scope tells the processes that one command of a session started from all others. It is
// housekeeping: a program that hides from it gains only what any background process has.
type scope struct {
	// family and session are those of the command's first process, or of the resident that runs it.
	family  family
	session int
	// resident is that kernel or shell, or zero. It is not killed, nor is what it started for earlier
	// turns: the processes in earlier, and those that descend from them.
	resident int
	earlier  []int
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

// kin is where a process belongs.
type kin struct {
	parent, session int
	family          family
}

// relatives returns the live processes of the scope's family.
func (s scope) relatives() map[int]kin {
	found := map[int]kin{}
	for _, pid := range programs() {
		mark := familyOf(pid)
		if mark != 0 && mark != s.family {
			continue
		}
		fields := stat(pid)
		// A first thread that has exited shows as a zombie while the others run on.
		if len(fields) < 18 || string(fields[0]) == "Z" && number(fields[17]) <= 1 {
			continue
		}
		found[pid] = kin{parent: int(number(fields[1])), session: int(number(fields[3])), family: mark}
	}
	// One that has changed its limits is known by its session, or by an ancestor.
	related := map[int]kin{}
	for pid, own := range found {
		k, ok := own, true
		for step := 0; ok && step <= len(found); step++ {
			if k.family != 0 || k.session == s.session {
				related[pid] = own
				break
			}
			k, ok = found[k.parent]
		}
	}
	return related
}

func (s scope) members() (members []int) {
	recent := s.relatives()
	if s.resident == 0 {
		return slices.Collect(maps.Keys(recent))
	}
	// An orphan in one of these sessions is the work of an earlier process.
	sessions := map[int]bool{}
	for pid, k := range recent {
		if pid == s.resident || slices.Contains(s.earlier, pid) {
			delete(recent, pid)
			sessions[k.session] = k.session != s.session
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
		if eldest.parent == s.resident || !slices.Contains(s.earlier, eldest.parent) && !sessions[eldest.session] {
			members = append(members, pid)
		}
	}
	return members
}

// programs lists the ids of all processes but the agent. Each turn calls it, so
// it keeps from the scheduler as a [pollFile] does.
func programs() (pids []int) {
	fd, ok := rawOpen("/proc")
	if !ok {
		return nil
	}
	defer rawClose(fd)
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
	fd, ok := rawOpen(procFile(pid, "stat"))
	if !ok {
		return nil
	}
	defer rawClose(fd)
	text := make([]byte, 1024)
	n, _ := rawCall(unix.SYS_READ, fd, text)
	text = text[:n]
	// The name in brackets may hold anything.
	return bytes.Fields(text[bytes.LastIndexByte(text, ')')+1:])
}

// rawOpen opens a file of /proc for [rawCall].
func rawOpen(path string) (fd uintptr, ok bool) {
	name := []byte(path + "\x00")
	// The folder to start from does not matter for an absolute path.
	fd, _, errno := unix.RawSyscall(unix.SYS_OPENAT, 0, uintptr(unsafe.Pointer(&name[0])), unix.O_RDONLY|unix.O_CLOEXEC)
	return fd, errno == 0
}

func rawClose(fd uintptr) {
	_, _, _ = unix.RawSyscall(unix.SYS_CLOSE, fd, 0, 0) // nothing was written
}
