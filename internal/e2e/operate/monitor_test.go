package operate

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	otlp "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/config"
	"github.com/sluice-run/sluice/internal/nats/broker"
	"github.com/sluice-run/sluice/internal/server/adminapi"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/internal/telemetry"
	"github.com/sluice-run/sluice/internal/testutil/servertest"
	"github.com/sluice-run/sluice/internal/testutil/testenv"
	"github.com/sluice-run/sluice/pipeline"
	adminv1 "github.com/sluice-run/sluice/proto/sluice/admin/v1"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// A transcript is all that some processes have written to one place.
type transcript struct {
	mu   sync.Mutex
	text []byte
}

func (t *transcript) Write(data []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.text = append(t.text, data...)
	return len(data), nil
}

func (t *transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return string(t.text)
}

const (
	metricsToken = "the-metrics-token"
	cardNumber   = "4111111111111111"
)

func fetch(t *testing.T, url, token string) (int, string) {
	t.Helper()
	request, err := http.NewRequestWithContext(within(t), http.MethodGet, url, nil)
	check(t, err)
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := http.DefaultClient.Do(request)
	check(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	check(t, err)
	return response.StatusCode, string(body)
}

// A watched deployment has each stage in a service of its own, with its own exporter and metrics.
type watched struct {
	*servertest.Server
	stages     map[string]*servertest.Server
	otlp, logs transcript
}

func (w *watched) metrics(t *testing.T) (all string) {
	for _, stage := range w.stages {
		_, text := fetch(t, stage.HTTPURL()+"/metrics", metricsToken)
		all += text
	}
	return all
}

func (w *watched) awaitMetrics(t *testing.T, lines ...string) {
	t.Helper()
	for _, line := range lines {
		eventually(t, line, func() bool { return strings.Contains(w.metrics(t), "\n"+line+"\n") })
	}
}

func (w *watched) command(t *testing.T, args ...string) string {
	return succeed(t, append(args, "--server", w.URL(), "--data", w.DataDir)...)
}

func TestAWatchedDeployment(t *testing.T) {
	t.Parallel()
	w := &watched{stages: map[string]*servertest.Server{}}
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		// Requests that are joined end to end read as one.
		if body, err := io.ReadAll(r.Body); err == nil && r.URL.Path == "/v1/traces" {
			_, _ = w.otlp.Write(body)
		}
	}))
	t.Cleanup(receiver.Close)
	options, tokenFile := servertest.Options(t), filepath.Join(t.TempDir(), "token")
	check(t, os.WriteFile(tokenFile, []byte("\uFEFF"+metricsToken+"\r\n"), 0o600))
	options.HTTP, options.Stages = "127.0.0.1:0", []string{broker.Admission}
	options.Log = slog.New(slog.NewJSONHandler(&w.logs, &slog.HandlerOptions{Level: slog.LevelDebug}))
	options.Config.Tracing.Endpoint = receiver.URL
	options.Config.Metrics = config.Metrics{TokenFile: tokenFile}
	options.Config.MaxBacklog = 2
	options.Config.Dispatch.Name = broker.Admission
	options.Config.Dispatch.Pool = config.Pool{Min: 1, Max: 1}
	w.Server = servertest.Start(t, options)
	w.stages[broker.Admission] = w.Server
	join := func(stage string) {
		options := w.Join(stage)
		options.Config.Dispatch.Name = stage
		if stage == broker.Analysis { // A dead letter's tries then follow quickly.
			options.Config.Dispatch.Lease = config.Duration(3 * time.Second)
		}
		w.stages[stage] = servertest.Start(t, options)
	}
	join(broker.DLP)
	join(broker.Dispatch)

	t.Run("a full queue refuses, and shows", func(t *testing.T) { testFullQueue(t, w) })
	join(broker.Analysis)
	w.awaitMetrics(t, `sluice_executions_total{backend="local",status="succeeded",tenant="default"} 2`,
		`sluice_queue_depth{step="analysis"} 0`, `sluice_backlog{tenant="default"} 0`)
	t.Run("one trace crosses the stages", func(t *testing.T) { testTrace(t, w) })
	t.Run("dead letters are listed", func(t *testing.T) { testDeadLetters(t, w) })
	t.Run("metrics need their token", func(t *testing.T) {
		for token, want := range map[string]int{
			"": http.StatusUnauthorized, "wrong": http.StatusUnauthorized, metricsToken: http.StatusOK,
		} {
			if got, _ := fetch(t, w.HTTPURL()+"/metrics", token); got != want {
				t.Errorf("with %q: %d", token, got)
			}
		}
		for local, want := range map[bool]int{true: http.StatusOK, false: http.StatusForbidden} {
			got := httptest.NewRecorder()
			telemetry.New(options.Log).Handler("", func(*http.Request) bool { return local }).ServeHTTP(got,
				httptest.NewRequest(http.MethodGet, "/metrics", nil))
			if got.Code != want {
				t.Errorf("with no token, and local %v: %d", local, got.Code)
			}
		}
	})
	t.Run("deploy/ and the docs name the metrics that exist", func(t *testing.T) { testMetricNames(t, w.metrics(t)) })
	t.Run("doctor sees that the embedded server syncs", func(t *testing.T) {
		if out := w.command(t, "doctor"); !strings.Contains(out, "syncs every write") {
			t.Error(out)
		}
	})
	t.Run("a draining worker is alive and not ready", func(t *testing.T) { testDraining(t, w) })
	t.Run("without NATS a stage is alive and not ready", func(t *testing.T) {
		w.Close()
		url := w.stages[broker.DLP].HTTPURL()
		eventually(t, "/readyz to fail", func() bool {
			_, why := fetch(t, url+"/readyz", "")
			return strings.Contains(why, "not connected")
		})
		if status, _ := fetch(t, url+"/healthz", ""); status != http.StatusOK {
			t.Error(status)
		}
	})
}

func testFullQueue(t *testing.T, w *watched) {
	for _, id := range []string{"first", "second"} {
		_, err := w.Client.Submit(within(t), echo(id, id))
		check(t, err)
	}
	w.awaitMetrics(t, `sluice_queue_depth{step="analysis"} 2`, `sluice_backlog{tenant="default"} 2`,
		`sluice_workers{backend="local"} 1`, `sluice_pool_ready{backend="local"} 1`)
	refused, err := w.Client.Submit(within(t), echo("third", "third"))
	check(t, err)
	if refused.Status.Name() != "denied" || refused.Reasons[0].Rule != "queue-full" || refused.RetryAfter.AsDuration() == 0 {
		t.Errorf("past the limit: %v", refused)
	}
	w.awaitMetrics(t, `sluice_refusals_total{rule="queue-full",tenant="default"} 1`)
	eventually(t, "the pool in status", func() bool {
		status, err := adminapi.New(w.Admin).GetStatus(within(t), &adminv1.Empty{})
		return err == nil && status.Workers[0].Pools["local"].Ready == 1
	})
	out := w.command(t, "status")
	for _, want := range []string{
		`policy +live +[0-9a-f]{12}`, `dispatch +local +up +1 ready`, `analysis +default +2 +\d`,
		`SLUICE_JOURNAL +\d+ .* 1 of 1`,
	} {
		if !regexp.MustCompile(want).MatchString(out) {
			t.Errorf("no %s in:\n%s", want, out)
		}
	}
}

func testTrace(t *testing.T, w *watched) {
	const callerTrace = "0af7651916cd43dd8448eb211c80319c"
	_, err := w.Conn.RequestMsgWithContext(within(t), &nats.Msg{
		Subject: "sluice.v1.default.run", Header: nats.Header{"Traceparent": {"00-" + callerTrace + "-b7ad6b7169203331-00"}},
		Data: []byte(`{"id":"traced","language":"python","timeout":"2m","code":"print('private-code ` +
			cardNumber + `')","env":{"A":"private-env"},"user":"private-user"}`),
	})
	check(t, err)
	want := map[string]string{
		"execution":      "admission",
		"accept":         "admission",
		"admission":      "admission",
		"analysis":       "analysis",
		"dispatch-local": "dispatch",
		"dlp":            "dlp",
	}
	spans, origins := map[string]*otlp.Span{}, map[string]string{}
	eventually(t, "every span", func() bool {
		var received collector.ExportTraceServiceRequest
		check(t, proto.Unmarshal([]byte(w.otlp.String()), &received))
		for _, group := range received.ResourceSpans {
			for _, span := range group.ScopeSpans[0].Spans {
				if !strings.Contains(fmt.Sprint(span.Attributes), `"traced"`) {
					continue
				}
				spans[span.Name] = span
				for _, attribute := range group.Resource.Attributes {
					if attribute.Key == "service.instance.id" {
						origins[span.Name] = attribute.Value.GetStringValue()
					}
				}
			}
		}
		return len(spans) >= len(want)
	})
	if !maps.Equal(origins, want) {
		t.Fatalf("the spans came from %v", origins)
	}
	root := spans["execution"]
	for name, span := range spans {
		if !bytes.Equal(span.TraceId, root.TraceId) || bytes.Equal(span.ParentSpanId, root.SpanId) == (span == root) ||
			span.StartTimeUnixNano < root.StartTimeUnixNano {
			t.Errorf("%s is not in the trace: %v", name, span)
		}
	}
	if links := spans["accept"].Links; len(links) != 1 || fmt.Sprintf("%x", links[0].TraceId) != callerTrace {
		t.Errorf("the links are %v", links)
	}
	eventually(t, "the log line", func() bool { return strings.Contains(w.logs.String(), fmt.Sprintf(`"trace_id":"%x"`, root.TraceId)) })
	w.awaitMetrics(t, `sluice_redactions_total{category="card",tenant="default"} 1`)
	for place, text := range map[string]string{"spans": w.otlp.String(), "logs": w.logs.String(), "metrics": w.metrics(t)} {
		if strings.Contains(text, "private-") || strings.Contains(text, cardNumber) {
			t.Errorf("the %s quote the request", place)
		}
	}
}

func testDeadLetters(t *testing.T, w *watched) {
	st := openStore(t, w.Server)
	_, err := st.JS.Publish(within(t), pipeline.EntrySubject(pipeline.StepAnalysis, "default", "garbled"), []byte("not an entry"))
	check(t, err)
	_, err = st.Blobs.Write(within(t), store.KindPolicy, "damaged", strings.NewReader("not a bundle"))
	check(t, err)
	check(t, st.Journal.Commit(within(t), &pipeline.Execution{Entry: &sluicev1.Entry{
		Tenant: "default", Step: pipeline.StepAnalysis, Decision: "accepted", Request: echo("poison", "poison"),
		Result: &sluicev1.Result{
			Id:             "poison",
			PolicyRevision: "sha256:damaged",
			AcceptedAt:     timestamppb.Now(),
			Timings:        new(sluicev1.Timings),
		},
	}}))
	w.awaitMetrics(t, "sluice_dead_letters_total 2")
	out := w.command(t, "dead-letters")
	if !regexp.MustCompile(`default +poison +error +analysis +analysis`).MatchString(out) ||
		!regexp.MustCompile(`unreadable +analysis +\S+garbled`).MatchString(out) {
		t.Error(out)
	}
	var record struct{ ID string }
	if err := json.Unmarshal([]byte(w.command(t, "dead-letters", "--json", "--tenant", "default")), &record); err != nil ||
		record.ID != "poison" {
		t.Errorf("as JSON: %v, %v", record, err)
	}
}

func testMetricNames(t *testing.T, scraped string) {
	var exported []string
	for _, match := range regexp.MustCompile(`(?m)^# TYPE (sluice_\w+)`).FindAllStringSubmatch(scraped, -1) {
		exported = append(exported, match[1])
	}
	named := func(path string) (names []string) {
		text, err := os.ReadFile(path)
		check(t, err)
		for _, name := range regexp.MustCompile(`\bsluice_[a-z_]+`).FindAllString(string(text), -1) {
			// The adapter makes sluice_stage_load from a recording rule.
			names = append(names, name)
			if name != "sluice_stage_load" && !regexp.MustCompile(`(?m)^(# TYPE )?`+name+`[{ ]`).MatchString(scraped) {
				t.Errorf("%s names %s, which no process exports", path, name)
			}
		}
		return names
	}
	var used []string
	check(t, filepath.WalkDir(filepath.Join(testenv.Root(t), "deploy"), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			used = append(used, named(path)...)
			if entry.Name() == "sluice.yaml" {
				_, err = config.Load(path)
			}
		}
		return err
	}))
	documented := named(filepath.Join(testenv.Root(t), "docs", "operators", "operations.md"))
	for _, name := range exported {
		if !slices.Contains(documented, name) {
			t.Errorf("docs/operators/operations.md does not describe %s", name)
		}
	}
	if !slices.Contains(used, "sluice_queue_depth") {
		t.Errorf("deploy/ names only %v", used)
	}
}

func testDraining(t *testing.T, w *watched) {
	worker := w.stages[broker.Dispatch]
	if status, _ := fetch(t, worker.HTTPURL()+"/readyz", ""); status != http.StatusOK {
		t.Errorf("before: %d", status)
	}
	_, err := w.Client.Submit(within(t), &sluice.Request{
		Id: "long", Command: []string{"sleep", "600"}, Timeout: durationpb.New(10 * time.Minute),
	})
	check(t, err)
	w.awaitMetrics(t, `sluice_queue_depth{step="running"} 1`, `sluice_stage_busy{step="dispatch-local"} 1`)
	var closing sync.WaitGroup
	defer closing.Wait()
	closing.Go(worker.Close)
	eventually(t, "/readyz to fail", func() bool { _, why := fetch(t, worker.HTTPURL()+"/readyz", ""); return why == "draining\n" })
	if status, _ := fetch(t, worker.HTTPURL()+"/healthz", ""); status != http.StatusOK {
		t.Errorf("while it drains: %d", status)
	}
	_, err = w.Client.Cancel(within(t), "long")
	check(t, err)
}
