// Package dial makes the gateway's outbound connections. It resolves a name
// once, checks the addresses, and dials one of those that it checked. Of Sluice
// it imports only target and credentials.
package dial

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/sluice-run/sluice/internal/access/target"
)

const (
	connectTimeout = 30 * time.Second
	// attemptTimeout keeps one dead address from using up connectTimeout.
	attemptTimeout = 5 * time.Second
)

// ErrPrivate means that a host is at an address that the operator has not opened.
var ErrPrivate = errors.New("is at a private, loopback or link-local address; the operator can allow it under egress.private_hosts")

// An Error is a failure to connect. Its text names no address and no resolver,
// so a tenant may see it.
type Error struct {
	Endpoint target.Endpoint
	Cause    string
}

func (e *Error) Error() string {
	return fmt.Sprintf("could not connect to %s: %s", e.Endpoint, e.Cause)
}

// Rules are the operator's settings.
type Rules struct {
	PrivateHosts  target.Patterns
	PrivateRanges []netip.Prefix
	Proxy         *Proxy
	NoProxy       target.Patterns
}

// A Dialer connects under [Rules].
type Dialer struct {
	Rules
	Resolve func(ctx context.Context, host string) ([]netip.Addr, error)
	Connect func(ctx context.Context, addr netip.AddrPort) (net.Conn, error)
	// Roots is nil for the system's authorities.
	Roots *x509.CertPool
}

// SystemResolve is the usual [Dialer.Resolve].
func SystemResolve(ctx context.Context, host string) ([]netip.Addr, error) {
	return net.DefaultResolver.LookupNetIP(ctx, "ip", host)
}

// SystemConnect is the usual [Dialer.Connect].
func SystemConnect(ctx context.Context, addr netip.AddrPort) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", addr.String())
}

// Dial connects to e. Named says that the operator's configuration names e, so
// that it may be at any address.
func (d *Dialer) Dial(ctx context.Context, e target.Endpoint, named bool) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	named = named || d.PrivateHosts.Match(e)
	if d.Proxy == nil || d.NoProxy.Match(e) {
		return d.eachAddress(ctx, e, named, d.Connect)
	}
	if _, err := netip.ParseAddr(e.Host); err != nil && d.Proxy.Resolves {
		conn, err := d.viaProxy(ctx, e.String())
		if err != nil {
			return nil, &Error{e, cause(err)}
		}
		return conn, nil
	}
	return d.eachAddress(ctx, e, named, func(ctx context.Context, addr netip.AddrPort) (net.Conn, error) {
		return d.viaProxy(ctx, addr.String())
	})
}

func (d *Dialer) eachAddress(ctx context.Context, e target.Endpoint, named bool,
	connect func(context.Context, netip.AddrPort) (net.Conn, error),
) (net.Conn, error) {
	addrs, err := d.addresses(ctx, e)
	if err != nil {
		return nil, err
	}
	if !named && slices.ContainsFunc(addrs, d.closed) {
		return nil, fmt.Errorf("%s %w", e, ErrPrivate)
	}
	for i, addr := range addrs {
		timeout := attemptTimeout
		if i == len(addrs)-1 {
			timeout = connectTimeout
		}
		attempt, cancel := context.WithTimeout(ctx, timeout)
		var conn net.Conn
		conn, err = connect(attempt, netip.AddrPortFrom(addr.Unmap(), uint16(e.Port)))
		cancel()
		if err == nil {
			return conn, nil
		}
	}
	return nil, &Error{e, cause(err)}
}

func (d *Dialer) addresses(ctx context.Context, e target.Endpoint) ([]netip.Addr, error) {
	if addr, err := netip.ParseAddr(e.Host); err == nil {
		return []netip.Addr{addr}, nil
	}
	addrs, err := d.Resolve(ctx, e.Host)
	if err != nil || len(addrs) == 0 {
		return nil, &Error{e, "its name does not resolve"}
	}
	return addrs, nil
}

func (d *Dialer) closed(addr netip.Addr) bool {
	addr = addr.Unmap()
	return !public(addr) && !slices.ContainsFunc(d.PrivateRanges, func(p netip.Prefix) bool { return p.Contains(addr) })
}

func cause(err error) string {
	if e, ok := errors.AsType[proxyError](err); ok {
		return string(e)
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno.Error()
	}
	return "no answer"
}

// Transport returns a pool of connections made by Dial. Named is as for Dial,
// and is fixed so that a connection is never reused under the other rule.
func (d *Dialer) Transport(named bool) *http.Transport {
	return &http.Transport{
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			e, err := target.ParseEndpoint(address, 0)
			if err != nil {
				return nil, err
			}
			return d.Dial(ctx, e, named)
		},
		TLSClientConfig:        &tls.Config{RootCAs: d.Roots},
		TLSHandshakeTimeout:    connectTimeout,
		IdleConnTimeout:        30 * time.Second,
		MaxIdleConns:           32,
		MaxIdleConnsPerHost:    16,
		MaxResponseHeaderBytes: 256 << 10,
		ReadBufferSize:         64 << 10,
	}
}
