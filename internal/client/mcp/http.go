package mcp

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/request"
	"github.com/sluice-run/sluice/proto/wire"
)

const (
	// idleTimeout ends the MCP session of a client that left without saying so.
	idleTimeout = 2 * time.Hour
	// maxSessions bounds the MCP sessions of one login at one process.
	maxSessions = 200
)

// A Login is the connection that a caller's requests share.
type Login struct {
	// Client tells one login from another.
	Client *sluice.Client
	// Connected ends when the connection does.
	Connected context.Context
	// Hold keeps the connection open until release is called.
	Hold func() (release func())
}

// An Endpoint serves MCP over streamable HTTP. Each login has a table of sessions of its own, so another's session id
// means nothing to it.
type Endpoint struct {
	version string
	open    context.Context
	close   context.CancelFunc

	mu       sync.Mutex
	logins   map[*sluice.Client]*loginSessions
	sessions sync.WaitGroup
}

type loginSessions struct {
	handler *mcp.StreamableHTTPHandler
	count   int
}

// NewEndpoint returns an endpoint, which must be closed.
func NewEndpoint(version string) *Endpoint {
	open, stop := context.WithCancel(context.Background())
	return &Endpoint{version: version, open: open, close: stop, logins: map[*sluice.Client]*loginSessions{}}
}

// Close ends the MCP sessions, and the sandboxes that they opened.
func (e *Endpoint) Close() {
	e.mu.Lock()
	e.close()
	e.mu.Unlock()
	e.sessions.Wait()
}

// Serve answers a request whose login, Origin and Host have been checked.
func (e *Endpoint) Serve(w http.ResponseWriter, r *http.Request, login Login) {
	if _, err := defaultsOf(r.URL); err != nil {
		http.Error(w, "the URL's query: "+err.Error(), http.StatusBadRequest)
		return
	}
	e.sessionsOf(login).handler.ServeHTTP(w, r)
}

func (e *Endpoint) sessionsOf(login Login) *loginSessions {
	e.mu.Lock()
	defer e.mu.Unlock()
	if own := e.logins[login.Client]; own != nil {
		return own
	}
	own := new(loginSessions)
	own.handler = mcp.NewStreamableHTTPHandler(func(r *http.Request) *mcp.Server { return e.newServer(r, login, own) },
		// The library's own check of the Host would refuse a proxy on this machine, even with a key.
		&mcp.StreamableHTTPOptions{SessionTimeout: idleTimeout, DisableLocalhostProtection: true, MaxRequestBodyBytes: request.MaxBytes})
	e.logins[login.Client] = own
	context.AfterFunc(login.Connected, func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		delete(e.logins, login.Client)
	})
	return own
}

// newServer returns the server of one MCP session, which holds nothing until it has been initialised.
func (e *Endpoint) newServer(r *http.Request, login Login, own *loginSessions) *mcp.Server {
	defaults, _ := defaultsOf(r.URL) // Serve has checked them.
	s := newServer(Config{Client: login.Client, Defaults: defaults, Shared: true, Version: e.version})
	s.mcp.AddReceivingMiddleware(func(next mcp.MethodHandler) mcp.MethodHandler {
		return func(ctx context.Context, method string, call mcp.Request) (mcp.Result, error) {
			result, err := next(ctx, method, call)
			if session, ok := call.GetSession().(*mcp.ServerSession); ok && err == nil && method == "initialize" {
				if err := e.keep(s, session, login, own); err != nil {
					go session.Close() // It waits for this call, and has nothing to report.
					return nil, err
				}
			}
			return result, err
		}
	})
	return s.mcp
}

// keep holds a login for as long as its MCP session lasts, and cleans up after it.
func (e *Endpoint) keep(s *server, session *mcp.ServerSession, login Login, own *loginSessions) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	switch {
	case e.open.Err() != nil:
		return errors.New("the server is stopping: connect again")
	case own.count >= maxSessions:
		return fmt.Errorf("this login has %d MCP sessions open: close one, or wait until one has been idle for %s",
			maxSessions, idleTimeout)
	}
	own.count++
	release := login.Hold()
	end := func() {
		s.stop()
		_ = session.Close() // It has nothing to report.
	}
	e.sessions.Go(func() {
		defer release()
		defer context.AfterFunc(e.open, end)()
		defer context.AfterFunc(login.Connected, end)()
		_ = session.Wait() // However it ended, the client has gone.
		s.closeAll()
		e.mu.Lock()
		defer e.mu.Unlock()
		own.count--
	})
	return nil
}

// defaultsOf reads from a URL's query what `sluice mcp` takes as flags.
func defaultsOf(address *url.URL) (*sluice.Request, error) {
	query, err := url.ParseQuery(address.RawQuery)
	if err != nil {
		return nil, err
	}
	fields := map[string]any{}
	for name := range query {
		switch value := query.Get(name); name {
		case "template", "backend", "session", "user", "timeout":
			fields[name] = value
		case "memory_mb", "cpus", "root":
			fields[name] = json.RawMessage(value)
		default:
			return nil, fmt.Errorf("it takes template, backend, memory_mb, cpus, root, timeout, session and user, and not %.40q", name)
		}
	}
	data, err := json.Marshal(fields)
	if err != nil {
		return nil, errors.New("memory_mb and cpus are numbers, and root is true or false")
	}
	defaults := new(sluice.Request)
	return defaults, wire.JSON.Unmarshal(data, defaults)
}
