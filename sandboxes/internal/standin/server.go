package standin

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
)

// A Server is an HTTP server on loopback that fails when it is told to.
type Server struct {
	URL string

	server  *httptest.Server
	handler http.Handler

	mu     sync.Mutex
	down   bool
	faults []*fault
}

type fault struct {
	match   func(*http.Request) bool
	left    int
	instead http.Handler
}

// Serve starts a server, which is closed with the test.
func Serve(tb testing.TB, handler http.Handler) *Server {
	s := &Server{handler: handler}
	s.server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { s.choose(r).ServeHTTP(w, r) }))
	s.URL = s.server.URL
	tb.Cleanup(func() {
		s.Down()
		s.server.Close()
	})
	return s
}

var hangUp = http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })

func (s *Server) choose(r *http.Request) http.Handler {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.down {
		return hangUp
	}
	for _, f := range s.faults {
		if f.left > 0 && f.match(r) {
			f.left--
			return f.instead
		}
	}
	return s.handler
}

// Cut breaks the connections that are open, but for those that were hijacked.
func (s *Server) Cut() { s.server.CloseClientConnections() }

// Down cuts, and hangs up on every request until Up. The server keeps its port,
// so that nothing else can receive those requests.
func (s *Server) Down() {
	s.setDown(true)
	s.Cut()
}

// Up undoes Down.
func (s *Server) Up() { s.setDown(false) }

func (s *Server) setDown(down bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.down = down
}

// Fail gives the next n requests that match to another handler.
func (s *Server) Fail(match func(*http.Request) bool, n int, instead http.HandlerFunc) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults = append(s.faults, &fault{match, n, instead})
}

// LoseReply acts on the next n requests that match, and hangs up without answering.
func (s *Server) LoseReply(match func(*http.Request) bool, n int) {
	s.Fail(match, n, func(w http.ResponseWriter, r *http.Request) {
		s.handler.ServeHTTP(httptest.NewRecorder(), r)
		hangUp(w, r)
	})
}

// JSON writes a reply.
func JSON(w http.ResponseWriter, status int, reply any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(reply) // the client may have gone
}
