package telemetry

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	"golang.org/x/time/rate"

	"github.com/sluice-run/sluice/pipeline"
)

// A Tracer exports spans over OTLP. A trace's id follows from the execution's, so the
// stages join one trace with nothing passed between them. A span is made after its
// work and is in no context, so no library can add what it sends or hears.
//
// The caller's span is only linked, so that a tenant cannot write into a trace of its choosing. An
// execution is therefore a trace of its own.
type Tracer struct {
	provider *sdk.TracerProvider
	tracer   trace.Tracer
}

// NewTracer returns nil unless an endpoint is given, or OpenTelemetry's variables name one.
// It keeps the same fraction of executions, and the same ones, as any other process.
func NewTracer(ctx context.Context, endpoint string, sample float64, instance string, log *slog.Logger) (*Tracer, error) {
	var options []otlptracehttp.Option
	if endpoint != "" {
		collector, err := url.Parse(endpoint)
		if err != nil {
			return nil, err
		}
		if strings.Trim(collector.Path, "/") == "" {
			collector.Path = "/v1/traces"
		}
		options = append(options, otlptracehttp.WithEndpointURL(collector.String()))
	} else if os.Getenv("OTEL_EXPORTER_OTLP_ENDPOINT")+os.Getenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") == "" {
		return nil, nil
	}
	exporter, err := otlptracehttp.New(ctx, options...)
	if err != nil {
		return nil, fmt.Errorf("tracing: %w", err)
	}
	origin, err := resource.New(ctx, resource.WithAttributes(attribute.String("service.name", "sluice"),
		attribute.String("service.instance.id", instance)), resource.WithFromEnv())
	if err != nil {
		return nil, fmt.Errorf("tracing: %w", err)
	}
	provider := sdk.NewTracerProvider(sdk.WithResource(origin),
		sdk.WithSampler(sdk.TraceIDRatioBased(sample)), sdk.WithIDGenerator(derivedIDs{}),
		sdk.WithBatcher(&reporting{
			SpanExporter: exporter, log: log, seldom: rate.Sometimes{Interval: time.Minute},
		}, sdk.WithBatchTimeout(time.Second)))
	return &Tracer{provider, provider.Tracer("github.com/sluice-run/sluice")}, nil
}

// Close sends what is left, unless the collector is slow.
func (t *Tracer) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	_ = t.provider.Shutdown(ctx) // The exporter has logged it.
}

// reporting wraps an exporter, and logs its failures in this process's own log.
type reporting struct {
	sdk.SpanExporter
	log    *slog.Logger
	seldom rate.Sometimes
}

func (r *reporting) ExportSpans(ctx context.Context, spans []sdk.ReadOnlySpan) error {
	if err := r.SpanExporter.ExportSpans(ctx, spans); err != nil {
		r.seldom.Do(func() { r.log.Warn("cannot export spans; they are dropped", "error", err) })
	}
	return nil
}

// An identity includes the time, since an id is free again once its result expires.
type identity struct {
	tenant, id string
	accepted   int64
}

func identify(x *pipeline.Execution) identity {
	return identity{x.Tenant, x.ID(), x.Result.AcceptedAt.AsTime().UnixNano()}
}

func (of identity) ids() (trace.TraceID, trace.SpanID) {
	sum := sha256.Sum256(fmt.Append(nil, of.tenant, "/", of.id, "/", of.accepted))
	return trace.TraceID(sum[:16]), trace.SpanID(sum[16:24])
}

type identityKey struct{}

type derivedIDs struct{}

func (derivedIDs) NewIDs(ctx context.Context) (trace.TraceID, trace.SpanID) {
	return ctx.Value(identityKey{}).(identity).ids()
}

func (derivedIDs) NewSpanID(context.Context, trace.TraceID) (id trace.SpanID) {
	rand.Read(id[:])
	return id
}

type span struct {
	name string
	// ended is now if it is zero.
	began, ended time.Time
	failed       bool
	link         trace.SpanContext
	attributes   []attribute.KeyValue
}

func (t *Tracer) root(of identity, s span) {
	t.emit(context.WithValue(context.Background(), identityKey{}, of), of, s)
}

func (t *Tracer) child(of identity, s span) {
	traceID, parent := of.ids()
	t.emit(trace.ContextWithRemoteSpanContext(context.Background(),
		trace.NewSpanContext(trace.SpanContextConfig{TraceID: traceID, SpanID: parent})), of, s)
}

func (t *Tracer) emit(ctx context.Context, of identity, s span) {
	_, made := t.tracer.Start(ctx, s.name, trace.WithTimestamp(s.began), trace.WithLinks(trace.Link{SpanContext: s.link}),
		trace.WithAttributes(append(s.attributes, attribute.String("sluice.tenant", of.tenant), attribute.String("sluice.id", of.id))...))
	if s.failed {
		made.SetStatus(codes.Error, "")
	}
	made.End(trace.WithTimestamp(s.ended))
}

// callerOf reads a W3C traceparent. It is only linked to, so a tenant chooses neither a trace's id nor whether it is kept.
func callerOf(header nats.Header) trace.SpanContext {
	carrier := propagation.MapCarrier{}
	for name := range header {
		if strings.EqualFold(name, "traceparent") {
			carrier["traceparent"] = header.Get(name)
		}
	}
	return trace.SpanContextFromContext(propagation.TraceContext{}.Extract(context.Background(), carrier))
}
