package server

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice-run/sluice/internal/nats/broker"
	"github.com/sluice-run/sluice/internal/server/adminapi"
	"github.com/sluice-run/sluice/internal/server/console"
	"github.com/sluice-run/sluice/internal/server/httpapi"
	"github.com/sluice-run/sluice/internal/server/httpauth"
)

// Values of [Options.HTTP] that are not addresses.
const (
	// HTTPAuto is UsualHTTP, or a free port if that is taken, in a process that embeds NATS. In another it is off.
	HTTPAuto = "auto"
	HTTPOff  = "off"
)

// UsualHTTP is the address that [HTTPAuto] tries first.
const UsualHTTP = "127.0.0.1:4280"

// web is the process's one HTTP listener.
type web struct {
	addr         net.Addr
	url, console string
	hosts        []virtualHost
}

// A virtualHost takes every request to the hosts that it claims.
type virtualHost struct {
	claims  func(host string) bool
	handler http.Handler
}

// HTTPAddr returns where HTTP is served, or nil.
func (s *Server) HTTPAddr() net.Addr { return s.web.addr }

// HTTPURL returns the scheme and address of the HTTP listener, or "".
func (s *Server) HTTPURL() string { return s.web.url }

// serveHosts gives a handler every request to some hosts, whatever its path. A
// host is in lower case, with no port or final dot. It is called before [Server.serveHTTP].
func (s *Server) serveHosts(claims func(host string) bool, handler http.Handler) {
	s.web.hosts = append(s.web.hosts, virtualHost{claims, handler})
}

func hostOf(r *http.Request) string {
	return strings.TrimSuffix(strings.ToLower((&url.URL{Host: r.Host}).Hostname()), ".")
}

// byHost routes each request to the virtual host that claims it, or else to own.
func (w *web) byHost(own http.Handler) http.Handler {
	return http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		for _, virtual := range w.hosts {
			if virtual.claims(hostOf(r)) {
				virtual.handler.ServeHTTP(out, r)
				return
			}
		}
		own.ServeHTTP(out, r)
	})
}

// ConsoleURL returns the console's address, or "" if this process has none. On a
// loopback server with no operators, it signs one browser in as the administrator.
func (s *Server) ConsoleURL() string { return s.web.console }

// listenHTTP returns nil if the process is to have no listener.
func (s *Server) listenHTTP() (net.Listener, error) {
	switch {
	case s.HTTP == "" || s.HTTP == HTTPOff || (s.HTTP == HTTPAuto && s.embedded == nil):
		return nil, nil
	case s.HTTP != HTTPAuto:
		return net.Listen("tcp", s.HTTP)
	}
	if listener, err := net.Listen("tcp", UsualHTTP); err == nil {
		return listener, nil
	}
	return net.Listen("tcp", "127.0.0.1:0")
}

func (s *Server) serveHTTP() error {
	listener, err := s.listenHTTP()
	if err != nil {
		return fmt.Errorf("--http takes HOST:PORT, %s or %s: %w", HTTPAuto, HTTPOff, err)
	}
	if listener == nil {
		return nil
	}
	routes := http.NewServeMux()
	server := &http.Server{
		Handler: s.web.byHost(routes), ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 64 << 10,
		Protocols: new(http.Protocols), ErrorLog: slog.NewLogLogger(s.Log.Handler(), slog.LevelDebug),
	}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetHTTP2(true)
	server.Protocols.SetUnencryptedHTTP2(true) // gRPC needs HTTP/2, with or without TLS.
	scheme, serve := "http://", server.Serve
	if c := s.Config.HTTP; c.CertFile != "" {
		certificate, err := tls.LoadX509KeyPair(c.CertFile, c.KeyFile)
		if err != nil {
			_ = listener.Close()
			return fmt.Errorf("http.cert_file and http.key_file: %w", err)
		}
		server.TLSConfig = &tls.Config{Certificates: []tls.Certificate{certificate}}
		scheme = "https://"
		serve = func(listener net.Listener) error { return server.ServeTLS(listener, "", "") }
	}
	s.web.addr, s.web.url = listener.Addr(), scheme+listener.Addr().String()
	s.monitorRoutes(routes)
	disconnect := func() {}
	if s.embedded != nil || s.has(broker.Admission) {
		disconnect = s.callerRoutes(routes)
	}
	go serve(listener) //nolint:errcheck // It returns only when it is closed.
	// It closes last, so that a probe sees "draining" and not a dead process.
	s.undo = slices.Insert(s.undo, 0, func() {
		// The results of the runs that drained may still be on their way out.
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		defer cancel()
		_ = server.Shutdown(ctx)
		_ = server.Close()
		disconnect()
	})
	return nil
}

// callerRoutes adds the API and the console, and returns a function that closes their connections to NATS.
func (s *Server) callerRoutes(routes *http.ServeMux) (disconnect func()) {
	auth := &httpauth.Authenticator{
		Connect: s.Remote.ConnectAs, Loopback: s.web.addr.(*net.TCPAddr).IP.IsLoopback(), Log: s.Log,
	}
	for _, proxy := range s.Config.HTTP.TrustedProxies {
		auth.TrustedProxies = append(auth.TrustedProxies, netip.Prefix(proxy))
	}
	if s.embedded != nil {
		auth.Connect = s.embedded.ConnectAs
	}
	if !auth.Loopback && s.Config.HTTP.CertFile == "" {
		s.Log.Warn("passwords and code sent to --http cross the network in the clear: set http.cert_file, or put a TLS proxy in front")
	}
	api, pages := httpapi.New(auth, s.Config.TenantOf), console.New(auth)
	api.Mount(routes)
	pages.Mount(routes)
	s.serveE2B(routes, api)
	s.mcpRoutes(routes, api)
	s.web.console = s.web.url + console.Path
	// When operators have logins, no sign-in link is made: anyone who read the log could bypass them.
	if s.embedded != nil && auth.Loopback && len(s.Config.Operators) == 0 {
		s.web.console = s.web.url + pages.Link("sluice-"+adminapi.Admin, func() (*nats.Conn, error) {
			return s.embedded.Connect(adminapi.Admin)
		})
	}
	return func() { api.Close(); pages.Close() }
}
