package server

import (
	"cmp"
	"net/url"

	"github.com/nats-io/nats.go"

	"github.com/sluice-run/sluice/internal/nats/broker"
	"github.com/sluice-run/sluice/internal/preview"
)

// startPreviews routes requests for the previews' domain to a [preview.Front].
func (s *Server) startPreviews(conn *nats.Conn) {
	base := cmp.Or(s.Config.Previews.URL, "http://*.localhost")
	s.previews = preview.NewFront(conn, base)
	s.serveHosts(base.Claims, s.previews)
	s.onClose(s.previews.Close)
}

// previewBase returns where browsers can reach previews through the listener, or "".
func (s *Server) previewBase() preview.Base {
	own, err := url.Parse(s.HTTPURL())
	switch {
	case s.previews == nil || s.HTTPAddr() == nil:
		return ""
	case s.Config.Previews.URL != "":
		return s.Config.Previews.URL
	case err == nil && broker.IsLoopback(own.Hostname()):
		return preview.Base(own.Scheme + "://*.localhost:" + own.Port())
	}
	return ""
}

// offerPreviews lets workers open previews, if browsers can reach them.
func (s *Server) offerPreviews() error {
	if base := s.previewBase(); base != "" {
		return s.previews.Offer(base)
	}
	return nil
}
