package server

import (
	"context"

	"github.com/sluice-run/sluice/internal/apikeys"
	"github.com/sluice-run/sluice/internal/nats/broker"
	"github.com/sluice-run/sluice/internal/nats/callout"
	"github.com/sluice-run/sluice/internal/store"
)

// serves reports whether others than whoever started the process can be its clients.
func (s *Server) serves() bool { return s.Only == nil && !s.Private }

// startTokens lets clients log in with API keys.
func (s *Server) startTokens(st *store.Store) (*apikeys.Keys, *callout.Service, error) {
	keys := apikeys.Open(st)
	tokens := &callout.Service{Conn: st.Conn, Verifiers: []callout.Verifier{keys}, Log: s.Log}
	if !s.serves() {
		return keys, tokens, nil
	}
	if s.embedded != nil && !s.Config.HasUsers() { // Such a server listens only on loopback, and needs no login at all.
		tokens.OpenTenant = broker.OpenTenant(s.Config)
	}
	stop, err := tokens.Start()
	if err != nil {
		return nil, nil, err
	}
	s.onClose(stop)
	s.background(func(ctx context.Context) { tokens.Watch(ctx, keys.Any) })
	return keys, tokens, nil
}
