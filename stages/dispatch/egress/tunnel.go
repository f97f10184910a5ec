package egress

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"slices"

	"github.com/sluice-run/sluice/internal/access/target"
	"github.com/sluice-run/sluice/internal/refusal"
	"github.com/sluice-run/sluice/stages/dispatch/egress/intercept"
)

// connect answers CONNECT, either by reading the requests inside or with a tunnel.
func (s *Session) connect(x *exchange) error {
	e, err := target.ParseEndpoint(x.r.URL.Host, 443)
	if err != nil {
		return refuse(RuleProtocol, "%v", err)
	}
	x.aim(e)
	hasSecret := slices.ContainsFunc(s.secrets, func(secret *secret) bool { return secret.hosts.Match(e) })
	switch {
	case s.inspected.Match(e), s.servesPackages(e), hasSecret && s.granted(e):
		return s.terminate(x, e)
	case s.tunneled.Match(e):
		return s.tunnel(x, e)
	}
	return s.notGranted(e)
}

// terminate stands in for the host. Nothing is resolved or dialled until a
// request inside has been allowed, and those requests are the calls.
func (s *Session) terminate(x *exchange, e target.Endpoint) error {
	raw, in, err := x.hijack()
	if err != nil {
		return err
	}
	var conn net.Conn = readerConn{raw, in}
	origin := target.Origin{Scheme: "http", Endpoint: e}
	if first, _ := in.Peek(1); len(first) == 1 && first[0] == intercept.HandshakeByte {
		origin.Scheme = "https"
		var wrongName error
		secure := tls.Server(conn, &tls.Config{
			NextProtos: []string{"http/1.1"},
			GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
				wrongName = checkServerName(hello.ServerName, e)
				if wrongName != nil {
					return nil, wrongName
				}
				return s.authority.Issue(e.Host)
			},
		})
		if err := secure.Handshake(); wrongName != nil {
			return wrongName
		} else if err != nil {
			return refuse(RuleProtocol,
				"TLS to %s is inspected, and the program broke off the handshake; it must trust the authorities in $SSL_CERT_FILE", e)
		}
		conn = secure
	}
	x.settled()
	requests := 0
	s.serveHTTP(conn, func(inner *exchange) error {
		requests++
		inner.describe()
		inner.aim(e)
		// With no port the name alone is compared: the gateway writes the Host that is sent.
		if named, err := target.ParseEndpoint(inner.r.Host, e.Port); err != nil || named != e {
			return refuse(RuleGrant, "a request on a connection to %s names another host, %q", e, inner.r.Host)
		}
		return s.forward(inner, origin, inner.r.URL.EscapedPath())
	})
	x.recorded = true
	if requests > 0 {
		s.calls.Add(-1)
	}
	return nil
}

func checkServerName(name string, e target.Endpoint) error {
	if host, err := target.Host(name); name != "" && (err != nil || host != e.Host) {
		return refuse(RuleGrant, "TLS on a connection to %s names another host, %q", e, name)
	}
	return nil
}

// tunnel carries bytes both ways, unread but for the name that TLS asks for.
func (s *Session) tunnel(x *exchange, e target.Endpoint) error {
	if err := x.judge(x.r.Context()); err != nil {
		return err
	}
	if err := x.announce(); err != nil {
		return err
	}
	host, err := s.gateway.dialer.Dial(s.ctx, e, false)
	if err != nil {
		return err
	}
	defer host.Close()
	defer context.AfterFunc(s.ctx, func() { host.Close() })()
	program, in, err := x.hijack()
	if err != nil {
		return err
	}
	x.Uninspected = true

	sent := make(chan error, 1)
	go func() {
		err := x.sendThrough(host, in, e)
		if half, ok := host.(interface{ CloseWrite() error }); ok && err == nil {
			_ = half.CloseWrite() // a failure shows on the reading side
		} else {
			host.Close()
		}
		sent <- err
	}()
	received := pump(program, meter{s, host, &x.BytesIn})
	host.Close()
	closeConn(program)
	// Either side hanging up is the usual end of a tunnel; only a refusal is news.
	if r, ok := errors.AsType[*refusal.Error](errors.Join(<-sent, received)); ok {
		return r
	}
	return nil
}

func (x *exchange) sendThrough(host net.Conn, in *bufio.Reader, e target.Endpoint) error {
	var r io.Reader = in
	if first, _ := in.Peek(1); len(first) == 1 && first[0] == intercept.HandshakeByte {
		name, hello, err := intercept.ServerName(in)
		if err != nil {
			return refuse(RuleProtocol, "the TLS greeting for %s is malformed", e)
		}
		if err := checkServerName(name, e); err != nil {
			return err
		}
		r = io.MultiReader(bytes.NewReader(hello), in)
	}
	return pump(host, meter{x.session, r, &x.BytesOut})
}

// readerConn is a connection whose first bytes have been read into a buffer.
type readerConn struct {
	net.Conn
	r io.Reader
}

func (c readerConn) Read(p []byte) (int, error) { return c.r.Read(p) }
