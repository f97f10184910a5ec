package guest

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

var errNotFound = errors.New("command not found")

// A process is a command's first process, with all its descendants. There is
// one at a time.
type process struct {
	stdin, stdout, stderr io.ReadWriteCloser

	// done is closed when all of them are dead, and guards the fields below it.
	done     chan struct{}
	code     int
	cpuNanos int64
	maxRSS   int64
}

// spawn starts a command. Extra descriptors become its number 3 and up, and
// are closed.
func (a *agent) spawn(args, env []string, extra ...int) (*process, error) {
	p := &process{done: make(chan struct{})}
	fds := append([]int{-1, -1, -1}, extra...)
	defer func() { closeAll(fds...) }()

	var errs [3]error
	p.stdin, fds[0], errs[0] = a.pipe(toProgram)
	p.stdout, fds[1], errs[1] = a.pipe(fromProgram)
	p.stderr, fds[2], errs[2] = a.pipe(fromProgram)
	pid, err := 0, errors.Join(errs[:]...)
	if err == nil {
		pid, err = a.forkExec(args, env, fds)
	}
	if err != nil {
		p.close()
		return nil, err
	}
	// Under memory pressure the kernel should take the program, not the agent.
	// Not every kernel has the file, and the host copes with losing the agent.
	_ = os.WriteFile("/proc/"+strconv.Itoa(pid)+"/oom_score_adj", []byte("1000"), 0)
	go p.reap(pid)
	return p, nil
}

func (a *agent) forkExec(args, env []string, fds []int) (int, error) {
	path, err := lookPath(args[0], env)
	if err != nil {
		return 0, err
	}
	attr := &syscall.ProcAttr{Dir: wire.WorkDir, Env: env, Sys: &syscall.SysProcAttr{Setsid: true}}
	for _, fd := range fds {
		attr.Files = append(attr.Files, uintptr(fd))
	}
	if a.separate {
		attr.Sys.Credential = &syscall.Credential{Uid: wire.UserID, Gid: wire.GroupID}
	}
	// The flag belongs to a thread, so the same thread has to fork.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return 0, err
	}
	return syscall.ForkExec(path, args, attr)
}

// reap collects orphans until the first process ends, and then ends the rest.
func (p *process) reap(first int) {
	defer close(p.done)
	for ended := false; ; {
		if ended {
			killAll()
		}
		var status unix.WaitStatus
		var usage unix.Rusage
		pid, err := unix.Wait4(-1, &status, unix.WALL, &usage)
		if errors.Is(err, unix.EINTR) {
			continue
		} else if err != nil {
			return // no child is left
		}
		p.cpuNanos += usage.Utime.Nano() + usage.Stime.Nano()
		p.maxRSS = max(p.maxRSS, int64(usage.Maxrss)<<10) //nolint:unconvert // narrower on 32-bit systems
		if pid == first && !ended && !status.Stopped() {
			ended, p.code = true, status.ExitStatus()
			if status.Signaled() {
				p.code = 128 + int(status.Signal())
			}
		}
	}
}

func (p *process) close() {
	for _, pipe := range []io.Closer{p.stdin, p.stdout, p.stderr} {
		if pipe != nil {
			pipe.Close()
		}
	}
}

func killAll() { signalAll(unix.SIGKILL) }

// signalAll reaches every process but the agent. It fails only if there is none.
func signalAll(sig unix.Signal) { _ = unix.Kill(-1, sig) }

// The end of a pipe that the program gets.
const (
	toProgram   = 0
	fromProgram = 1
)

// pipe returns the agent's end, which does not block a thread, and the program's.
func (a *agent) pipe(theirs int) (io.ReadWriteCloser, int, error) {
	var fds [2]int
	if err := unix.Pipe2(fds[:], unix.O_CLOEXEC); err != nil {
		return nil, -1, err
	}
	// Opening /dev/stdout checks who owns the pipe.
	if a.separate {
		if err := unix.Fchown(fds[theirs], wire.UserID, wire.GroupID); err != nil {
			closeAll(fds[:]...)
			return nil, -1, err
		}
	}
	ours, err := Pollable(fds[1-theirs])
	if err != nil {
		closeAll(fds[theirs])
		return nil, -1, err
	}
	return ours, fds[theirs], nil
}

func closeAll(fds ...int) {
	for _, fd := range fds {
		if fd >= 0 {
			unix.Close(fd)
		}
	}
}

// lookPath searches the program's PATH, which is not the agent's.
func lookPath(name string, env []string) (string, error) {
	if strings.Contains(name, "/") {
		return name, nil
	}
	for _, dir := range filepath.SplitList(wire.Getenv(env, "PATH")) {
		if !filepath.IsAbs(dir) {
			dir = filepath.Join(wire.WorkDir, dir)
		}
		path := filepath.Join(dir, name)
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
			return path, nil
		}
	}
	return "", errNotFound
}
