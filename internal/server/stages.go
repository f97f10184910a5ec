package server

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/sluice-run/sluice/internal/nats/broker"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/pipeline"
	"github.com/sluice-run/sluice/plugins"
	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/stages/analysis"
	"github.com/sluice-run/sluice/stages/dispatch"
	"github.com/sluice-run/sluice/stages/dispatch/egress"
	"github.com/sluice-run/sluice/stages/dlp"
)

func (s *Server) startAnalysis(_ context.Context, st *store.Store) error {
	stage := analysis.New(analysis.Config{Store: st, Policies: s.policies, Host: s.host, TrustedKeys: s.Config.Signing.PluginKeys})
	s.background(func(ctx context.Context) { s.runner(ctx, st, pipeline.StepAnalysis, stage, analysisSlots()) })
	stop, err := stage.ServeFiles(s.Log)
	if err == nil {
		s.onClose(stop)
	}
	return err
}

func (s *Server) openAnalyzers(ctx context.Context) (err error) {
	s.host = s.Host
	if s.host != nil {
		return nil
	}
	limits := s.Config.Analysis
	if s.host, err = plugins.NewHost(ctx, plugins.Config{Timeout: time.Duration(limits.Timeout), MemoryMB: limits.MemoryMB}); err != nil {
		return fmt.Errorf("analysis: %w", err)
	}
	s.onClose(s.host.Close)
	s.warmAnalyzers(ctx)
	return nil
}

// warmAnalyzers compiles the built-in analyzers while the rest starts.
func (s *Server) warmAnalyzers(ctx context.Context) {
	if !s.has(broker.Analysis) {
		return
	}
	names := slices.Concat([]string{"python"}, plugins.BuiltinNames())
	if s.Only != nil {
		names = []string{analyzerOf(s.Only.Language), "secrets", "packages"}
	}
	go func() {
		for _, name := range names {
			_, _ = s.host.Builtin(name).Describe(context.WithoutCancel(ctx)) // A failure shows again when it is needed.
		}
		if s.Only == nil {
			debug.FreeOSMemory() // Compiling leaves 100 MB of garbage, which an idle server would keep for minutes.
		}
	}()
}

func analyzerOf(language string) string {
	switch known, _ := (sandboxes.Template{}).Language(language); known.Name {
	case "python":
		return "python"
	case "javascript", "typescript":
		return "javascript"
	}
	return "shell"
}

func (s *Server) startDLP(ctx context.Context, st *store.Store) error {
	stop, err := dlp.Start(ctx, dlp.Config{Store: st, Policies: s.policies, Observe: s.monitor.Scanned, Log: s.Log})
	if err == nil {
		s.onClose(stop)
	}
	return err
}

func (s *Server) startDispatch(ctx context.Context, st *store.Store) error {
	gateway, err := egress.New(s.Config.Access, egress.Options{})
	if err != nil {
		return err
	}
	backends := s.backends
	worker := store.Worker{ID: rand.Text(), Name: s.Config.Dispatch.Name, Started: time.Now()}
	summary, err := s.Config.Access.Summary()
	if err == nil {
		worker.Access, err = json.Marshal(summary)
	}
	if err != nil {
		return err
	}
	announcer := s.newAnnouncer(st, worker, backends)
	manager, err := s.newSessionManager(ctx, st, worker)
	if err != nil {
		return err
	}
	stages := map[string]*dispatch.Stage{}
	for _, backend := range backends {
		info := backend.Info()
		stages[info.Name], err = dispatch.New(ctx, dispatch.Config{
			Store:      st,
			Policies:   s.policies,
			Gateway:    gateway,
			Backend:    backend,
			Health:     announcer.health[info.Name],
			Sessions:   manager,
			Log:        s.Log,
			Price:      s.Config.Prices[info.Name],
			DLPTimeout: time.Duration(s.Config.Dispatch.DLPWait),
		})
		if err != nil {
			return err
		}
	}
	if err := announcer.announce(ctx, true); err != nil {
		return err
	}
	s.background(func(ctx context.Context) {
		var working sync.WaitGroup
		for name, stage := range stages {
			working.Go(func() {
				s.runner(ctx, st, pipeline.DispatchStep(name), announcer.health[name].Guard(stage), s.Config.Dispatch.Slots)
				stage.Wait()
			})
		}
		working.Go(func() { manager.Run(ctx) })
		working.Go(func() { s.sweep(ctx, backends) })
		drained := make(chan struct{})
		go func() { working.Wait(); close(drained) }()
		announcer.follow(ctx, drained)
	})
	return nil
}

// sweep removes the sandboxes and files that dead workers on this host left behind, now and each minute.
func (s *Server) sweep(ctx context.Context, backends []sandboxes.Backend) {
	for tick := time.Tick(time.Minute); ; {
		for _, backend := range backends {
			// A back end that hangs must not keep the others from being swept.
			bounded, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Minute)
			if err := backend.Sweep(bounded); err != nil {
				s.Log.Warn("cannot sweep up old sandboxes", "backend", backend.Info().Name, "error", err)
			}
			cancel()
		}
		select {
		case <-tick:
		case <-ctx.Done():
			return
		}
	}
}
