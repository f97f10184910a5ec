// Package server wires stages, storage and NATS into one running process. It is
// the only package that imports every stage.
package server

import (
	"context"
	"log/slog"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/sluice-run/sluice/internal/config"
	"github.com/sluice-run/sluice/internal/nats/broker"
	"github.com/sluice-run/sluice/internal/policy"
	"github.com/sluice-run/sluice/internal/preview"
	"github.com/sluice-run/sluice/internal/server/e2bapi"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/internal/templates"
	"github.com/sluice-run/sluice/pipeline"
	"github.com/sluice-run/sluice/plugins"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/sandboxes"
)

// Options says what a process runs, and where.
type Options struct {
	Config config.Config
	Stages []string
	// Remote is the NATS server to join. If its URL is empty, one is embedded.
	Remote  broker.Remote
	Listen  string
	DataDir string
	// PolicyDir, if set, is made the live policy, and followed as it changes.
	PolicyDir string
	// HTTP is where the HTTP API, the console, health and metrics are served, if anywhere.
	HTTP string
	// Only, if set, is the one request that the process exists for. It then
	// listens nowhere, stores nothing and starts only that request's sandbox.
	Only *sluicev1.Request
	// Private says that the process listens nowhere, and serves only whoever started it.
	Private bool
	// Backends, if set, take the place of the configured ones. No flag or setting reaches it.
	Backends []sandboxes.Backend
	// Host, if set, runs the analyzers, and stays the caller's to close.
	Host *plugins.Host
	Log  *slog.Logger
}

// A Server is a running process.
type Server struct {
	Options
	embedded  *broker.Server
	policies  *policy.Cache
	host      *plugins.Host
	templates *templates.Store
	backends  []sandboxes.Backend
	monitor   *monitor
	web       web
	previews  *preview.Front
	// e2b is nil in a process without the admission stage.
	e2b *e2bapi.Config
	// stopIntake stops the intake of requests, and undo is run in reverse to close.
	stopIntake func()
	undo       []func()
	// violations receives the permission errors that NATS reports out of band.
	violations chan error
}

// Start returns once every stage asked for is taking work. The context bounds the start only.
func Start(ctx context.Context, options Options) (_ *Server, err error) {
	s := &Server{Options: options, monitor: new(monitor), stopIntake: func() {}, violations: make(chan error, 1)}
	defer func() {
		if err != nil {
			s.Close()
		}
	}()
	if err := s.startMonitor(ctx); err != nil {
		return nil, err
	}
	if err := s.openAnalyzers(ctx); err != nil {
		return nil, err
	}
	loadPolicy := sync.OnceValues(func() (loaded, error) { return load(ctx, s.PolicyDir) })
	if s.has(broker.Admission) {
		go loadPolicy() //nolint:errcheck // It is called again for its result; this overlaps it with starting NATS.
	}
	if err := s.startBroker(ctx); err != nil {
		return nil, err
	}
	stores := map[string]*store.Store{}
	for _, stage := range broker.Stages {
		if !s.has(stage) {
			continue
		}
		if stores[stage], err = s.open(ctx, stage); err != nil {
			return nil, err
		}
		if stage == broker.Admission || stage == broker.Dispatch {
			s.monitor.writers = append(s.monitor.writers, stores[stage])
		}
		if s.policies == nil {
			if err := s.share(stores[stage]); err != nil {
				return nil, err
			}
		}
	}
	if err := s.checkExposure(stores[broker.Admission]); err != nil {
		return nil, err
	}
	if s.has(broker.Dispatch) { // Early, so that pools fill while the policy compiles.
		if s.backends, err = s.openBackends(); err != nil {
			return nil, err
		}
	}
	// Closing goes in the opposite order, so DLP outlasts the runs that drain, and admission outlasts both, to
	// deliver their results.
	for _, stage := range []struct {
		name  string
		start func(context.Context, *store.Store) error
	}{
		{broker.Admission, func(ctx context.Context, st *store.Store) error { return s.startAdmission(ctx, st, loadPolicy) }},
		{broker.DLP, s.startDLP}, {broker.Dispatch, s.startDispatch}, {broker.Analysis, s.startAnalysis},
	} {
		if s.has(stage.name) {
			if err := stage.start(ctx, stores[stage.name]); err != nil {
				return nil, err
			}
		}
	}
	if s.lasts() && len(s.Stages) > 0 {
		s.auditStart(ctx, stores[s.Stages[0]])
	}
	if err := s.serveHTTP(); err != nil {
		return nil, err
	}
	return s, s.offerPreviews()
}

// Close stops taking requests, lets the work in progress finish, and stops.
func (s *Server) Close() {
	if !s.monitor.draining.Swap(true) {
		s.drainStores()
	}
	s.stopIntake()
	s.stopIntake = func() {}
	for _, undo := range slices.Backward(s.undo) {
		undo()
	}
	s.undo = nil
}

// Embedded returns the NATS server of this process, or nil.
func (s *Server) Embedded() *broker.Server { return s.embedded }

func (s *Server) has(stage string) bool { return slices.Contains(s.Stages, stage) }

// lasts reports whether what the process stores outlives it.
func (s *Server) lasts() bool { return s.Only == nil && (s.embedded == nil || s.DataDir != "") }

func (s *Server) onClose(undo func()) { s.undo = append(s.undo, undo) }

// background runs work until the server closes, and waits for it then.
func (s *Server) background(work func(context.Context)) {
	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { work(ctx) })
	s.onClose(func() { stop(); running.Wait() })
}

func (s *Server) runner(ctx context.Context, st *store.Store, step string, stage pipeline.Stage, slots int) {
	pipeline.Run(ctx, st.Journal, pipeline.Config{
		Step:    step,
		Stage:   s.monitor.Stage(step, stage, slots),
		Slots:   slots,
		Reserve: s.reserve(step, slots),
		Worker:  s.Config.Dispatch.Name,
		Lease:   time.Duration(s.Config.Dispatch.Lease),
		Drain:   time.Duration(s.Config.Dispatch.Drain),
		Observe: s.monitor.Handled,
		Log:     s.Log,
	})
}

func (s *Server) startBroker(ctx context.Context) (err error) {
	if s.Remote.URL != "" {
		return nil
	}
	s.embedded, err = broker.Start(broker.Options{
		Config: s.Config, Listen: s.Listen, DataDir: s.DataDir, Tokens: s.serves(), Log: s.Log, Done: ctx.Done(),
	})
	if err != nil {
		return err
	}
	s.onClose(s.embedded.Close)
	owner, err := s.embedded.Connect(broker.Owner)
	if err != nil {
		return err
	}
	defer owner.Close()
	return store.Create(ctx, owner, store.Layout{Memory: s.DataDir == ""})
}

// development reports whether only this machine's user can send requests.
func (s *Server) development() bool {
	host, _, _ := net.SplitHostPort(s.Listen)
	return s.Only != nil || s.Private || (s.embedded != nil && !s.Config.HasUsers() && broker.IsLoopback(host))
}

// share creates the caches that the stages of one process have in common.
func (s *Server) share(st *store.Store) (err error) {
	s.policies = policy.NewCache(st)
	if s.templates, err = templates.Open(s.Config.Dispatch.Templates, storedTemplates{Store: st}); err == nil {
		s.onClose(func() { _ = s.templates.Close() })
	}
	return err
}
