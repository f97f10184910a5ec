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

// offerPreviews lets workers open previews, if browsers can reach the listener by such a name.
func (s *Server) offerPreviews() error {
	own, err := url.Parse(s.HTTPURL())
	switch {
	case s.previews == nil || s.HTTPAddr() == nil:
		return nil
	case s.Config.Previews.URL != "":
		return s.previews.Offer(s.Config.Previews.URL)
	case err == nil && broker.IsLoopback(own.Hostname()):
		return s.previews.Offer(preview.Base(own.Scheme + "://*.localhost:" + own.Port()))
	}
	return nil
}
