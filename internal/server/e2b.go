package server

import (
	"context"
	"crypto/ed25519"
	"crypto/hmac"
	"crypto/sha256"
	"net/http"
	"slices"

	"github.com/sluice-run/sluice/internal/server/e2bapi"
	"github.com/sluice-run/sluice/internal/server/httpapi"
	"github.com/sluice-run/sluice/internal/store"
)

// prepareE2B gathers what E2B's API needs of the admission stage. Its secret is derived from the audit key, which every
// admission process has, and which is in neither the store nor a backup of it.
func (s *Server) prepareE2B(st *store.Store, auditKey ed25519.PrivateKey) {
	mac := hmac.New(sha256.New, auditKey.Seed())
	mac.Write([]byte("sluice e2b access tokens"))
	s.e2b = &e2bapi.Config{
		Secret: mac.Sum(nil),
		Directory: func(ctx context.Context) (all []e2bapi.Listing, err error) {
			rows, err := st.Sessions.List(ctx, "")
			for _, row := range rows {
				all = append(all, e2bapi.Listing{Tenant: row.Tenant, Session: row.Name, Annotations: row.Record.Session.Annotations})
			}
			return all, err
		},
		HasTemplate: func(ctx context.Context, name string) bool {
			_, err := s.languages(ctx, name)
			return err == nil
		},
		HasRoot: func() bool {
			return slices.ContainsFunc(st.Workers.Backends(), func(backend store.Backend) bool { return backend.Root })
		},
	}
}

// serveE2B adds the routes and the hosts of E2B's API. Its hosts are below the previews' domain, so they come first.
func (s *Server) serveE2B(routes *http.ServeMux, logins *httpapi.API) {
	if s.e2b == nil {
		return
	}
	s.e2b.Logins, s.e2b.Previews, s.e2b.PreviewBase = logins, s.previews, s.previewBase()
	api := e2bapi.New(*s.e2b)
	api.Mount(routes)
	s.web.hosts = slices.Insert(s.web.hosts, 0, virtualHost{api.Claims, api.Hosts()})
}
