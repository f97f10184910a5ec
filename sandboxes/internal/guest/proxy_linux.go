package guest

import (
	"errors"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-run/sluice/sandboxes/internal/mux"
	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

// maxConnections leaves the host room for streams that it is slow to close.
// Further connections wait in the listener's backlog.
const maxConnections = mux.MaxStreams / 2

// listen relays each connection to the proxy port over a stream of its own.
func (a *agent) listen() error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	addr := &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}, Port: wire.ProxyPort}
	if err := errors.Join(unix.Bind(fd, addr), unix.Listen(fd, 1024)); err != nil {
		unix.Close(fd)
		return err
	}
	listener, err := os.NewFile(uintptr(fd), "proxy").SyscallConn()
	if err != nil {
		return err
	}
	go func() {
		slots := make(chan struct{}, maxConnections)
		for {
			slots <- struct{}{}
			var conn int
			var failed error
			err := listener.Read(func(fd uintptr) bool {
				conn, _, failed = unix.Accept4(int(fd), unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC)
				return !errors.Is(failed, unix.EAGAIN)
			})
			go func() {
				defer func() { <-slots }()
				if err != nil || failed != nil {
					time.Sleep(100 * time.Millisecond) // out of descriptors or memory
					return
				}
				a.relay(conn)
			}()
		}
	}()
	return nil
}

func (a *agent) relay(fd int) {
	conn := os.NewFile(uintptr(fd), "proxy")
	defer conn.Close()
	a.opening.RLock()
	stream, err := a.session.Open(nil)
	a.opening.RUnlock()
	if err != nil {
		return
	}
	defer stream.Close()
	splice(stream, conn, fd)
}

// splice joins a stream to a TCP connection, whose descriptor is fd, until both are done.
func splice(stream *mux.Stream, conn *os.File, fd int) {
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1) // only a matter of speed

	// An error in either direction reaches the other side as the end of its input.
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		_, _ = io.Copy(stream, conn)
		_ = stream.CloseWrite()
	}()
	if _, err := io.Copy(conn, stream); err != nil {
		return
	}
	_ = unix.Shutdown(fd, unix.SHUT_WR)
	select {
	case <-sent:
	case <-stream.Interrupted():
		// Closing with input unread would reset the connection, and the program
		// could lose the answer that tells it why.
		_ = conn.SetReadDeadline(time.Now().Add(time.Second))
		_, _ = io.Copy(io.Discard, conn)
	}
}
