package guest

import (
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

const (
	// maxDialed allows for connections that the host has closed and a server has
	// yet to read, and still leaves streams for other operations.
	maxDialed = wire.MaxDials * 3 / 2
	// connectTimeout ends the wait for a server whose backlog is full.
	connectTimeout = 30 * time.Second
	// linger is how long a server has to read what was sent before the host closed.
	linger = 5 * time.Second
)

// dial joins the stream to a server. It runs alongside other operations.
func (a *agent) dial(op *operation, request wire.Dial) {
	answer := func(fault wire.Fault) {
		_, _ = op.Write(wire.Encode(wire.KindResult, wire.Result{Fault: fault})) // fails only if the host has gone
	}
	defer a.dialed.Add(-1)
	if a.dialed.Add(1) > maxDialed {
		answer(wire.FaultOther)
		return
	}
	port := int(request.Port)
	conn, fd, err := connect(unix.AF_INET, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}, Port: port})
	if errors.Is(err, unix.ECONNREFUSED) {
		conn, fd, err = connect(unix.AF_INET6, &unix.SockaddrInet6{Addr: [16]byte{15: 1}, Port: port})
	}
	if err != nil {
		answer(wire.FaultRefused)
		return
	}
	defer conn.Close()
	answer(0)

	done := make(chan struct{})
	defer close(done)
	go func() {
		select {
		case <-op.Interrupted():
			_ = conn.SetWriteDeadline(time.Now().Add(linger))
		case <-done:
		}
	}()
	splice(op.Stream, conn, fd)
}

func connect(family int, addr unix.Sockaddr) (*os.File, int, error) {
	fd, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, 0, err
	}
	conn := os.NewFile(uintptr(fd), "port")
	raw, err := conn.SyscallConn()
	if err == nil {
		var failed error
		_ = conn.SetWriteDeadline(time.Now().Add(connectTimeout))
		// Connecting again tells how the first attempt is going.
		err = raw.Write(func(uintptr) bool {
			for failed = unix.EINTR; errors.Is(failed, unix.EINTR); {
				failed = unix.Connect(fd, addr)
			}
			return !errors.Is(failed, unix.EINPROGRESS) && !errors.Is(failed, unix.EALREADY)
		})
		_ = conn.SetWriteDeadline(time.Time{})
		if !errors.Is(failed, unix.EISCONN) {
			err = errors.Join(err, failed)
		}
	}
	if err != nil {
		conn.Close()
		return nil, 0, err
	}
	return conn, fd, nil
}
