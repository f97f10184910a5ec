package supervisor

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-run/sluice/sandboxes/internal/link"
)

var errUsage = errors.New("this mode is for Sluice to start, in a provider's instance")

// Relay joins standard input and output to the supervisor, which it starts if there
// has been none. It fails only if there is no supervisor to reach.
func Relay(args []string) error {
	if len(args) != 2 {
		return errUsage
	}
	dir, spool := args[0], args[1]
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	address := &unix.SockaddrUnix{Name: dir + "/link"}
	if err := startSupervisor(dir, address); err != nil {
		return fmt.Errorf("starting the supervisor: %w", err)
	}
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err == nil {
		err = unix.Connect(fd, address)
	}
	if err != nil {
		return fmt.Errorf("reaching the supervisor: %w", err)
	}
	supervisor := os.NewFile(uintptr(fd), "supervisor")

	// However a direction ends, the host opens another channel.
	go func() {
		if spool == "" {
			_, _ = io.Copy(plain{supervisor}, os.Stdin)
		} else {
			unspool(supervisor, spool)
		}
		_ = unix.Shutdown(fd, unix.SHUT_RDWR)
	}()
	_, _ = io.Copy(plain{os.Stdout}, supervisor)
	return nil
}

// plain hides a file's ReadFrom and WriteTo, which use system calls that not every provider's kernel has.
type plain struct{ io.Writer }

// startSupervisor does nothing if the socket exists, so a dead supervisor is never replaced.
func startSupervisor(dir string, address unix.Sockaddr) error {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	listener := os.NewFile(uintptr(fd), "listener")
	defer listener.Close()
	if err := unix.Bind(fd, address); errors.Is(err, unix.EADDRINUSE) {
		return nil
	} else if err != nil {
		return err
	}
	self, err := os.Executable()
	if err = errors.Join(err, unix.Listen(fd, 16)); err != nil {
		return err
	}
	// The supervisor inherits none of this command's streams. A provider would wait for them to close.
	cmd := exec.Command(self, Mode, dir)
	cmd.Dir, cmd.ExtraFiles, cmd.SysProcAttr = "/", []*os.File{listener}, &syscall.SysProcAttr{Setsid: true}
	return cmd.Start()
}

// unspool passes on the files of input in order, until the supervisor stops listening.
func unspool(supervisor io.Writer, spool string) {
	for n, idle := 0, time.Duration(0); ; {
		lines, _ := os.ReadFile(link.Spooled(spool, n)) // it has yet to come
		if !bytes.HasSuffix(lines, []byte(link.SpoolEnd)) {
			idle = min(idle+time.Millisecond, 20*time.Millisecond)
			time.Sleep(idle)
			continue
		}
		_ = os.Remove(link.Spooled(spool, n)) // it would only take room
		if _, err := supervisor.Write(lines); err != nil {
			return
		}
		n, idle = n+1, 0
	}
}
