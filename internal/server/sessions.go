package server

import (
	"context"
	"time"

	"github.com/sluice-run/sluice/internal/audit"
	"github.com/sluice-run/sluice/internal/sessions"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/stages/dispatch"
)

// startSessions returns the manager of session records, and starts the reconciler.
func (s *Server) startSessions(st *store.Store, ledger *audit.Ledger) *sessions.Manager {
	manager := &sessions.Manager{Store: st, Keep: time.Duration(s.Config.Retention.Snapshots)}
	if s.Only == nil {
		reconciler := &sessions.Reconciler{
			Manager: manager,
			Ledger:  ledger,
			Lease:   time.Duration(s.Config.Dispatch.Lease),
			Name:    s.Config.Dispatch.Name,
			Log:     s.Log,
		}
		s.background(reconciler.Run)
	}
	return manager
}

func (s *Server) newSessionManager(ctx context.Context, st *store.Store, worker store.Worker) (*dispatch.SessionManager, error) {
	// With no key file, the keys are derived from a secret that is stored in NATS, beside the images.
	secret, err := st.FingerprintKey(ctx)
	if s.Config.Sessions.KeyFile != "" {
		secret, err = s.Config.Sessions.Key()
	}
	if err != nil {
		return nil, err
	}
	if s.lasts() {
		s.auditKeys(ctx, st, "session", secretID(secret))
	}
	cache, err := s.openVolumeCache()
	if err != nil {
		return nil, err
	}
	return dispatch.NewSessionManager(dispatch.SessionManagerConfig{
		Store: st, ID: worker.ID, Name: worker.Name, Room: s.Config.Sessions.PerWorker, Secret: secret, MemoryMB: s.Config.Dispatch.MemoryMB,
		Lease: time.Duration(s.Config.Dispatch.Lease), Drain: time.Duration(s.Config.Dispatch.Drain),
		Ephemeral: s.Only != nil || s.Private, Shared: s.sharesHost(), Cache: cache, Observe: s.monitor.Turned,
		ObserveSave: func(outcome string, took time.Duration) { s.monitor.Handled("save", outcome, took) },
	})
}
