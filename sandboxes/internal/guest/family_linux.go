package guest

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// A family is a process that the agent started in a session, and all that descend from it. Zero is none.
//
// The agent has no cgroup to divide under gVisor or Docker, and a daemon sheds its parent and its session. So
// the mark is a limit that every descendant inherits and that no kernel enforces: the soft RLIMIT_RSS, set
// just below its ceiling.
type family uint32

// rssCeiling is what marks are counted down from, or zero if there is no room for any.
var rssLimit, rssCeiling = func() (limit unix.Rlimit, ceiling uint64) {
	if unix.Getrlimit(unix.RLIMIT_RSS, &limit) != nil || limit.Max < 1<<32 {
		return limit, 0
	}
	return limit, min(limit.Max, 1<<60)
}()

// mark has the processes that fork starts belong to the family. No other fork may be under way.
func (f family) mark(fork func() error) error {
	if f == 0 || rssCeiling == 0 {
		return fork()
	}
	// Without the mark, a family is still known by its session and its parents.
	_ = unix.Setrlimit(unix.RLIMIT_RSS, &unix.Rlimit{Cur: rssCeiling - uint64(f), Max: rssLimit.Max})
	defer unix.Setrlimit(unix.RLIMIT_RSS, &rssLimit) //nolint:errcheck // it is as it was before
	return fork()
}

// familyOf reads a process's mark. It keeps from the scheduler as a [pollFile] does.
func familyOf(pid int) family {
	var limit unix.Rlimit
	_, _, errno := unix.RawSyscall6(unix.SYS_PRLIMIT64, uintptr(pid), unix.RLIMIT_RSS, 0, uintptr(unsafe.Pointer(&limit)), 0, 0)
	if errno != 0 || limit.Cur >= rssCeiling || rssCeiling-limit.Cur >= 1<<32 {
		return 0
	}
	return family(rssCeiling - limit.Cur)
}
