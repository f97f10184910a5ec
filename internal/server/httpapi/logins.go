package httpapi

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"connectrpc.com/connect"
	"github.com/nats-io/nats.go"
	"golang.org/x/sync/semaphore"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/nats/broker"
	"github.com/sluice-run/sluice/internal/nats/callout"
	"github.com/sluice-run/sluice/internal/nats/rpc"
	"github.com/sluice-run/sluice/internal/request"
	"github.com/sluice-run/sluice/internal/server/httpauth"
	"github.com/sluice-run/sluice/proto/wire"
)

const (
	tenantHeader = "Sluice-Tenant"
	// idle is how long a connection is kept after its last call, to spare NATS a password check.
	idle = time.Minute
	// A login's open calls may hold maxOpen bytes. Each counts as its body plus callWeight.
	maxOpen    = 256 << 20
	callWeight = 256 << 10
)

// A Caller is who sent a request, with a connection that has its rights and no others.
type Caller struct {
	// Name is what policy and the audit log see.
	Name, Tenant string
	// ID is the same for all requests with the same credentials, and for no others.
	ID     [sha256.Size]byte
	Conn   *nats.Conn
	Client *sluice.Client
	// Connected ends when the connection does: once its key or login has ended, or a minute after its last request.
	Connected context.Context
}

// A login is one caller's connection to NATS, shared by that caller's calls.
type login struct {
	Caller
	room *semaphore.Weighted

	// ready is closed once conn or err is set.
	ready chan struct{}
	err   error
	// users and expiry are guarded by the API's mutex.
	users  int
	expiry *time.Timer
}

// enter returns the login of a request that has no token, and a function to call when it is answered.
func (a *API) enter(r *http.Request) (_ *login, leave func(), err error) {
	name, password, _ := r.BasicAuth()
	if name == "" && r.Header.Get("Authorization") != "" {
		return nil, nil, httpauth.Errorf(connect.CodeUnauthenticated,
			"the Authorization header must be Basic, with the name and password of a NATS user, or Bearer, with an API key")
	}
	tenant := cmp.Or(r.Header.Get(tenantHeader), a.tenantOf(name), broker.DefaultTenant)
	if err := request.CheckName(tenantHeader, tenant); err != nil {
		return nil, nil, connect.NewError(connect.CodeInvalidArgument, err)
	}
	attempt, err := a.auth.Admit(r, name)
	if err != nil {
		return nil, nil, err
	}
	l, leave := a.share(fmt.Sprintf("%q %q %q", name, password, tenant), func(l *login) error {
		return l.open(attempt, name, password, tenant)
	})
	if l.err == nil {
		attempt.Passed()
	}
	return l, leave, l.err
}

// enterWithToken is [API.enter] for a request with an API key.
func (a *API) enterWithToken(r *http.Request, token string) (l *login, leave func(), err error) {
	l, leave = a.share("token "+token, func(l *login) error { return l.openWithToken(a.auth, r, token) })
	if l.err != nil {
		return nil, leave, l.err
	}
	// A server may have closed the connection a moment ago, and a revoked key must not get one more call.
	if err := l.Conn.Flush(); err != nil {
		if l.Conn.IsClosed() {
			return nil, leave, errLoginEnded
		}
		return nil, leave, explain(err)
	}
	if l.Name == rpc.Anonymous && !a.auth.Local(r) { // A server with no users takes any key, as it does no login at all.
		return nil, leave, connect.NewError(connect.CodeUnauthenticated, httpauth.ErrToken)
	}
	if named := r.Header.Get(tenantHeader); named != "" && named != l.Tenant {
		return nil, leave, httpauth.Errorf(connect.CodePermissionDenied, "this key is of tenant %q: leave out %s", l.Tenant, tenantHeader)
	}
	return l, leave, nil
}

// share returns the login of some credentials, and opens it if there is none.
func (all *logins) share(credentials string, open func(*login) error) (_ *login, leave func()) {
	key := sha256.Sum256([]byte(credentials))
	l, isNew := all.take(key)
	if isNew {
		l.ID = key
		l.err = open(l)
		close(l.ready)
	}
	<-l.ready
	return l, func() { all.release(key, l) }
}

func (l *login) open(attempt *httpauth.Attempt, name, password, tenant string) error {
	conn, err := attempt.Open(password)
	if err != nil {
		return err
	}
	if err := httpauth.Probe(conn, wire.Subject(tenant, "none")); err != nil {
		conn.Close()
		if errors.Is(err, nats.ErrPermissionViolation) {
			return httpauth.Errorf(connect.CodePermissionDenied, "this login is not a client of tenant %q: "+
				"name its tenant in the header %s. An operator's login cannot send requests", tenant, tenantHeader)
		}
		return explain(err)
	}
	l.use(conn, cmp.Or(name, rpc.Anonymous), tenant)
	return nil
}

func (l *login) openWithToken(auth *httpauth.Authenticator, r *http.Request, token string) error {
	conn, err := auth.OpenToken(r, token)
	if err != nil {
		return err
	}
	identity, err := callout.Who(context.Background(), conn) // Other requests may be waiting for this login too.
	if err != nil {
		conn.Close()
		if errors.Is(err, callout.ErrUnknown) {
			return httpauth.Errorf(connect.CodeUnauthenticated, "the NATS server asks for no login, so a key proves nothing")
		}
		return explain(err)
	}
	l.use(conn, identity.Login, identity.Tenant)
	return nil
}

func (l *login) use(conn *nats.Conn, name, tenant string) {
	l.Name, _, _ = strings.Cut(name, "+")
	l.Tenant = tenant
	l.Conn = conn
	l.Client = sluice.New(conn, tenant)
	l.room = semaphore.NewWeighted(maxOpen)
	connected, closed := context.WithCancel(context.Background())
	l.Connected = connected
	conn.SetClosedHandler(func(*nats.Conn) { closed() })
}

// broken reports whether the login was refused, or its connection has ended.
func (l *login) broken() bool {
	select {
	case <-l.ready:
		return l.err != nil || l.Conn.IsClosed()
	default:
		return false
	}
}

// logins keeps connections by the digest of what they were opened with.
type logins struct {
	mu   sync.Mutex
	open map[[sha256.Size]byte]*login
}

func (all *logins) take(key [sha256.Size]byte) (l *login, isNew bool) {
	all.mu.Lock()
	defer all.mu.Unlock()
	l = all.open[key]
	if l == nil || l.broken() {
		l, isNew = &login{ready: make(chan struct{})}, true
		all.open[key] = l
	}
	l.users++
	if l.expiry != nil {
		l.expiry.Stop()
	}
	return l, isNew
}

func (all *logins) release(key [sha256.Size]byte, l *login) {
	all.mu.Lock()
	defer all.mu.Unlock()
	drop := func() {
		if all.open[key] == l {
			delete(all.open, key)
		}
		l.Conn.Close()
	}
	l.users--
	switch {
	case l.broken():
		drop()
	case l.users == 0:
		l.expiry = time.AfterFunc(idle, func() {
			all.mu.Lock()
			defer all.mu.Unlock()
			if l.users == 0 {
				drop()
			}
		})
	}
}

// Close ends the connections. It is called once no call is open.
func (all *logins) Close() {
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, l := range all.open {
		if l.users == 0 {
			l.Conn.Close()
		}
	}
}

var (
	errBusy = fmt.Errorf("this login has %d calls, or %d MiB of requests, open at once: wait for some to end",
		maxOpen/callWeight, maxOpen>>20)
	errLoginEnded = httpauth.Errorf(connect.CodeUnauthenticated,
		"the connection of this key or login has ended, as it does when one expires or is revoked")
	errTooLarge = fmt.Errorf("a request is at most %d bytes: send large files to /v1/objects", request.MaxBytes)
)

// A weighedBody charges a login for a message as it is read, until the call ends.
type weighedBody struct {
	io.ReadCloser
	room *semaphore.Weighted
	read int64
}

func (b *weighedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if b.read+int64(n) > request.MaxBytes {
		return 0, connect.NewError(connect.CodeInvalidArgument, errTooLarge)
	}
	if !b.room.TryAcquire(int64(n)) {
		return 0, connect.NewError(connect.CodeResourceExhausted, errBusy)
	}
	b.read += int64(n)
	return n, err
}
