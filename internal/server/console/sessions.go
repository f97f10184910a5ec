package console

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"connectrpc.com/connect"
	"github.com/nats-io/nats.go"

	"github.com/sluice-run/sluice/internal/server/adminapi"
	"github.com/sluice-run/sluice/internal/server/httpauth"
	adminv1 "github.com/sluice-run/sluice/proto/sluice/admin/v1"
)

// A session's token travels in a header and not in a cookie. A cookie goes to every port of its host, and
// on 127.0.0.1 those belong to other programs. No other site can make a browser send the header. The page's
// script can read the token, so the content security policy lets no string become markup.

const (
	sessionLife = 12 * time.Hour
	linkLife    = time.Hour
	// maxSessions is for each login. One more ends the oldest.
	maxSessions = 20
	maxSignIn   = 4 << 10
)

// A digest is the hash of a token. Sessions are looked up by it, so that timing reveals nothing of a token.
type digest [sha256.Size]byte

func digestOf(token string) digest { return sha256.Sum256([]byte(token)) }

// A session is one browser's NATS connection.
type session struct {
	Name string `json:"name"`
	Role string `json:"role"`

	key   digest
	conn  *nats.Conn
	began time.Time
	// expiry is guarded by the mutex of sessions.
	expiry *time.Timer
}

type sessions struct {
	mu   sync.Mutex
	open map[digest]*session
}

func (all *sessions) begin(s *session) (token string) {
	token = rand.Text()
	s.key, s.began = digestOf(token), time.Now()
	all.mu.Lock()
	all.open[s.key], s.expiry = s, time.AfterFunc(sessionLife, func() { all.end(s) })
	var own []*session
	for _, other := range all.open {
		if other.Name == s.Name {
			own = append(own, other)
		}
	}
	all.mu.Unlock()
	if len(own) > maxSessions {
		all.end(slices.MinFunc(own, func(a, b *session) int { return a.began.Compare(b.began) }))
	}
	return token
}

func (all *sessions) end(s *session) {
	all.mu.Lock()
	defer all.mu.Unlock()
	delete(all.open, s.key)
	s.expiry.Stop() // A live timer would keep the connection's buffers in memory.
	s.conn.Close()
}

func (all *sessions) of(r *http.Request) (*session, error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if s := all.open[digestOf(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))]; s != nil && !s.conn.IsClosed() {
		return s, nil
	}
	return nil, httpauth.Errorf(connect.CodeUnauthenticated, "your session has ended: sign in again")
}

// Close ends every session.
func (all *sessions) Close() {
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, s := range all.open {
		s.conn.Close()
	}
}

// A link is a one-time token that signs a browser in without a password.
type link struct {
	mu      sync.Mutex
	key     digest
	expires time.Time
	name    string
	connect func() (*nats.Conn, error)
}

func (l *link) issue(name string, connect func() (*nats.Conn, error)) (token string) {
	token = rand.Text()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.key = digestOf(token)
	l.expires = time.Now().Add(linkLife)
	l.name = name
	l.connect = connect
	return token
}

var errLink = errors.New("that link has been used or has expired: it works once, within an hour, on the server's own machine")

func (l *link) redeem(token string) (name string, conn *nats.Conn, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if digestOf(token) != l.key || time.Now().After(l.expires) {
		return "", nil, connect.NewError(connect.CodeUnauthenticated, errLink)
	}
	l.expires = time.Time{}
	conn, err = l.connect()
	return l.name, conn, err
}

func (c *Console) signIn(r *http.Request) (any, error) {
	var given struct{ Name, Password, Link string }
	body, err := read(r, maxSignIn)
	if err == nil {
		err = decode(body, &given)
	}
	s := &session{Name: given.Name}
	switch {
	case err != nil:
	case given.Link != "" && c.auth.Local(r):
		s.Name, s.conn, err = c.link.redeem(given.Link)
	case given.Link != "":
		err = connect.NewError(connect.CodeUnauthenticated, errLink)
	case given.Name == "":
		err = httpauth.Errorf(connect.CodeUnauthenticated, "give an operator's name and password")
	default:
		var attempt *httpauth.Attempt
		if attempt, err = c.auth.Admit(r, given.Name); err == nil {
			s.conn, err = attempt.Open(given.Password)
		}
	}
	if err != nil {
		return nil, err
	}
	if err = httpauth.Probe(s.conn, adminapi.Subject("none")); errors.Is(err, nats.ErrPermissionViolation) {
		err = httpauth.Errorf(connect.CodePermissionDenied,
			"%s can send requests, but is not an operator: the console needs a login listed under `operators`", s.Name)
	} else if err == nil {
		s.Role, err = roleOf(r.Context(), s.conn)
	}
	if err != nil {
		s.conn.Close()
		return nil, err
	}
	return map[string]string{"token": c.begin(s), "name": s.Name, "role": s.Role}, nil
}

// roleOf asks for a login's role. It decides only which pages are offered.
func roleOf(ctx context.Context, conn *nats.Conn) (string, error) {
	role, err := adminapi.New(conn).GetRole(ctx, new(adminv1.Empty))
	if err != nil {
		return "", errSilent
	}
	return role.Name, nil
}
