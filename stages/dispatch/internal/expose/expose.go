// Package expose serves one port of a session's sandbox as a preview. It speaks
// HTTP to both sides, so that no byte of the program's reaches a viewer, or NATS,
// unless DLP has released it and the audit log has the request.
package expose

import (
	"context"
	"errors"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/sluice-run/sluice/internal/preview"
	"github.com/sluice-run/sluice/internal/store"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/stages/dispatch/internal/release"
)

// Limits of one preview.
const (
	// maxBody bounds a request's body, and a response's once it is decoded.
	maxBody    = 64 << 20
	maxMessage = 4 << 20
	maxHeader  = 64 << 10
	// answerWithin bounds a response that is not a stream, from request to last byte.
	answerWithin = 5 * time.Minute
	// startWait is how long a request waits for something to listen on the port.
	startWait = 3 * time.Second
	// Each request costs a synced write.
	perSecond, burst = 100, 2000
)

// Config says what is exposed.
type Config struct {
	Store   *store.Store
	Box     sandboxes.Dialer
	Port    int
	Tenant  string
	Session string
	Worker  string
	Log     *slog.Logger
}

// Terms are what the turn that asked for a preview was granted.
type Terms struct {
	// ID is the turn's.
	ID      string
	Expires time.Time
	// Revision is that of the turn's policy.
	Revision string
	// NewClient returns a gate under the turn's policy revision that knows the session's secrets.
	NewClient func() *release.Client
}

// A Preview is an exposed port. It is safe for concurrent use.
type Preview struct {
	Config
	URL string

	id        string
	life      context.Context
	end       context.CancelFunc
	server    *http.Server
	transport *http.Transport
	pace      *rate.Limiter

	mu     sync.Mutex
	terms  Terms
	expiry *time.Timer
	// reign ends when another policy revision takes over, or with life. Streams and WebSockets end with it.
	reign    context.Context
	endReign context.CancelFunc
}

// Open exposes a port at a new address, until it expires or is closed.
func Open(ctx context.Context, config Config, terms Terms) (*Preview, error) {
	base, err := preview.AskBase(ctx, config.Store.Conn)
	if err != nil {
		return nil, err
	}
	token := preview.NewToken()
	p := &Preview{Config: config, URL: base.URL(token), id: preview.ID(token), pace: rate.NewLimiter(perSecond, burst), terms: terms}
	listener, err := preview.Listen(ctx, config.Store.Conn, token)
	if err != nil {
		return nil, err
	}
	if err := p.note(ctx, terms, "opened", expiring(terms)); err != nil {
		_ = listener.Close()
		return nil, err
	}
	p.life, p.end = context.WithCancel(context.WithoutCancel(ctx))
	p.reign, p.endReign = context.WithCancel(p.life)
	context.AfterFunc(p.life, func() { _ = listener.Close() })
	// With a connection for each request, nothing that the program sends can arrive unasked.
	p.transport = &http.Transport{
		DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: maxHeader, ResponseHeaderTimeout: answerWithin,
		DialContext: func(context.Context, string, string) (net.Conn, error) { return p.dial() },
	}
	p.server = &http.Server{
		Handler: p, MaxHeaderBytes: maxHeader, ReadHeaderTimeout: time.Minute, IdleTimeout: time.Minute,
		BaseContext: func(net.Listener) context.Context { return p.life }, ErrorLog: log.New(io.Discard, "", 0),
	}
	go p.server.Serve(listener) //nolint:errcheck // It returns only when it is closed.
	p.mu.Lock()
	defer p.mu.Unlock()
	p.expiry = time.AfterFunc(time.Until(terms.Expires), func() { p.close("expired") })
	return p, nil
}

// dial waits for a program that is starting or restarting.
func (p *Preview) dial() (net.Conn, error) {
	// A dial outlasts a request that has been given up, and waits while the sandbox has no connection to spare.
	ctx, cancel := context.WithTimeout(p.life, answerWithin)
	defer cancel()
	for giveUp := time.Now().Add(startWait); ; time.Sleep(50 * time.Millisecond) {
		conn, err := p.Box.Dial(ctx, p.Port)
		if !errors.Is(err, sandboxes.ErrRefused) || time.Now().After(giveUp) {
			return conn, err
		}
	}
}

// Renew puts a preview under new terms, and reports whether it was still open.
func (p *Preview) Renew(ctx context.Context, terms Terms) (bool, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.expiry.Stop() {
		return false, nil
	}
	var err error
	if !terms.Expires.Equal(p.terms.Expires) {
		err = p.note(ctx, terms, "renewed", expiring(terms))
	}
	if err != nil { // Its life stays as it was recorded, but the policy takes over all the same.
		terms.Expires = p.terms.Expires
	}
	if terms.Revision != p.terms.Revision {
		p.endReign()
		p.reign, p.endReign = context.WithCancel(p.life)
	}
	p.terms = terms
	p.expiry.Reset(time.Until(p.terms.Expires))
	return true, err
}

// Terms returns those in force.
func (p *Preview) Terms() Terms {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.terms
}

// Close ends the preview and all its connections. It may be called twice.
func (p *Preview) Close() { p.close("closed") }

func (p *Preview) close(outcome string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.life.Err() != nil {
		return
	}
	p.expiry.Stop()
	p.end()
	_ = p.server.Close()
	if err := p.note(p.life, p.terms, outcome, map[string]string{}); err != nil {
		p.Log.Warn("cannot record the end of a preview", "tenant", p.Tenant, "session", p.Session, "error", err)
	}
}

func expiring(terms Terms) map[string]string {
	return map[string]string{"expires": terms.Expires.UTC().Format(time.RFC3339)}
}

func (p *Preview) note(ctx context.Context, terms Terms, outcome string, details map[string]string) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 30*time.Second)
	defer cancel()
	details["session"], details["port"], details["preview"] = p.Session, strconv.Itoa(p.Port), p.id
	return p.Store.Journal.Note(ctx, &sluicev1.Note{
		Kind: preview.NoteKind, Tenant: p.Tenant, Id: terms.ID, Actor: p.Worker, Outcome: outcome, Details: details,
	})
}
