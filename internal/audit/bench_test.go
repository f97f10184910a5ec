package audit

import (
	"fmt"
	"runtime"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// story returns the five records of an execution that succeeded.
func story(n int, at time.Time) (records []Record) {
	digest := "sha256:" + hashOf(nil)
	x := &pipeline.Execution{Entry: &sluicev1.Entry{Tenant: fmt.Sprint("tenant-",
		n%20), RequestDigest: digest, Actor: "worker-1", Result: &sluicev1.Result{
		Id:             fmt.Sprintf("run-%022d", n),
		Caller:         "app",
		User:           fmt.Sprint("user-", n%1000),
		Labels:         map[string]string{"team": fmt.Sprint("team-", n%7)},
		PolicyRevision: digest,
		Backend:        "gvisor",
		Usage:          &sluicev1.Usage{CpuSeconds: 0.1, WallSeconds: 0.2},
		CostUsd:        0.001,
		Grant: &sluicev1.Grant{
			Timeout:     durationpb.New(time.Minute),
			MemoryMb:    1024,
			Cpus:        1,
			Processes:   256,
			DiskMb:      512,
			OutputBytes: 16 << 20,
		},
		Analyzers: []*sluicev1.Analyzer{{Name: "python", Digest: digest}},
	}}}
	for _, step := range [][2]string{
		{KindAccepted, pipeline.StepAdmission}, {"admission", pipeline.StepAnalysis},
		{"placement", pipeline.DispatchStep("gvisor")}, {"started", pipeline.StepRunning}, {"result", pipeline.StepDone},
	} {
		x.Advance(step[0], step[1])
		if x.Done() {
			x.Finish(step[0], sluicev1.Status_STATUS_SUCCEEDED)
		}
		record := fromEntry(x, mask)
		record.Time, record.Journal = at, uint64(5*n+len(records)+1)
		records = append(records, record)
	}
	return records
}

// fill writes signed pages as a ledger does, without the journal before them.
func fill(b *testing.B, s *store.Store, executions int) {
	key, began := newKey(), time.Now().Add(-30*24*time.Hour)
	var pending []Record
	var seq uint64
	var hash string
	for n := range executions {
		pending = append(pending, story(n, began.Add(30*24*time.Hour/time.Duration(executions)*time.Duration(n)))...)
		for len(pending) >= fullPage || (n == executions-1 && len(pending) > 0) {
			page := must(makePage(pending, seq, hash, key))
			must(s.JS.Publish(b.Context(), store.AuditSubject, page))
			lines := recordLines(page)
			pending = pending[len(lines):]
			seq = seq + uint64(len(lines))
			hash = hashOf(lines[len(lines)-1])
		}
	}
}

func heap() float64 {
	var stats runtime.MemStats
	for range 3 { // A pool gives up its buffers only at the second collection.
		runtime.GC()
	}
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc) / (1 << 20)
}

// BenchmarkFigureAudit answers the queries of `audit search` and `usage` over 100,000 executions.
func BenchmarkFigureAudit(b *testing.B) {
	const executions = 100_000
	s := newStore(b)
	fill(b, s, executions)
	began, ledger := time.Now(), open(b, s)
	for head, changed := ledger.position(); head.seq < 5*executions; head, changed = ledger.position() {
		<-changed
	}
	rebuild := time.Since(began)

	search := func(filter Filter) func() int {
		return func() int { return len(must(ledger.Search(b.Context(), Search{Filter: filter, Limit: 100})).Records) }
	}
	for b.Loop() {
		for _, query := range []struct {
			name string
			ask  func() int
			want int
		}{
			{"search-oldest-id", search(Filter{ID: fmt.Sprintf("run-%022d", 0)}), 5},
			{"search-100-pages", search(Filter{User: "user-7", Kind: "result"}), 100},
			{"usage", func() (sum int) {
				for _, total := range must(ledger.Usage(Filter{}, []string{"day", "tenant", "label:team", "backend"})) {
					sum += total.Executions
				}
				return sum
			}, executions},
		} {
			began := time.Now()
			if got := query.ask(); got != query.want {
				b.Fatalf("%s found %d, want %d", query.name, got, query.want)
			}
			b.ReportMetric(pipeline.Milliseconds(time.Since(began)), query.name+"-ms")
		}
	}
	b.ReportMetric(rebuild.Seconds(), "rebuild-s")
	b.ReportMetric(float64(must(ledger.pages.State(b.Context())).Bytes)/(1<<20), "log-MiB")
	// The server shares this heap, so the index is weighed by dropping it.
	with := heap()
	ledger.mu.Lock()
	ledger.rows, ledger.runs, ledger.newest, ledger.spent = nil, nil, nil, nil
	ledger.mu.Unlock()
	b.ReportMetric(with-heap(), "index-MiB")
}
