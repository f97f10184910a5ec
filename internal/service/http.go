package service

import (
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
)

// web is the process's one HTTP listener.
type web struct {
	addr  net.Addr
	url   string
	hosts []virtualHost
}

// A virtualHost takes every request to the hosts that it claims.
type virtualHost struct {
	claims  func(host string) bool
	handler http.Handler
}

// HTTPAddr returns where HTTP is served, or nil.
func (s *Service) HTTPAddr() net.Addr { return s.web.addr }

// HTTPURL returns the scheme and address of the HTTP listener, or "".
func (s *Service) HTTPURL() string { return s.web.url }

// serveHosts gives a handler every request to some hosts, whatever its path. A
// host is in lower case, with no port or final dot. It is called before [Service.serveHTTP].
func (s *Service) serveHosts(claims func(host string) bool, handler http.Handler) {
	s.web.hosts = append(s.web.hosts, virtualHost{claims, handler})
}

// byHost passes on to own the requests that no virtual host claims.
func (w *web) byHost(own http.Handler) http.Handler {
	return http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		host := strings.TrimSuffix(strings.ToLower((&url.URL{Host: r.Host}).Hostname()), ".")
		for _, virtual := range w.hosts {
			if virtual.claims(host) {
				virtual.handler.ServeHTTP(out, r)
				return
			}
		}
		own.ServeHTTP(out, r)
	})
}

func (s *Service) serveHTTP() error {
	if s.HTTP == "" {
		return nil
	}
	listener, err := net.Listen("tcp", s.HTTP)
	if err != nil {
		return fmt.Errorf("--http: %w", err)
	}
	s.web.addr, s.web.url = listener.Addr(), "http://"+listener.Addr().String()
	routes := http.NewServeMux()
	s.monitorRoutes(routes)
	server := &http.Server{Handler: s.web.byHost(routes), ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute}
	go server.Serve(listener) //nolint:errcheck // It returns only when it is closed.
	// It closes last, so that a probe sees "draining" and not a dead process.
	s.undo = slices.Insert(s.undo, 0, func() { _ = server.Close() })
	return nil
}
