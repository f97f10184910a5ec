package telemetry

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/sluice-run/sluice/internal/audit"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/pipeline"
	"github.com/sluice-run/sluice/sandboxes/pool"
)

// A reading is a metric whose values are found at each scrape.
type reading struct {
	*prometheus.Desc
	kind prometheus.ValueType
}

func gauge(name, help string, labels ...string) reading {
	return reading{prometheus.NewDesc(name, help, labels, nil), prometheus.GaugeValue}
}

func counter(name, help string, labels ...string) reading {
	return reading{prometheus.NewDesc(name, help, labels, nil), prometheus.CounterValue}
}

type report func(of reading, value float64, labels ...string)

// A scrape is an unchecked collector: it describes no metric in advance, because the set of metrics changes.
type scrape func(report)

func (scrape) Describe(chan<- *prometheus.Desc) {}

func (s scrape) Collect(metrics chan<- prometheus.Metric) {
	s(func(of reading, value float64, labels ...string) {
		metrics <- prometheus.MustNewConstMetric(of.Desc, of.kind, value, labels...)
	})
}

func flag(holds bool) float64 {
	if holds {
		return 1
	}
	return 0
}

// WatchProcess reports whether the process is ready, and how often it has lost NATS.
func (r *Recorder) WatchProcess(ready func() bool, stores []*store.Store) {
	isReady := gauge("sluice_ready", "1 while /readyz succeeds.")
	reconnects := counter("sluice_nats_reconnects_total", "Times that a connection to NATS was made again.")
	r.registry.MustRegister(scrape(func(report report) {
		var total uint64
		for _, st := range stores {
			total += st.Conn.Stats().Reconnects
		}
		report(isReady, flag(ready()))
		report(reconnects, float64(total))
	}))
}

// WatchPool reports a back end's warm pool.
func (r *Recorder) WatchPool(warm *pool.Pool) {
	ready := gauge("sluice_pool_ready", "Warm sandboxes that are waiting.", "backend")
	starts := counter("sluice_pool_starts_total", "Starts that found a warm sandbox (hit), or did not (miss).", "backend", "result")
	r.registry.MustRegister(scrape(func(report report) {
		stats, backend := warm.Stats(), warm.Info().Name
		report(ready, float64(stats.Ready), backend)
		report(starts, float64(stats.Hits), backend, "hit")
		report(starts, float64(stats.Misses), backend, "miss")
	}))
}

// WatchDeployment reports the queues, workers and streams of the whole deployment.
// Every admission process reports the same, so a query takes their max.
func (r *Recorder) WatchDeployment(st *store.Store, ledger *audit.Ledger, maxBacklog int) {
	r.registry.MustRegister(queues(st, ledger, maxBacklog), streams(st, ledger), storage(st))
}

func queues(st *store.Store, ledger *audit.Ledger, maxBacklog int) scrape {
	depth := gauge("sluice_queue_depth", "Executions at a step.", "step")
	oldest := gauge("sluice_queue_oldest_seconds", "How long the oldest execution has been at a step.", "step")
	backlog := gauge("sluice_backlog", "A tenant's executions with no final result.", "tenant")
	limit := gauge("sluice_backlog_limit", "The backlog at which a tenant's requests are refused.")
	workers := gauge("sluice_workers", "Dispatch workers that are taking work for a back end.", "backend")
	return func(report report) {
		// An empty queue is reported too, or nothing would scale down.
		depths := map[string]int{
			pipeline.StepAdmission: 0,
			pipeline.StepAnalysis:  0,
			pipeline.StepHeld:      0,
			pipeline.StepTurn:      0,
			pipeline.StepRunning:   0,
		}
		ages := map[string]time.Duration{}
		for _, backend := range st.Workers.Backends() {
			depths[pipeline.DispatchStep(backend.Name)] = 0
			report(workers, float64(st.Workers.Count(backend.Name)), backend.Name)
		}
		for _, run := range ledger.Unfinished() {
			depths[run.Step]++
			ages[run.Step] = max(ages[run.Step], time.Since(run.Since))
		}
		for step, count := range depths {
			report(depth, float64(count), step)
			report(oldest, ages[step].Seconds(), step)
		}
		for _, tenant := range ledger.Tenants() {
			report(backlog, float64(ledger.Backlog(tenant)), tenant)
		}
		report(limit, float64(maxBacklog))
	}
}

func streams(st *store.Store, ledger *audit.Ledger) scrape {
	size := gauge("sluice_stream_bytes", "What one copy of a stream holds.", "stream")
	missing := gauge("sluice_stream_missing_replicas", "Copies of a stream that are down or behind.", "stream")
	lag := gauge("sluice_audit_lag_entries", "Journal entries that are not in the audit log yet.")
	unindexed := gauge("sluice_audit_index_lag_records", "Audit records that are not in this process's index yet.")
	return func(report report) {
		report(unindexed, float64(ledger.Unindexed()))
		ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
		defer cancel()
		for _, stream := range st.Health(ctx) {
			report(missing, float64(stream.Replicas-stream.Current), stream.Name)
			if stream.Current == 0 {
				continue
			}
			report(size, float64(stream.Bytes), stream.Name)
			if stream.Name == pipeline.JournalStream {
				report(lag, float64(stream.LastSeq-min(ledger.Audited(), stream.LastSeq)))
			}
		}
	}
}
