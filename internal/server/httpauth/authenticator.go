package httpauth

import (
	"errors"
	"hash/maphash"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"connectrpc.com/connect"
	"github.com/nats-io/nats.go"

	"github.com/sluice-run/sluice/internal/nats/broker"
)

// These bound how often one address may get one name's password wrong within a window of time.
const (
	maxFailures   = 10
	failureWindow = time.Minute
)

// maxLogin keeps a login within the line that NATS reads it from.
const maxLogin = 1024

// An Authenticator turns a caller's login into a NATS connection of the caller's own. It
// checks no password itself, and has no rights to lend.
type Authenticator struct {
	// Connect logs in to NATS. An empty name means no login.
	Connect func(name, password string, options ...nats.Option) (*nats.Conn, error)
	// Loopback says that only this machine can reach the listener.
	Loopback bool
	Log      *slog.Logger

	mu sync.Mutex
	// failures is indexed by a hash, so that no number of names can make it grow or forget.
	failures [1 << 14]failures
}

type failures struct {
	count int
	since time.Time
}

var seed = maphash.MakeSeed()

// proxyHeaders are those that proxies are commonly set up to add.
var proxyHeaders = []string{"Forwarded", "Via", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto", "X-Real-Ip"}

// Local reports whether a request came straight from this machine, and to one of
// its own names. A page whose host name was rebound to 127.0.0.1 sends that name.
func (a *Authenticator) Local(r *http.Request) bool {
	proxied := slices.ContainsFunc(proxyHeaders, func(name string) bool { return r.Header.Get(name) != "" })
	return a.Loopback && !proxied && broker.IsLoopback(strings.ToLower((&url.URL{Host: r.Host}).Hostname()))
}

// Admit applies the limit on wrong passwords. Call it before using a cached connection too, or the cache would let
// an attacker test guesses without limit.
func (a *Authenticator) Admit(r *http.Request, name string) error {
	if name != "" {
		return a.count(r, name, 0)
	}
	if !a.Local(r) {
		return Errorf(connect.CodeUnauthenticated,
			"give a name and password: only a request to 127.0.0.1 or localhost, on a loopback listener, may have none")
	}
	return nil
}

// count changes the number of failures, unless that is at its limit.
func (a *Authenticator) count(r *http.Request, name string, change int) error {
	peer, _, _ := net.SplitHostPort(r.RemoteAddr)
	a.mu.Lock()
	defer a.mu.Unlock()
	f := &a.failures[maphash.String(seed, peer+" "+name)%uint64(len(a.failures))]
	if time.Since(f.since) > failureWindow {
		*f = failures{since: time.Now()}
	}
	if change >= 0 && f.count >= maxFailures && name != "" {
		return Errorf(connect.CodeResourceExhausted, "too many wrong passwords: try again in a minute")
	}
	f.count = max(f.count+change, 0)
	return nil
}

// Open returns a new connection, which is the caller's to close.
func (a *Authenticator) Open(r *http.Request, name, password string) (*nats.Conn, error) {
	if len(name)+len(password) > maxLogin {
		return nil, Errorf(connect.CodeUnauthenticated, "a name and password are at most %d bytes together", maxLogin)
	}
	if err := a.Admit(r, name); err != nil {
		return nil, err
	}
	// An attempt counts as a failure until it has succeeded, so that parallel attempts cannot pass the limit.
	if err := a.count(r, name, 1); err != nil {
		return nil, err
	}
	conn, err := a.Connect(name, password, nats.Name("sluice http"), nats.Timeout(stallTimeout), nats.ReconnectBufSize(-1),
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
	switch refused := errors.Is(err, nats.ErrAuthorization); {
	case refused && name == "":
		return nil, Errorf(connect.CodeUnauthenticated, "this server has users: give a name and password, as with curl -u NAME")
	case refused:
		return nil, Errorf(connect.CodeUnauthenticated, "the name or password is wrong")
	}
	_ = a.count(r, name, -1)
	switch {
	case errors.Is(err, broker.ErrUnchecked):
		return nil, Errorf(connect.CodeUnauthenticated, "%w", err)
	case err != nil:
		a.Log.Warn("cannot connect to NATS for an HTTP caller", "error", err)
		return nil, Errorf(connect.CodeUnavailable, "Sluice cannot reach NATS: try again")
	}
	return conn, nil
}

// Probe sends an empty message, and returns [nats.ErrPermissionViolation] if the
// login may not. NATS says so out of band, so a request would only time out.
func Probe(conn *nats.Conn, subject string) error {
	return errors.Join(conn.Publish(subject, nil), conn.Flush(), conn.LastError())
}
