package httpapi

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"

	"connectrpc.com/connect"
	"github.com/nats-io/nats.go"
	"golang.org/x/sync/semaphore"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/nats/broker"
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

// A login is one caller's connection to NATS, shared by that caller's calls.
type login struct {
	tenant string
	conn   *nats.Conn
	client *sluice.Client
	room   *semaphore.Weighted

	// ready is closed once conn or err is set.
	ready chan struct{}
	err   error
	// users and expiry are guarded by the API's mutex.
	users  int
	expiry *time.Timer
}

// enter returns the login of a request, and a function to call when it is answered.
func (a *API) enter(r *http.Request) (_ *login, leave func(), err error) {
	name, password, _ := r.BasicAuth()
	if name == "" && r.Header.Get("Authorization") != "" {
		return nil, nil, httpauth.Errorf(connect.CodeUnauthenticated,
			"the Authorization header must be Basic, with the name and password of a NATS user")
	}
	tenant := cmp.Or(r.Header.Get(tenantHeader), a.tenantOf(name), broker.DefaultTenant)
	if err := request.CheckName(tenantHeader, tenant); err != nil {
		return nil, nil, connect.NewError(connect.CodeInvalidArgument, err)
	}
	attempt, err := a.auth.Admit(r, name)
	if err != nil {
		return nil, nil, err
	}
	key := sha256.Sum256(fmt.Appendf(nil, "%q %q %q", name, password, tenant))
	l, isNew := a.take(key)
	if isNew {
		l.err = l.open(attempt, password, tenant)
		close(l.ready)
	}
	<-l.ready
	if l.err == nil {
		attempt.Passed()
	}
	return l, func() { a.release(key, l) }, l.err
}

func (l *login) open(attempt *httpauth.Attempt, password, tenant string) error {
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
	l.tenant = tenant
	l.conn = conn
	l.client = sluice.New(conn, tenant)
	l.room = semaphore.NewWeighted(maxOpen)
	return nil
}

// broken reports whether the login was refused, or its connection has ended.
func (l *login) broken() bool {
	select {
	case <-l.ready:
		return l.err != nil || l.conn.IsClosed()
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
		l.conn.Close()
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
			l.conn.Close()
		}
	}
}

var (
	errBusy = fmt.Errorf("this login has %d calls, or %d MiB of requests, open at once: wait for some to end",
		maxOpen/callWeight, maxOpen>>20)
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
