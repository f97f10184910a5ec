package service

import (
	"fmt"
	"net"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// A monitor knows the health and the metrics of a process.
type monitor struct {
	handled  *prometheus.HistogramVec
	conns    []*nats.Conn
	draining atomic.Bool
	addr     net.Addr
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
	case slices.ContainsFunc(m.conns, func(conn *nats.Conn) bool { return !conn.IsConnected() }):
		http.Error(w, "not connected to NATS", http.StatusServiceUnavailable)
	default:
		fmt.Fprintln(w, "ready")
	}
}

// HTTPAddr returns where health and metrics are served, or nil.
func (s *Service) HTTPAddr() net.Addr { return s.monitor.addr }

func (s *Service) serveHTTP() error {
	if s.HTTP == "" {
		return nil
	}
	listener, err := net.Listen("tcp", s.HTTP)
	if err != nil {
		return fmt.Errorf("--http: %w", err)
	}
	metrics := prometheus.NewRegistry()
	metrics.MustRegister(s.monitor.handled, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	routes := http.NewServeMux()
	routes.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	routes.HandleFunc("GET /readyz", s.monitor.ready)
	routes.Handle("GET /metrics", promhttp.HandlerFor(metrics, promhttp.HandlerOpts{}))
	server := &http.Server{Handler: routes, ReadHeaderTimeout: 10 * time.Second}
	go server.Serve(listener) //nolint:errcheck // It returns only when it is closed.
	s.monitor.addr = listener.Addr()
	// It closes last, so that a probe sees "draining" and not a dead process.
	s.undo = slices.Insert(s.undo, 0, func() { _ = server.Close() })
	return nil
}
