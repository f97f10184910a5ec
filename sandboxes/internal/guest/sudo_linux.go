package guest

import (
	"errors"
	"os"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-run/sluice/sandboxes/internal/sudo"
	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

// maxMonitors bounds the commands that run under sudo at once. Further ones wait in the listener's backlog.
const maxMonitors = 256

// ownProgram returns the path by which the agent starts itself. Root can open the program of such a process through
// /proc, so there it is a mount that cannot be written.
func ownProgram() string {
	if changedRoot != nil {
		return wire.SudoProgram
	}
	return "/proc/self/exe"
}

// serveSudo starts a monitor for each sudo that connects. The agent itself reads nothing that a program sends.
func (a *agent) serveSudo() error {
	file, err := sudo.Listen()
	if err != nil {
		return err
	}
	listener, err := file.SyscallConn()
	if err != nil {
		return err
	}
	go func() {
		slots := make(chan struct{}, maxMonitors)
		for {
			slots <- struct{}{}
			var conn int
			var failed error
			err := listener.Read(func(fd uintptr) bool {
				conn, _, failed = unix.Accept4(int(fd), unix.SOCK_CLOEXEC)
				return !errors.Is(failed, unix.EAGAIN)
			})
			if err != nil || failed != nil {
				time.Sleep(100 * time.Millisecond) // out of descriptors or memory
				<-slots
				continue
			}
			go func() {
				defer func() { <-slots }()
				a.monitor(conn)
			}()
		}
	}()
	return nil
}

// monitor returns when the connection's monitor has ended. If none starts, sudo says that its command was lost.
func (a *agent) monitor(conn int) {
	c := command{
		path: ownProgram(), dir: "/", args: slices.Concat([]string{"sluice-agent", sudo.MonitorMode}, a.env),
		env: []string{"GOMAXPROCS=1"}, fds: []int{conn},
	}
	p := &process{done: make(chan struct{})}
	err := a.children.adopt(p, func() (err error) {
		p.pid, err = c.start(syscall.SysProcAttr{Setsid: true})
		return err
	})
	unix.Close(conn)
	if err == nil {
		_ = os.WriteFile(procFile(p.pid, "oom_score_adj"), []byte("1000"), 0) // as for any program
		<-p.done
	}
}
