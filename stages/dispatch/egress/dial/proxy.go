package dial

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"

	"github.com/sluice-run/sluice/internal/access/target"
	"github.com/sluice-run/sluice/stages/dispatch/egress/credentials"
)

// A Proxy is an upstream proxy that accepts CONNECT.
type Proxy struct {
	target.Origin
	// Auth holds "user:password", or is zero.
	Auth credentials.Location
	// Resolves says that the proxy is given names, and checks addresses itself.
	Resolves bool
}

type proxyError string

func (e proxyError) Error() string { return string(e) }

// viaProxy returns a tunnel to a canonical host:port.
func (d *Dialer) viaProxy(ctx context.Context, address string) (net.Conn, error) {
	request := fmt.Sprintf("CONNECT %[1]s HTTP/1.1\r\nHost: %[1]s\r\n", address)
	if !d.Proxy.Auth.IsZero() {
		auth, err := d.Proxy.Auth.Read()
		if err != nil {
			return nil, proxyError("the upstream proxy's password: " + err.Error())
		}
		request += "Proxy-Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte(auth)) + "\r\n"
	}
	raw, err := d.eachAddress(ctx, d.Proxy.Endpoint, true, d.Connect)
	if err != nil {
		return nil, proxyError("the upstream proxy cannot be reached")
	}
	conn := raw
	if d.Proxy.Scheme == "https" {
		conn = tls.Client(raw, &tls.Config{ServerName: d.Proxy.Host, RootCAs: d.Roots})
	}
	stop := context.AfterFunc(ctx, func() { raw.Close() })
	status, err := handshake(conn, request+"\r\n")
	if !stop() || err != nil {
		raw.Close()
		return nil, proxyError("the upstream proxy gave no valid answer")
	}
	if status != http.StatusOK {
		raw.Close()
		return nil, proxyError(fmt.Sprintf("the upstream proxy answered %d %s", status, http.StatusText(status)))
	}
	return conn, nil
}

// handshake reads a byte at a time, so that it takes nothing from the tunnel.
func handshake(conn net.Conn, request string) (status int, err error) {
	if _, err := io.WriteString(conn, request); err != nil {
		return 0, err
	}
	var head strings.Builder
	for limited := io.LimitReader(conn, 16<<10); !strings.HasSuffix(head.String(), "\r\n\r\n"); {
		var b [1]byte
		if _, err := io.ReadFull(limited, b[:]); err != nil {
			return 0, err
		}
		head.WriteByte(b[0])
	}
	resp, err := http.ReadResponse(bufio.NewReader(strings.NewReader(head.String())), nil)
	if err != nil {
		return 0, err
	}
	defer resp.Body.Close()
	return resp.StatusCode, nil
}
