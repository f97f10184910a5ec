package service

import (
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/sluice-run/sluice/internal/store"
)

// A monitor knows the health and the metrics of a process.
type monitor struct {
	handled  *prometheus.HistogramVec
	stores   []*store.Store
	draining atomic.Bool
}

func newMonitor() *monitor {
	return &monitor{handled: prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name: "sluice_stage_seconds", Help: "Time that a stage spent on an execution.", Buckets: prometheus.ExponentialBuckets(0.001, 4, 10),
	}, []string{"step", "outcome"})}
}

func (m *monitor) observe(step, outcome string, took time.Duration) {
	m.handled.WithLabelValues(step, outcome).Observe(took.Seconds())
}

func (m *monitor) ready(w http.ResponseWriter, _ *http.Request) {
	switch {
	case m.draining.Load():
		http.Error(w, "draining", http.StatusServiceUnavailable)
	case slices.ContainsFunc(m.stores, func(st *store.Store) bool { return !st.Conn.IsConnected() }):
		http.Error(w, "not connected to NATS", http.StatusServiceUnavailable)
	case slices.ContainsFunc(m.stores, func(st *store.Store) bool { return st.Registry.InTouch() == 0 }):
		http.Error(w, "JetStream does not answer", http.StatusServiceUnavailable)
	default:
		fmt.Fprintln(w, "ready")
	}
}

// monitorRoutes adds the probes and the metrics.
func (s *Service) monitorRoutes(routes *http.ServeMux) {
	metrics := prometheus.NewRegistry()
	metrics.MustRegister(s.monitor.handled, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	routes.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	routes.HandleFunc("GET /readyz", s.monitor.ready)
	routes.Handle("GET /metrics", promhttp.HandlerFor(metrics, promhttp.HandlerOpts{}))
}
