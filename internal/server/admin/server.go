package admin

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice-run/sluice/internal/audit"
	"github.com/sluice-run/sluice/internal/nats/rpc"
	"github.com/sluice-run/sluice/internal/policy"
	"github.com/sluice-run/sluice/internal/server/adminapi"
	"github.com/sluice-run/sluice/internal/signing"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/pipeline"
	"github.com/sluice-run/sluice/plugins"
	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/stages/analysis/analyze"
)

// timeLimit bounds one operation.
const timeLimit = 5 * time.Minute

// A Server answers operators. It runs beside the admission stage.
type Server struct {
	Store    *store.Store
	Ledger   *audit.Ledger
	Policies *policy.Cache
	// Host tries each plugin that is pushed.
	Host                   *plugins.Host
	PolicyKeys, PluginKeys signing.Trusted
	// Languages and Development are what the front and admission would use for a sample.
	Languages   func(ctx context.Context, template string) ([]sandboxes.Language, error)
	Development bool
	Log         *slog.Logger

	looks           looks
	shadows         shadows
	pluginCacheOnce sync.Once
	pluginCache     *analyze.PluginCache
}

// Start answers until stop is called.
func (s *Server) Start() (stop func(), err error) {
	handlers := []handler{
		PutBlob.with(s.putBlob), GetBlob.with(s.getBlob), DeleteBlob.with(s.deleteBlob),
		PushPolicy.with(s.pushPolicy), GetPolicy.with(s.getPolicy), ReplayPolicy.with(s.replay),
		PushPlugin.with(s.pushPlugin), PushTemplate.with(s.pushTemplate),
		List.with(s.list), Rollback.with(s.rollback), Remove.with(s.remove),
		Approvals.with(s.approvals), Review.with(s.review), Approve.with(s.approve), Reject.with(s.reject),
		Halt.with(s.halt), Purge.with(s.purge),
		Usage.with(s.usage), SearchAudit.with(s.search), ExportAudit.with(s.export), GetStatus.with(s.status),
		Executions.with(s.executions), Inspect.with(s.inspect), CheckPolicy.with(s.checkPolicy), EvaluatePolicy.with(s.evaluatePolicy),
	}
	var services []*rpc.Service
	s.shadows.complain.Interval = time.Minute
	stop = func() {
		s.shadows.stopped.Store(true)
		for _, service := range services {
			service.Wait()
		}
	}
	for subject, answer := range map[string]func(*nats.Msg){
		adminapi.Subject("*"):                             func(msg *nats.Msg) { s.answer(handlers, msg) },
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

func (s *Server) answer(handlers []handler, msg *nats.Msg) {
	ctx, cancel := context.WithTimeout(context.Background(), timeLimit)
	defer cancel()
	var reply any
	i := slices.IndexFunc(handlers, func(h handler) bool { return adminapi.Subject(h.name) == msg.Subject })
	switch actor, err := rpc.Caller(msg); {
	case err != nil:
		reply = failure(err)
	case i < 0:
		reply = failure(fmt.Errorf("there is no operation %s", msg.Subject))
	default:
		reply = handlers[i].serve(ctx, actor, msg.Data)
	}
	data, err := json.Marshal(reply)
	if limit := s.Store.Conn.MaxPayload() - store.Headroom; err == nil && int64(len(data)) > limit {
		data, err = json.Marshal(failure(fmt.Errorf("the reply is %d bytes, and the NATS server's max_payload allows %d: ask for less", len(data), limit)))
	}
	if err == nil && msg.Reply != "" {
		err = msg.Respond(data)
	}
	if err != nil {
		s.Log.Warn("cannot reply to an operator", "subject", msg.Subject, "error", err)
	}
}

func (s *Server) usage(ctx context.Context, _ string, query UsageQuery) ([]audit.Total, error) {
	if err := s.Ledger.Sync(ctx); err != nil {
		return nil, err
	}
	return s.Ledger.Usage(query.Filter, query.By)
}

func (s *Server) search(ctx context.Context, _ string, search audit.Search) (audit.Found, error) {
	return s.Ledger.Search(ctx, search)
}

func (s *Server) export(ctx context.Context, _ string, export audit.Export) (audit.Exported, error) {
	return s.Ledger.Export(ctx, export)
}
