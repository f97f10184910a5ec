package agent

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/sluice-run/sluice/sandboxes/internal/guest"
	"github.com/sluice-run/sluice/sandboxes/internal/link"
	"github.com/sluice-run/sluice/sandboxes/internal/microvm"
	"github.com/sluice-run/sluice/sandboxes/internal/sudo"
	"github.com/sluice-run/sluice/sandboxes/internal/supervisor"
)

// modes holds what the program can be, by its first argument.
var modes = map[string]func(args []string) error{
	"":                    serveStdio,
	microvm.Mode:          serveVsock,
	link.Mode:             supervisor.Relay,
	supervisor.Mode:       supervisor.Run,
	guest.SpawnHelperMode: guest.SpawnHelper,
	sudo.MonitorMode:      sudo.Monitor,
}

// programs holds what it is when it is called by another name.
var programs = map[string]func(args []string) int{"sudo": sudo.Main}

func serveStdio([]string) error {
	if os.Getpid() != 1 {
		return guest.ErrNotInit // before a terminal is made non-blocking
	}
	in, inErr := pollable(0)
	out, outErr := pollable(1)
	if err := errors.Join(inErr, outErr); err != nil {
		return err
	}
	return guest.Serve(struct {
		io.Reader
		io.WriteCloser
	}{in, out})
}

// pollable gives the descriptor a new number, since package os may have
// registered the old one with the poller.
func pollable(fd uintptr) (io.ReadWriteCloser, error) {
	dup, err := unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 3)
	if err != nil {
		return nil, err
	}
	return guest.Pollable(dup)
}
