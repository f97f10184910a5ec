// Package servertest starts a whole Sluice inside a test's own process, where
// the race detector sees it.
package servertest

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/config"
	"github.com/sluice-run/sluice/internal/nats/broker"
	"github.com/sluice-run/sluice/internal/server"
	"github.com/sluice-run/sluice/internal/server/adminapi"
	"github.com/sluice-run/sluice/internal/testutil/testenv"
	"github.com/sluice-run/sluice/plugins"
	"github.com/sluice-run/sluice/policies"
)

// A Server is a running service with a client of tenant "default" and an administrator.
type Server struct {
	*server.Server
	// Client is nil if the configuration has users.
	Client *sluice.Client
	Conn   *nats.Conn
	Admin  *nats.Conn
}

// sharedHost loads each analyzer once for all of a package's tests, since that takes
// seconds under the race detector.
var sharedHost = sync.OnceValues(func() (*plugins.Host, error) {
	return plugins.NewHost(context.Background(), plugins.Config{Timeout: time.Minute})
})

// Options returns those of a server on loopback with the `local` back end and no pool.
func Options(tb testing.TB) server.Options {
	tb.Helper()
	settings := config.Default()
	settings.Dispatch.Backends, settings.Dispatch.Pool.Max = []string{"local"}, 0
	settings.Dispatch.Agent, settings.Dispatch.Templates = testenv.Agent(tb), tb.TempDir()
	host, err := sharedHost()
	if err != nil {
		tb.Fatal(err)
	}
	return server.Options{
		Config: settings, Stages: broker.Stages, Listen: "127.0.0.1:0", DataDir: tb.TempDir(), Host: host,
		Log: slog.New(slog.NewTextHandler(tb.Output(), nil)),
	}
}

// Start starts a service, which closes when the test ends.
func Start(tb testing.TB, options server.Options) *Server {
	tb.Helper()
	running, err := server.Start(tb.Context(), options)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(running.Close)
	s := &Server{Server: running}
	if running.Embedded() == nil {
		return s
	}
	s.Admin = Connect(tb, broker.Remote{URL: s.URL(), DataDir: options.DataDir}, adminapi.Admin)
	if !options.Config.HasUsers() {
		s.Conn = Connect(tb, broker.Remote{URL: s.URL()}, "client")
		s.Client = sluice.New(s.Conn, broker.DefaultTenant)
	}
	return s
}

// URL returns where the embedded NATS server listens.
func (s *Server) URL() string { return s.Embedded().URL() }

// Join returns the options of a further process that runs some stages on this server.
func (s *Server) Join(stages ...string) server.Options {
	options := s.Options
	options.Stages, options.Listen, options.PolicyDir = stages, "", ""
	options.Remote = broker.Remote{URL: s.URL(), DataDir: s.DataDir}
	return options
}

// Connect returns a connection that closes when the test ends.
func Connect(tb testing.TB, remote broker.Remote, role string, options ...nats.Option) *nats.Conn {
	tb.Helper()
	conn, err := remote.Connect(role, options...)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(conn.Close)
	return conn
}

// Policy writes the default bundle with some files added or replaced, and returns its folder.
func Policy(tb testing.TB, files map[string]string) string {
	tb.Helper()
	dir, bundle := tb.TempDir(), policies.Default()
	for name, text := range files {
		bundle[name] = []byte(text)
	}
	for name, content := range bundle {
		if err := os.WriteFile(filepath.Join(dir, name), content, 0o644); err != nil {
			tb.Fatal(err)
		}
	}
	return dir
}
