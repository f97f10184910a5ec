package server

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sluice-run/sluice/internal/server/httpauth"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/internal/telemetry"
)

// A monitor knows the health and the metrics of a process.
type monitor struct {
	*telemetry.Recorder
	stores []*store.Store
	// writers are the stores that know how full the disk is: those of admission and dispatch.
	writers  []*store.Store
	token    string
	draining atomic.Bool
}

// startMonitor comes before the stages, so that it closes after them and sends their last spans.
func (s *Server) startMonitor(ctx context.Context) (err error) {
	m := s.monitor
	m.Recorder = telemetry.New(s.Log)
	if s.Only != nil {
		return nil
	}
	if m.token, err = s.Config.Metrics.Token(); err != nil {
		return err
	}
	if m.Tracer, err = telemetry.NewTracer(ctx, s.Config.Tracing.Endpoint,
		s.Config.Tracing.Sample, s.Config.Dispatch.Name, s.Log); m.Tracer != nil {
		s.onClose(m.Tracer.Close)
	}
	return err
}

// unready says why the process should be sent no work, and is empty if it should.
func (m *monitor) unready(ctx context.Context) string {
	switch {
	case m.draining.Load():
		return "draining"
	case slices.ContainsFunc(m.stores, func(st *store.Store) bool { return !st.Conn.IsConnected() }):
		return "not connected to NATS"
	case slices.ContainsFunc(m.stores, func(st *store.Store) bool { return st.Registry.InTouch() == 0 }):
		return "JetStream does not answer"
	}
	return m.storageTrouble(ctx)
}

// storageTrouble says why new work cannot be stored, and is empty if it can.
func (m *monitor) storageTrouble(ctx context.Context) string {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	for _, st := range m.writers {
		switch report := st.Space.Report(ctx); {
		case report.Failure != "":
			return "writes fail: " + report.Failure
		case report.Full():
			return "the store is full, so new work is refused"
		}
	}
	return ""
}

// unhealthy says why the process does not work, and is empty if it does. Trouble with another process's storage does
// not count, since a restart of this one would not mend it.
func (s *Server) unhealthy() string {
	m := s.monitor
	// A connection is closed only when it has given up, and then only a restart helps.
	if !m.draining.Load() && slices.ContainsFunc(m.stores, func(st *store.Store) bool { return st.Conn.IsClosed() }) {
		return "the connection to NATS is closed"
	}
	if s.embedded == nil {
		return ""
	}
	if failure := s.embedded.WriteFailure(); failure != "" {
		return "writes fail: " + failure
	}
	return ""
}

// monitorRoutes adds the probes and the metrics.
func (s *Server) monitorRoutes(routes *http.ServeMux) {
	m := s.monitor
	m.WatchProcess(func() bool { return m.unready(context.Background()) == "" }, m.stores)
	routes.HandleFunc("GET /healthz", func(w http.ResponseWriter, r *http.Request) {
		if why := s.unhealthy(); why != "" {
			http.Error(w, why, http.StatusServiceUnavailable)
		} else if trouble := m.storageTrouble(r.Context()); trouble != "" {
			fmt.Fprintln(w, "running, but", trouble)
		} else {
			fmt.Fprintln(w, "ok")
		}
	})
	routes.HandleFunc("GET /readyz", func(w http.ResponseWriter, r *http.Request) {
		if why := cmp.Or(s.unhealthy(), m.unready(r.Context())); why != "" {
			http.Error(w, why, http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ready")
	})
	auth := &httpauth.Authenticator{Loopback: s.web.addr.(*net.TCPAddr).IP.IsLoopback()}
	routes.Handle("GET /metrics", m.Handler(m.token, auth.Local))
}
