package httpauth

import (
	"errors"
	"log/slog"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"connectrpc.com/connect"
	"github.com/nats-io/nats.go"

	"github.com/sluice-run/sluice/internal/nats/broker"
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
	// TrustedProxies are the peers whose X-Forwarded-For header is believed.
	TrustedProxies []netip.Prefix
	Log            *slog.Logger

	throttle throttle
}

// proxyHeaders are those that proxies are commonly set up to add.
var proxyHeaders = []string{"Forwarded", "Via", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto", "X-Real-Ip"}

// Local reports whether a request came straight from this machine, and to one of
// its own names. A page whose host name was rebound to 127.0.0.1 sends that name.
func (a *Authenticator) Local(r *http.Request) bool {
	proxied := slices.ContainsFunc(proxyHeaders, func(name string) bool { return r.Header.Get(name) != "" })
	return a.Loopback && !proxied && broker.IsLoopback(strings.ToLower((&url.URL{Host: r.Host}).Hostname()))
}

// An Attempt is one request's try of a name.
type Attempt struct {
	auth    *Authenticator
	request *http.Request
	name    string
	client  netip.Addr
	// charged says that the try counts as a wrong password. It does so until it has succeeded, so that parallel
	// tries cannot pass the limit.
	charged bool
}

// Admit waits out the delay that wrong passwords have earned. Call it before using a cached connection too, or the
// cache would let an attacker test guesses without limit.
func (a *Authenticator) Admit(r *http.Request, name string) (*Attempt, error) {
	attempt := &Attempt{auth: a, request: r, name: name, client: a.clientOf(r)}
	switch {
	case name == "" && !a.Local(r):
		return nil, Errorf(connect.CodeUnauthenticated,
			"give a name and password: only a request to 127.0.0.1 or localhost, on a loopback listener, may have none")
	case len(name) > maxLogin:
		return nil, errLongLogin
	case a.throttle.change(attempt.key(), 0) > 0:
		return attempt, attempt.charge()
	}
	return attempt, nil
}

var errLongLogin = Errorf(connect.CodeUnauthenticated, "a name and password are at most %d bytes together", maxLogin)

func (t *Attempt) key() throttleKey { return throttleKey{networkOf(t.client), t.name} }

func (t *Attempt) charge() error {
	if t.charged || t.name == "" {
		return nil
	}
	t.charged = true
	return t.auth.throttle.charge(t.request.Context(), t.key())
}

// Passed says that the password was not wrong. [Attempt.Open] calls it itself.
func (t *Attempt) Passed() {
	if t.charged {
		t.charged = false
		t.auth.throttle.change(t.key(), -1)
	}
}

// Open returns a new connection, which is the caller's to close.
func (t *Attempt) Open(password string) (*nats.Conn, error) {
	if len(t.name)+len(password) > maxLogin {
		return nil, errLongLogin
	}
	if err := t.charge(); err != nil {
		return nil, err
	}
	conn, err := t.auth.Connect(t.name, password, optionsFor(t.client)...)
	switch refused := errors.Is(err, nats.ErrAuthorization); {
	case refused && t.name == "":
		return nil, Errorf(connect.CodeUnauthenticated, "this server has users: give a name and password, as with curl -u NAME, or an API key")
	case refused:
		return nil, Errorf(connect.CodeUnauthenticated, "the name or password is wrong")
	}
	t.Passed()
	if err != nil {
		return nil, t.auth.unavailable(err)
	}
	return conn, nil
}

func optionsFor(client netip.Addr) []nats.Option {
	return []nats.Option{
		nats.Name("sluice http from " + client.String()), // If the login fails, this tells the audit log where it came from.
		nats.Timeout(stallTimeout), nats.ReconnectBufSize(-1), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}),
	}
}

// unavailable explains why a login could not be checked.
func (a *Authenticator) unavailable(err error) error {
	if errors.Is(err, broker.ErrUnchecked) {
		return Errorf(connect.CodeUnauthenticated, "%w", err)
	}
	a.Log.Warn("cannot connect to NATS for an HTTP caller", "error", err)
	return Errorf(connect.CodeUnavailable, "Sluice cannot reach NATS: try again")
}

// Probe sends an empty message, and returns [nats.ErrPermissionViolation] if the
// login may not. NATS says so out of band, so a request would only time out.
func Probe(conn *nats.Conn, subject string) error {
	return errors.Join(conn.Publish(subject, nil), conn.Flush(), conn.LastError())
}
