package guest

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

// SpawnHelperMode is the argument with which the agent runs [SpawnHelper].
const SpawnHelperMode = "spawn-helper"

// spawnThroughHelper starts a command by way of a short-lived process, which opens a session,
// puts the command in a second process group of it, and leaves it to the agent.
//
// It is for programs that the agent may pause on gVisor. That sends SIGHUP to an
// orphaned group whenever one member ends while another is stopped, and a session's
// first group is always orphaned. A group in the agent's own session would not do
// either: gVisor counts it as orphaned once the agent has reaped an orphan of it.
func spawnThroughHelper(c command) (pid, session int, err error) {
	answer, theirs, err := os.Pipe()
	if err != nil {
		return 0, 0, err
	}
	defer answer.Close()
	head := []string{"sluice-agent", SpawnHelperMode, strconv.Itoa(len(c.fds)), strconv.Itoa(len(c.args)), c.path}
	session, err = command{
		path: ownProgram(), dir: c.dir, args: slices.Concat(head, c.args, c.env), env: []string{"GOMAXPROCS=1"},
		fds: slices.Concat(c.fds, []int{int(theirs.Fd())}),
	}.start(syscall.SysProcAttr{Setsid: true})
	theirs.Close()
	if err != nil {
		return 0, 0, err
	}
	var errno syscall.Errno
	if _, err := fmt.Fscanln(answer, &pid, &errno); err != nil {
		return 0, 0, unix.EAGAIN // it was killed, or had no room for its threads
	}
	if errno != 0 {
		return 0, 0, errno
	}
	return pid, session, nil
}

// SpawnHelper is that process. Its arguments are the numbers of the command's descriptors
// and arguments, its path, its arguments and its environment. On the descriptor
// after the command's it answers with a process id and an error number.
func SpawnHelper(args []string) error {
	var files, words int
	_, err := fmt.Sscan(strings.Join(args[:min(2, len(args))], " "), &files, &words)
	if err != nil || words < 1 || len(args) < 3+words {
		return wire.ErrMalformed
	}
	c := command{path: args[2], args: args[3 : 3+words], env: args[3+words:]}
	for fd := range files {
		c.fds = append(c.fds, fd)
	}
	unix.CloseOnExec(files)
	var errno syscall.Errno
	pid, err := c.start(syscall.SysProcAttr{Setpgid: true, Credential: programUser()})
	if err != nil && !errors.As(err, &errno) {
		return err
	}
	_, err = fmt.Fprintf(os.NewFile(uintptr(files), "answer"), "%d %d\n", pid, errno)
	return err
}

// onGVisor goes by the build date, which gVisor makes up, or else by the release.
var onGVisor = sync.OnceValue(func() bool {
	var name unix.Utsname
	return unix.Uname(&name) == nil && (unix.ByteSliceToString(name.Version[:]) == "#1 SMP Sun Jan 10 15:06:54 PST 2016" ||
		strings.Contains(unix.ByteSliceToString(name.Release[:]), "gvisor"))
})
