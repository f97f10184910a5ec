package guest

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

var errNotFound = errors.New("command not found")

// A process is a command's first process.
type process struct {
	pid, session int
	family       family
	// It has either three pipes or a terminal.
	stdin, stdout, stderr *pollFile
	terminal              *terminal

	// done is closed when it has ended, and guards code.
	done chan struct{}
	code int
}

// spawn starts a command in a folder. Extra descriptors become its number 3 and up, and
// are closed.
func (a *agent) spawn(dir string, args, env []string, extra ...int) (*process, error) {
	p := &process{}
	fds := append([]int{-1, -1, -1}, extra...)
	defer func() { closeAll(fds...) }()

	var errs [3]error
	p.stdin, fds[0], errs[0] = a.pipe(toProgram)
	p.stdout, fds[1], errs[1] = a.pipe(fromProgram)
	p.stderr, fds[2], errs[2] = a.pipe(fromProgram)
	if err := errors.Join(errs[:]...); err != nil {
		p.close()
		return nil, err
	}
	if err := a.start(p, command{dir: dir, args: args, env: env, fds: fds}); err != nil {
		return nil, err
	}
	return p, nil
}

// start makes p a running process, or closes it. In a session it founds a family.
func (a *agent) start(p *process, c command) error {
	p.done = make(chan struct{})
	if a.lasting.Load() {
		p.family = a.children.found()
	}
	err := a.children.adopt(p, func() (err error) {
		p.pid, p.session, err = a.forkExec(c)
		return err
	})
	if err != nil {
		a.children.closeAccount(p.family)
		p.close()
		return err
	}
	// Under memory pressure the kernel should take the program, not the agent.
	// Not every kernel has the file, and the host copes with losing the agent.
	_ = os.WriteFile("/proc/"+strconv.Itoa(p.pid)+"/oom_score_adj", []byte("1000"), 0)
	return nil
}

func (a *agent) forkExec(c command) (pid, session int, err error) {
	if c.path, err = lookPath(c.args[0], c.dir, c.env); err != nil {
		return 0, 0, err
	}
	if c.onTerminal && ttyIsLink() && unix.Dup3(c.fds[0], ttyDescriptor, 0) == nil {
		defer closeAll(ttyDescriptor)
	}
	if a.setup.Throttle && onGVisor() && !c.onTerminal {
		return spawnThroughHelper(c)
	}
	pid, err = c.start(syscall.SysProcAttr{Setsid: true, Setctty: c.onTerminal, Credential: programUser()})
	return pid, pid, err
}

// A command is what a new process is given.
type command struct {
	path, dir string
	args, env []string
	fds       []int
	// onTerminal makes its standard input its controlling terminal.
	onTerminal bool
}

func (c command) start(sys syscall.SysProcAttr) (pid int, err error) {
	attr := &syscall.ProcAttr{Dir: c.dir, Env: c.env, Sys: &sys}
	for _, fd := range c.fds {
		attr.Files = append(attr.Files, uintptr(fd))
	}
	asParent(func() {
		// The flag belongs to a thread, so the same thread has to fork.
		if err = unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err == nil {
			pid, err = syscall.ForkExec(c.path, c.args, attr)
		}
	})
	return pid, err
}

// programUser returns the user that programs run as, or nil if that is the agent's.
func programUser() *syscall.Credential {
	if os.Getuid() != 0 {
		return nil
	}
	return &syscall.Credential{Uid: wire.UserID, Gid: wire.GroupID}
}

func (p *process) ended() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// signal does nothing once the process has ended, and its id may be another's.
func (p *process) signal(sig unix.Signal) {
	if !p.ended() {
		_ = unix.Kill(p.pid, sig)
	}
}

// signalGroup is signal for the process group that it was started in.
func (p *process) signalGroup(sig unix.Signal) {
	if p.ended() {
		return
	}
	// A program may have moved itself to another group.
	if group, err := unix.Getpgid(p.pid); err == nil && group != p.pid {
		p.signal(sig)
	}
	_ = unix.Kill(-p.pid, sig) // it may just have ended
}

func (p *process) input() io.WriteCloser {
	if p.terminal != nil {
		return p.terminal
	}
	return p.stdin
}

func (p *process) close() {
	closePipes(p.stdin, p.stdout, p.stderr)
	if p.terminal != nil {
		p.terminal.hangUp()
	}
}

func closePipes(pipes ...*pollFile) {
	for _, pipe := range pipes {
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
func (a *agent) pipe(theirs int) (*pollFile, int, error) {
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
	ours, err := newPollFile(fds[1-theirs])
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
func lookPath(name, workDir string, env []string) (string, error) {
	if strings.Contains(name, "/") {
		return name, nil
	}
	for _, dir := range filepath.SplitList(wire.Getenv(env, "PATH")) {
		if !filepath.IsAbs(dir) {
			dir = filepath.Join(workDir, dir)
		}
		path := filepath.Join(dir, name)
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
			return path, nil
		}
	}
	return "", errNotFound
}
