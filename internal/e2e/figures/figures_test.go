// Package figures measures the whole product, as real processes, beside its peers.
package figures

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice-run/sluice/internal/testutil/testenv"
)

func command(b *testing.B, args ...string) *exec.Cmd {
	cmd := exec.Command(testenv.Sluice(b), args...)
	cmd.Env = append(os.Environ(), "PATH="+filepath.Dir(testenv.Tool(b, "runsc"))+":"+os.Getenv("PATH"))
	return cmd
}

// A process is a running `sluice serve`, with a client's connection to it.
type process struct {
	conn *nats.Conn
	pid  int
	data string
	url  string
	// stop ends it, and waits for that.
	stop func()
}

func serve(b *testing.B, configuration string) *nats.Conn { return start(b, configuration).conn }

// start starts `sluice serve` with its data on disk.
func start(b *testing.B, configuration string, args ...string) process {
	p := launch(b, configuration, args...)
	conn, err := nats.Connect(p.url)
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(conn.Close)
	p.conn = conn
	return p
}

// launch is [start] without a connection.
func launch(b *testing.B, configuration string, args ...string) process {
	file, data := filepath.Join(b.TempDir(), "sluice.yaml"), b.TempDir()
	if err := os.WriteFile(file, []byte(configuration), 0o644); err != nil {
		b.Fatal(err)
	}
	cmd := command(b, append([]string{"serve", "--listen", "127.0.0.1:0", "--data", data, "--config", file}, args...)...)
	log, err := cmd.StderrPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		b.Fatal(err)
	}
	stop := sync.OnceFunc(func() { _ = cmd.Process.Signal(syscall.SIGTERM); _ = cmd.Wait() })
	b.Cleanup(stop)
	for lines := bufio.NewScanner(log); lines.Scan(); {
		url := regexp.MustCompile(`nats://\S+`).FindString(lines.Text())
		if url == "" {
			b.Log(lines.Text())
			continue
		}
		go func() { _, _ = io.Copy(io.Discard, log) }()
		return process{pid: cmd.Process.Pid, data: data, url: url, stop: stop}
	}
	b.Fatal("the server did not start")
	return process{}
}

type samples map[string][]float64

func (s samples) time(name string, work func()) {
	began := time.Now()
	work()
	s[name] = append(s[name], time.Since(began).Seconds()*1000)
}

func (s samples) quantile(name string, q float64) float64 {
	sorted := slices.Sorted(slices.Values(s[name]))
	return sorted[int(q*float64(len(sorted)-1)+0.5)]
}

// latency sends two requests a second, and starts bare Python between them,
// late enough that the pool's refill does not slow it.
func latency(b *testing.B, configuration, backend string, runs int, warm bool) {
	conn := serve(b, configuration)
	s := samples{}
	time.Sleep(3 * time.Second) // The analyzers compile and the pool fills.
	for i, tick := 0, time.Tick(500*time.Millisecond); i < runs; i++ {
		code, want := program()
		<-tick
		s.time("python", func() {
			if out, err := exec.Command("/usr/bin/python3", "-c", code).Output(); string(out) != want {
				b.Fatalf("python printed %q: %v", out, err)
			}
		})
		time.Sleep(30 * time.Millisecond)
		var reply *nats.Msg
		var err error
		s.time("sluice", func() {
			reply, err = conn.Request("sluice.v1.default.run",
				fmt.Appendf(nil, `{"language":"python","code":%q,"backend":%q}`, code, backend), time.Minute)
		})
		var result struct {
			Stdout  string
			Warm    bool
			Timings map[string]float64
		}
		if err != nil || json.Unmarshal(reply.Data, &result) != nil || result.Stdout != want {
			b.Fatalf("got %v, %v", reply, err)
		}
		if result.Warm != warm {
			s["misses"] = append(s["misses"], 1)
		}
		for name, ms := range result.Timings {
			s[name] = append(s[name], ms)
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(s.quantile("sluice", 0.5), "sluice-ms")
	b.ReportMetric(s.quantile("sluice", 0.99), "sluice-p99-ms")
	b.ReportMetric(s.quantile("python", 0.5), "python-ms")
	b.ReportMetric(s.quantile("python", 0.99), "python-p99-ms")
	b.ReportMetric(s.quantile("sluice", 0.5)/s.quantile("python", 0.5), "ratio")
	b.ReportMetric(float64(len(s["misses"])), "pool-misses")
	for _, name := range []string{"admission_ms", "analysis_ms", "dispatch_ms", "run_ms", "total_ms"} {
		b.ReportMetric(s.quantile(name, 0.5), "~"+name)
	}
}

func BenchmarkFigureRequestWarmGVisor(b *testing.B) { latency(b, "", "gvisor", 101, true) }

func BenchmarkFigureRequestColdGVisor(b *testing.B) {
	latency(b, "dispatch: {pool: {max: 0}}", "gvisor", 31, false)
}

func BenchmarkFigureRequestWarmLocal(b *testing.B) {
	latency(b, "dispatch: {backends: [local]}", "local", 31, true)
}

func BenchmarkFigureRequestColdLocal(b *testing.B) {
	latency(b, "dispatch: {backends: [local], pool: {max: 0}}", "local", 31, false)
}
