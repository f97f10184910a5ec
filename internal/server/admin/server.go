// Package admin serves the admin API, which proto/sluice/admin/v1 defines: policy, plugins,
// templates, approvals, usage and audit. A caller's role comes from the subject, to which
// its NATS account maps all its calls.
package admin

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice-run/sluice/internal/apikeys"
	"github.com/sluice-run/sluice/internal/audit"
	"github.com/sluice-run/sluice/internal/nats/callout"
	"github.com/sluice-run/sluice/internal/nats/rpc"
	"github.com/sluice-run/sluice/internal/policy"
	"github.com/sluice-run/sluice/internal/server/adminapi"
	"github.com/sluice-run/sluice/internal/signing"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/internal/store/scrub"
	"github.com/sluice-run/sluice/pipeline"
	"github.com/sluice-run/sluice/plugins"
	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/stages/analysis/analyze"
)

// A Server answers operators. It runs beside the admission stage.
type Server struct {
	Store    *store.Store
	Ledger   *audit.Ledger
	Policies *policy.Cache
	Keys     *apikeys.Keys
	Tokens   *callout.Service
	// Host tries each plugin that is pushed.
	Host                   *plugins.Host
	PolicyKeys, PluginKeys signing.Trusted
	// Languages and Development are what admission would use. They serve dry runs of policy.
	Languages   func(ctx context.Context, template string) ([]sandboxes.Language, error)
	Development bool
	// KeepAudit is how long the audit log is kept, or zero if for ever.
	KeepAudit time.Duration
	Log       *slog.Logger

	refusals        *audit.Recorder
	inspections     recent[inspection]
	exports         recent[export]
	shadows         shadows
	scrubs          *scrub.Queue
	pluginCacheOnce sync.Once
	pluginCache     *analyze.PluginCache
}

// Start answers until stop is called.
func (s *Server) Start() (stop func(), err error) {
	var services []*rpc.Service
	s.refusals = audit.NewRecorder(s.Store, "operator", "", s.Log)
	s.shadows.complain.Interval = time.Minute
	s.scrubs = scrub.Start(s.Store, s.Log)
	stop = func() {
		s.scrubs.Close() // First, so that no purge goes on waiting for it.
		s.shadows.stopped.Store(true)
		for _, service := range services {
			service.Wait()
		}
		s.refusals.Flush()
	}
	for subject, answer := range map[string]func(*nats.Msg){
		adminapi.RoleSubject("*", "*"):                    s.answer,
		adminapi.Subject("*"):                             s.answer,
		pipeline.SeenSubject(pipeline.StepHeld, "*", "*"): s.announceHeld,
		pipeline.SeenSubject(pipeline.StepDone, "*", "*"): s.shadow,
	} {
		service, err := rpc.Serve(s.Store.Conn, subject, "admin", answer)
		if err != nil {
			stop()
			return nil, err
		}
		services = append(services, service)
	}
	return stop, nil
}
