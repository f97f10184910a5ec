package remote

import (
	"context"
	"fmt"
	"io/fs"
	"net"
	"sync"

	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/internal/mux"
	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

// Dial implements [sandboxes.Dialer].
func (s *Sandbox) Dial(ctx context.Context, port int) (net.Conn, error) {
	if port < 1 || port > 65535 {
		return nil, fmt.Errorf("%w: there is no port %d", fs.ErrInvalid, port)
	}
	if port == wire.ProxyPort {
		// Whoever reached it could use the sandbox's grant and credentials.
		return nil, fmt.Errorf("%w: port %d is the egress gateway's", sandboxes.ErrRefused, port)
	}
	select {
	case s.dials <- struct{}{}:
	case <-s.session.Done():
		return nil, lost(s.session.Err())
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	done := s.unthrottle()
	release := sync.OnceFunc(func() { done(); <-s.dials })

	// An agent that has stopped reading would hold the request up for ever.
	type answer struct {
		conn net.Conn
		err  error
	}
	answered := make(chan answer)
	go func() {
		var got answer
		if stream, err := s.dial(ctx, port); err != nil {
			got.err = err
			release()
		} else {
			got.conn = dialed{stream, port, release}
		}
		select {
		case answered <- got:
		case <-ctx.Done():
			if got.conn != nil {
				got.conn.Close()
			}
		}
	}()
	select {
	case got := <-answered:
		if got.err == nil || ctx.Err() == nil {
			return got.conn, got.err
		}
	case <-ctx.Done():
	}
	return nil, context.Cause(ctx)
}

func (s *Sandbox) dial(ctx context.Context, port int) (*mux.Stream, error) {
	s.dialing.RLock()
	defer s.dialing.RUnlock()
	r, err := s.open(wire.Encode(wire.KindDial, wire.Dial{Port: uint16(port)}))
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { r.Close() })()
	if err := r.success(); err != nil {
		r.Close()
		return nil, err
	}
	return r.Stream, nil
}

// dialed is a connection to a port of the sandbox.
type dialed struct {
	*mux.Stream
	port    int
	release func()
}

func (d dialed) Close() error {
	defer d.release()
	return d.Stream.Close()
}

func (dialed) LocalAddr() net.Addr { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)} }
func (d dialed) RemoteAddr() net.Addr {
	return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: d.port}
}
