package firecracker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"time"

	"github.com/sluice-run/sluice/sandboxes/internal/microvm"
)

// dial connects to a socket in the jail, whose own path is too long for that.
func (vm *machine) dial(ctx context.Context, socket string) (net.Conn, error) {
	jail, err := os.Open(vm.jail)
	if err != nil {
		return nil, err
	}
	defer jail.Close()
	return new(net.Dialer).DialContext(ctx, "unix", fmt.Sprintf("/proc/self/fd/%d/%s", jail.Fd(), socket))
}

// dialInit connects through Firecracker's vsock device, which hangs up while
// nothing in the guest listens.
func (vm *machine) dialInit(ctx context.Context) (net.Conn, error) {
	conn, err := vm.dial(ctx, vsockSocket)
	if err != nil {
		return nil, err
	}
	err = within(ctx, conn, func() error {
		if _, err := fmt.Fprintf(conn, "CONNECT %d\n", microvm.Port); err != nil {
			return err
		}
		// A byte at a time, since what follows the line is init's.
		var line []byte
		for next := make([]byte, 1); next[0] != '\n' && len(line) < 32; line = append(line, next[0]) {
			if _, err := io.ReadFull(conn, next); err != nil {
				return err
			}
		}
		if !strings.HasPrefix(string(line), "OK ") {
			return fmt.Errorf("the vsock device answered %q", line)
		}
		return microvm.AwaitInit(conn)
	})
	if err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

// retry connects to something that is still starting. Pauses grow with the time
// waited, so that a quick start is noticed at once and a slow one is not hindered.
//
// Each attempt has a timeout of its own, which grows in the same way. A vsock request
// that arrives while the guest's driver is starting may be neither accepted nor refused.
func (vm *machine) retry(ctx context.Context, connect func(context.Context) (net.Conn, error)) (net.Conn, error) {
	for start := time.Now(); ; {
		attempt, cancel := context.WithTimeout(ctx, time.Second+time.Since(start)/2)
		conn, err := connect(attempt)
		cancel()
		if err == nil {
			return conn, nil
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-vm.exited:
			return nil, errors.New("the microVM ended before it was ready")
		case <-time.After(time.Millisecond + time.Since(start)/32):
		}
	}
}

// within closes a connection if the context ends before talk does.
func within(ctx context.Context, conn net.Conn, talk func() error) error {
	detach := context.AfterFunc(ctx, func() { conn.Close() })
	err := talk()
	if !detach() {
		return ctx.Err()
	}
	return err
}
