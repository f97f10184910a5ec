// Package telemetry turns what a process does into Prometheus metrics, OpenTelemetry spans and log lines. These
// hold names, statuses and numbers, and never code, output or the text of an error, which can quote either.
package telemetry

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"go.opentelemetry.io/otel/attribute"

	innerv1 "github.com/sluice-run/sluice/internal/proto/sluice/inner/v1"
	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// stepDLP stands for the one stage that has no step in the journal.
const stepDLP = "dlp"

// A Recorder is the telemetry of one process.
type Recorder struct {
	registry *prometheus.Registry
	// Tracer may be nil.
	Tracer *Tracer
	log    *slog.Logger

	handled, lasted                        *prometheus.HistogramVec
	busy, slots                            *prometheus.GaugeVec
	ended, refused, redacted, spent, costs *prometheus.CounterVec
	deadLetters, scanned                   prometheus.Counter
}

// New returns a recorder with no tracer.
func New(log *slog.Logger) *Recorder {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), collectors.NewBuildInfoCollector())
	with := promauto.With(registry)
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return with.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	gauge := func(name, help string) *prometheus.GaugeVec {
		return with.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, []string{"step"})
	}
	seconds := func(name, help string, labels ...string) *prometheus.HistogramVec {
		return with.NewHistogramVec(prometheus.HistogramOpts{
			Name: name, Help: help, Buckets: prometheus.ExponentialBuckets(0.001, 2.5, 16),
		}, labels)
	}
	return &Recorder{
		registry: registry, log: log,
		handled: seconds("sluice_stage_seconds",
			"Time that a stage spent on an execution, or DLP on a piece of output.", "step", "outcome"),
		lasted:      seconds("sluice_execution_seconds", "Time from acceptance to the final result.", "backend"),
		busy:        gauge("sluice_stage_busy", "Executions that this process is handling."),
		slots:       gauge("sluice_stage_slots", "Executions that this process can handle at once."),
		ended:       counter("sluice_executions_total", "Executions that reached a final result.", "tenant", "backend", "status"),
		refused:     counter("sluice_refusals_total", "Requests that were refused before they were accepted.", "tenant", "rule"),
		redacted:    counter("sluice_redactions_total", "Values that DLP masked or blocked.", "tenant", "category"),
		spent:       counter("sluice_cpu_seconds_total", "CPU time that sandboxes used.", "tenant", "backend"),
		costs:       counter("sluice_cost_usd_total", "Cost at the configured prices.", "tenant", "backend"),
		deadLetters: counter("sluice_dead_letters_total", "Messages that this process gave up on.").WithLabelValues(),
		scanned:     counter("sluice_dlp_bytes_total", "Bytes that DLP has scanned.").WithLabelValues(),
	}
}

// Handled is the Observe of a [pipeline.Config].
func (r *Recorder) Handled(step, outcome string, took time.Duration) {
	r.handled.WithLabelValues(step, outcome).Observe(took.Seconds())
	if outcome == "dead-letter" {
		r.deadLetters.Inc()
	}
}

// Stage returns a stage whose every call is counted and is a span.
func (r *Recorder) Stage(step string, stage pipeline.Stage, slots int) pipeline.Stage {
	r.slots.WithLabelValues(step).Set(float64(slots))
	return &watched{stage, r, step, r.busy.WithLabelValues(step)}
}

type watched struct {
	pipeline.Stage
	*Recorder
	step     string
	inFlight prometheus.Gauge
}

func (w *watched) Handle(ctx context.Context, x *pipeline.Execution) error {
	w.inFlight.Inc()
	defer w.inFlight.Dec()
	began, queued := time.Now(), x.Time
	err := w.Stage.Handle(ctx, x)
	if w.Tracer != nil {
		failed := err != nil && !errors.As(err, new(pipeline.Later)) && !errors.Is(err, pipeline.ErrConflict)
		w.Tracer.child(identify(x), span{name: w.step, began: began, failed: failed, attributes: append(describe(x),
			attribute.String("sluice.next", x.Step), attribute.Float64("sluice.queued_ms",
				pipeline.Milliseconds(max(began.Sub(queued), 0))))})
	}
	return err
}

// Turned records a turn of a session, which reaches its worker by no queue.
func (r *Recorder) Turned(x *pipeline.Execution, outcome string, began time.Time) {
	r.Handled(pipeline.StepTurn, outcome, time.Since(began))
	if r.Tracer != nil {
		r.Tracer.child(identify(x), span{name: pipeline.StepTurn, began: began, failed: outcome == "retry", attributes: describe(x)})
	}
}

// Scanned records one answer of the DLP stage.
func (r *Recorder) Scanned(request *innerv1.ScanRequest, response *innerv1.ScanResponse, began time.Time) {
	outcome := "passed"
	if response.Error != "" {
		outcome = "retry"
	} else if response.Blocked {
		outcome = "blocked"
	}
	r.Handled(stepDLP, outcome, time.Since(began))
	r.scanned.Add(float64(response.Consumed))
	if r.Tracer != nil {
		r.Tracer.child(identity{request.Tenant, request.Id, request.AcceptedUnixNano},
			span{name: stepDLP, began: began, failed: response.Error != "", attributes: []attribute.KeyValue{
				attribute.String("sluice.outcome", outcome), attribute.Int64("sluice.bytes", response.Consumed),
				attribute.Int("sluice.detections", len(response.Detections)),
			}})
	}
}

// Accepted records that a request is on disk. Its span links to the caller's, if the header names one.
func (r *Recorder) Accepted(x *pipeline.Execution, header nats.Header) {
	if r.Tracer != nil {
		r.Tracer.child(identify(x), span{name: "accept", began: x.Result.AcceptedAt.AsTime(), link: callerOf(header)})
	}
}

// Refused counts a request that was not accepted.
func (r *Recorder) Refused(tenant, rule string) { r.refused.WithLabelValues(tenant, rule).Inc() }

// Ended records a final result. Exactly one process should be told of each.
func (r *Recorder) Ended(x *pipeline.Execution) {
	result := x.Result
	r.ended.WithLabelValues(x.Tenant, result.Backend, result.Status.Name()).Inc()
	r.lasted.WithLabelValues(result.Backend).Observe(result.Timings.TotalMs / 1000)
	if result.Usage != nil {
		r.spent.WithLabelValues(x.Tenant, result.Backend).Add(max(result.Usage.CpuSeconds, 0))
		r.costs.WithLabelValues(x.Tenant, result.Backend).Add(max(result.CostUsd, 0))
	}
	for _, redaction := range result.Redactions {
		r.redacted.WithLabelValues(x.Tenant, redaction.Category).Add(float64(redaction.Count))
	}
	if r.Tracer != nil {
		failed := result.Status == sluicev1.Status_STATUS_ERROR || result.Status == sluicev1.Status_STATUS_INTERRUPTED
		r.Tracer.root(identify(x), span{
			name:       "execution",
			began:      result.AcceptedAt.AsTime(),
			ended:      result.FinishedAt.AsTime(),
			failed:     failed,
			attributes: describe(x),
		})
	}
	if r.log.Enabled(context.Background(), slog.LevelDebug) {
		traceID, _ := identify(x).ids()
		r.log.Debug("execution ended", "tenant", x.Tenant, "id", x.ID(), "status", result.Status.Name(), "backend", result.Backend,
			"total_ms", result.Timings.TotalMs, "trace_id", traceID.String())
	}
}

func describe(x *pipeline.Execution) []attribute.KeyValue {
	result := x.Result
	attributes := []attribute.KeyValue{
		attribute.String("sluice.status", result.Status.Name()),
		attribute.String("sluice.policy_revision", result.PolicyRevision),
	}
	if x.Attempt > 0 {
		attributes = append(attributes, attribute.String("sluice.backend", result.Backend), attribute.Int("sluice.attempt", int(x.Attempt)),
			attribute.Float64("sluice.start_ms", result.Timings.DispatchMs), attribute.Float64("sluice.run_ms", result.Timings.RunMs))
	}
	return attributes
}
