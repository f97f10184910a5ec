package audit

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

const (
	benchTenants = 20
	benchUsers   = 10_000
	benchPeriod  = 30 * 24 * time.Hour
)

// story returns the five records of an execution that succeeded.
func story() (records []Record) {
	digest := "sha256:" + hashOf(nil)
	x := &pipeline.Execution{Entry: &sluicev1.Entry{Actor: "worker-1", Result: &sluicev1.Result{
		Caller:         "app",
		PolicyRevision: digest,
		Usage:          &sluicev1.Usage{CpuSeconds: 0.1, WallSeconds: 0.2},
		CostUsd:        0.001,
		Grant: &sluicev1.Grant{
			Timeout: durationpb.New(time.Minute), MemoryMb: 1024, Cpus: 1, Processes: 256, DiskMb: 512, OutputBytes: 16 << 20,
		},
		Analyzers: []*sluicev1.Analyzer{{Name: "python", Digest: digest}},
	}}}
	for _, step := range [][2]string{
		{KindAccepted, pipeline.StepAdmission}, {"admission", pipeline.StepAnalysis},
		{"placement", pipeline.DispatchStep("gvisor")}, {"started", pipeline.StepRunning}, {"result", pipeline.StepDone},
	} {
		x.Advance(step[0], step[1])
		if x.Step == pipeline.StepRunning {
			x.Result.Backend = "gvisor"
		}
		if x.Done() {
			x.Finish(step[0], sluicev1.Status_STATUS_SUCCEEDED)
		}
		records = append(records, fromEntry(x, mask))
	}
	return records
}

func benchID(n int) string { return hashOf(fmt.Append(nil, n))[:26] }

// fill writes signed pages as a ledger does, without the journal before them. Every third execution is a turn, of
// a session that has twenty.
func fill(b *testing.B, s *store.Store, executions int) {
	key, began, steps := newKey(), time.Now().Add(-benchPeriod), story()
	people := newPeople(s, must(s.FingerprintKey(b.Context())))
	var pending []*Record
	var seq uint64
	var hash string
	for n := range executions {
		user := n % benchUsers
		if n%3 == 0 {
			user = n / 60 % benchUsers
		}
		who := userKey{fmt.Sprint("tenant-", user%benchTenants), fmt.Sprint("user-", user)}
		pseudonym, id := must(people.pseudonym(b.Context(), who, func() error { return nil })), benchID(n)
		labels := map[string]string{"team": fmt.Sprint("team-", n%7)}
		for i, record := range steps {
			record.Tenant, record.ID, record.Pseudonym, record.Labels = who.tenant, id, pseudonym, labels
			record.Time, record.Journal = began.Add(benchPeriod/time.Duration(executions)*time.Duration(n)).UTC(), uint64(5*n+i+1)
			if i == 0 {
				record.RequestDigest = "sha256:" + hashOf([]byte(id))
			}
			if n%3 == 0 {
				record.Session = fmt.Sprint("session-", n/60)
			}
			pending = append(pending, &record)
		}
		for len(pending) >= fullPage || (n == executions-1 && len(pending) > 0) {
			page := must(makePage(pending, seq, hash, key))
			must(s.JS.Publish(b.Context(), store.AuditSubject, page))
			lines := recordLines(page)
			pending, seq, hash = pending[len(lines):], seq+uint64(len(lines)), hashOf(lines[len(lines)-1])
		}
	}
}

// BenchmarkFigureAudit builds an index from a long log, restarts, and answers the queries of `audit search`, `list`
// and `usage`. The ledger has a process to itself, so that its memory is told from the NATS server's.
func BenchmarkFigureAudit(b *testing.B) {
	for _, millions := range []int{1, 10} {
		b.Run(fmt.Sprint(millions, "M"), func(b *testing.B) {
			job := measurement{Dir: b.TempDir(), Executions: millions * 1_000_000 / 5}
			streams := b.TempDir()
			broker := startBroker(b, &server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, StoreDir: streams})
			s := openStore(b, broker)
			fill(b, s, job.Executions)
			logBytes := must(s.Stream(store.AuditStream).State(b.Context())).Bytes
			for b.Loop() {
				job.URL = broker.ClientURL()
				job.inProcess(b, "rebuild")
				broker.Shutdown()
				broker.WaitForShutdown()
				began := time.Now()
				broker = startBroker(b, &server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, StoreDir: streams})
				b.ReportMetric(time.Since(began).Seconds(), "nats-restart-s")
				job.URL = broker.ClientURL()
				job.inProcess(b, "restart")
			}
			b.ReportMetric(float64(logBytes)/float64(job.Executions), "log-B/execution")
			b.ReportMetric(float64(must(os.Stat(filepath.Join(job.Dir, "0.db"))).Size())/float64(job.Executions), "index-B/execution")
		})
	}
}

// A measurement is the job of the process that [BenchmarkFigureAudit] starts.
type measurement struct {
	Phase, URL, Dir string
	Executions      int
}

const measurementVariable = "SLUICE_TEST_AUDIT_MEASUREMENT"

func TestMain(m *testing.M) {
	var job measurement
	if json.Unmarshal([]byte(os.Getenv(measurementVariable)), &job) != nil {
		os.Exit(m.Run())
	}
	must(os.Stdout.Write(must(json.Marshal(job.measure(context.Background())))))
}

func (m measurement) inProcess(b *testing.B, phase string) {
	m.Phase = phase
	cmd := exec.CommandContext(b.Context(), must(os.Executable()))
	cmd.Env, cmd.Stderr = append(os.Environ(), measurementVariable+"="+string(must(json.Marshal(m)))), os.Stderr
	var figures map[string]float64
	if err := json.Unmarshal(must(cmd.Output()), &figures); err != nil {
		b.Fatal(err)
	}
	for unit, figure := range figures {
		b.ReportMetric(figure, unit)
	}
	b.ReportMetric((cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()).Seconds(), phase+"-process-cpu-s")
}

// residentMB reads a field of the process's status.
func residentMB(field string) float64 {
	found := regexp.MustCompile(field + `:\s+(\d+) kB`).FindSubmatch(must(os.ReadFile("/proc/self/status")))
	return must(strconv.ParseFloat(string(found[1]), 64)) * 1024 / 1e6
}

func (m measurement) measure(ctx context.Context) map[string]float64 {
	s := must(store.Open(ctx, must(nats.Connect(m.URL, nats.Timeout(time.Minute)))))
	before, began := residentMB("VmRSS"), time.Now()
	ledger := must(Open(ctx, s, Options{Key: newKey(), Masks: masks, Dir: m.Dir, Log: slog.Default()}))
	defer ledger.Close()
	must(0, ledger.Sync(ctx))
	figures := map[string]float64{m.Phase + "-s": time.Since(began).Seconds()}
	if m.Phase == "restart" {
		m.query(ctx, ledger, figures)
	}
	figures[m.Phase+"-peak-MB"] = residentMB("VmHWM") - before
	return figures
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	must(0, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// query asks each question about nine different things, and reports the median and the slowest answer,
// with the mean of the CPU time.
func (m measurement) query(ctx context.Context, ledger *Ledger, figures map[string]float64) {
	const tries = 9
	search := func(filter Filter) int {
		return len(must(ledger.Search(ctx, Search{Filter: filter, Limit: 100})).Records)
	}
	usage := func(filter Filter, by ...string) (sum int) {
		for _, total := range must(ledger.Usage(ctx, filter, by)) {
			sum += total.Executions
		}
		return sum
	}
	for _, query := range []struct {
		name  string
		ask   func(i int) int
		least int
	}{
		{"id", func(i int) int { return search(Filter{ID: benchID(i * m.Executions / tries)}) }, 5},
		{"tenant", func(i int) int { return search(Filter{Tenant: fmt.Sprint("tenant-", i)}) }, 100},
		{"user", func(i int) int { return search(Filter{User: fmt.Sprint("user-", 7*i)}) }, 100},
		{"session", func(i int) int { return search(Filter{Session: fmt.Sprint("session-", i*m.Executions/tries/60)}) }, 100},
		{"list", func(i int) int { return len(must(ledger.Runs(ctx, Filter{Tenant: fmt.Sprint("tenant-", i)}, 0, 50))) }, 50},
		{"usage", func(int) int { return usage(Filter{Since: time.Now().Add(-benchPeriod / 2)}, "day", "tenant") }, m.Executions / 3},
	} {
		var took []float64
		before := cpuTime()
		for i := range tries {
			began := time.Now()
			if got := query.ask(i); got < query.least {
				panic(fmt.Sprintf("%s found %d, want %d", query.name, got, query.least))
			}
			took = append(took, pipeline.Milliseconds(time.Since(began)))
		}
		slices.Sort(took)
		figures[query.name+"-ms"], figures[query.name+"-worst-ms"] = took[tries/2], took[tries-1]
		figures[query.name+"-cpu-ms"] = pipeline.Milliseconds(cpuTime()-before) / tries
	}
	began, before := time.Now(), cpuTime()
	counted := usage(Filter{Since: began.Add(-48 * time.Hour)}, "user", "label:team")
	figures["usage-by-user-us/execution"] = float64(time.Since(began).Microseconds()) / float64(counted)
	figures["usage-by-user-cpu-us/execution"] = float64((cpuTime() - before).Microseconds()) / float64(counted)
}
