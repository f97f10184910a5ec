package egress

import (
	"context"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/sluice-run/sluice/internal/access/target"
	"github.com/sluice-run/sluice/internal/refusal"
	"github.com/sluice-run/sluice/sandboxes"
)

const maxHeaderBytes = 64 << 10

// Serve answers one connection from the sandbox, as an HTTP proxy, and closes it.
func (s *Session) Serve(conn net.Conn) {
	defer conn.Close()
	if !s.enter() {
		return
	}
	defer s.active.Done()
	defer context.AfterFunc(s.ctx, func() { closeConn(conn) })()

	open, limit := s.connections.Add(1), int64(s.exec.Grant.MaxConnections)
	defer s.connections.Add(-1)
	switch {
	case open <= limit:
		s.serveHTTP(conn, s.route)
	case open <= 2*limit:
		s.serveHTTP(conn, func(x *exchange) error {
			x.describe()
			x.w.Header().Set("Connection", "close")
			return refuse(RuleLimit, "more than %d connections are open at once", limit)
		})
	default: // too many even to answer
		if c, err := s.begin(); err == nil {
			c.end(refuse(RuleLimit, "more than %d connections are open at once", limit))
		}
	}
}

// route picks the way that a request to the proxy takes.
func (s *Session) route(x *exchange) error {
	x.describe()
	switch r := x.r; {
	case r.Method == http.MethodConnect:
		return s.connect(x)
	case r.URL.Host != "" && r.URL.Host != sandboxes.ProxyAddr:
		origin, err := target.ParseOrigin(r.URL.Scheme, r.URL.Host)
		if err != nil {
			return refuse(RuleProtocol, "%v", err)
		}
		return s.forward(x, origin, r.URL.EscapedPath())
	case strings.HasPrefix(r.URL.Path, gitRoute):
		return s.git(x)
	case strings.HasPrefix(r.URL.Path, lfsRoute):
		return s.lfsDownload(x)
	}
	return refuse(RuleProtocol, "this address is an HTTP proxy; name it in HTTPS_PROXY and ask for a full URL")
}

// serveHTTP answers the requests on conn, and returns when conn is closed and
// the last of them has been recorded.
func (s *Session) serveHTTP(conn net.Conn, handle func(*exchange) error) {
	done := make(chan struct{})
	finish := sync.OnceFunc(func() { close(done) })
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			x := &exchange{w: w, r: r}
			defer func() {
				if x.hijacked {
					finish()
				}
			}()
			s.handle(x, handle)
		}),
		ConnState: func(_ net.Conn, state http.ConnState) {
			if state == http.StateClosed {
				finish()
			}
		},
		BaseContext:                  func(net.Listener) context.Context { return s.ctx },
		MaxHeaderBytes:               maxHeaderBytes,
		DisableGeneralOptionsHandler: true,
		// Its messages quote what the sandbox sent, unscanned.
		ErrorLog: log.New(io.Discard, "", 0),
	}
	_ = server.Serve(&oneConn{conn: conn}) // returns once it has taken the connection
	<-done
}

// handle runs one request, tells the program of a refusal, and records the call.
func (s *Session) handle(x *exchange, handle func(*exchange) error) {
	x.settled = s.track()
	defer x.settled()
	var err error
	if x.call, err = s.begin(); err != nil {
		x.fail(err)
		return
	}
	err = errors.New("the gateway failed") // stands if handle panics
	defer func() {
		// A program that hangs up has had all that it wanted, which is no failure.
		if _, refused := errors.AsType[*refusal.Error](err); !refused && x.answered && x.r.Context().Err() != nil {
			err = nil
		}
		x.end(err)
	}()
	if err = handle(x); err != nil {
		x.fail(err)
	}
}

// oneConn is a listener that yields a single connection.
type oneConn struct {
	conn  net.Conn
	taken bool
}

func (l *oneConn) Accept() (net.Conn, error) {
	if l.taken {
		return nil, net.ErrClosed
	}
	l.taken = true
	return l.conn, nil
}

func (l *oneConn) Close() error   { return nil }
func (l *oneConn) Addr() net.Addr { return l.conn.LocalAddr() }

// closeConn also wakes a reader of conn, which closing a multiplexed stream
// does not do until the other end agrees.
func closeConn(conn net.Conn) {
	_ = conn.SetDeadline(time.Unix(1, 0))
	conn.Close()
}
