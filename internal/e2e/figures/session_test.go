package figures

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"testing"
	"time"
)

// turns sends ten turns a second to one session, and starts bare Python between them.
func turns(b *testing.B, backend string) {
	const runs, unmeasured = 201, 5
	conn, s := serve(b, "dispatch: {backends: ["+backend+"]}"), samples{}
	time.Sleep(3 * time.Second) // The analyzers compile and the pool fills.
	for i, tick := 0, time.Tick(100*time.Millisecond); i < unmeasured+runs; i++ {
		if i == unmeasured {
			clear(s)
		}
		code, want := program()
		<-tick
		s.time("python", func() {
			if out, err := exec.Command("/usr/bin/python3", "-c", code).Output(); string(out) != want {
				b.Fatalf("python printed %q: %v", out, err)
			}
		})
		time.Sleep(30 * time.Millisecond)
		var result struct {
			Stdout  string
			Turn    int
			Timings map[string]float64
		}
		s.time("sluice", func() {
			reply, err := conn.Request("sluice.v1.default.run",
				fmt.Appendf(nil, `{"session":"s","language":"python","code":%q}`, code), time.Minute)
			if err != nil || json.Unmarshal(reply.Data, &result) != nil || result.Stdout != want || result.Turn != i+1 {
				b.Fatalf("got %v, %v", result, err)
			}
		})
		for name, ms := range result.Timings {
			s[name] = append(s[name], ms)
		}
	}
	b.ReportMetric(0, "ns/op")
	for _, name := range []string{"sluice", "python"} {
		b.ReportMetric(s.quantile(name, 0.5), name+"-ms")
		b.ReportMetric(s.quantile(name, 0.99), name+"-p99-ms")
	}
	b.ReportMetric(s.quantile("sluice", 0.5)/s.quantile("python", 0.5), "ratio")
	for _, name := range []string{"admission_ms", "analysis_ms", "dispatch_ms", "run_ms", "dlp_ms", "total_ms"} {
		b.ReportMetric(s.quantile(name, 0.5), "~"+name)
	}
}

func BenchmarkFigureRequestTurnGVisor(b *testing.B) { turns(b, "gvisor") }

func BenchmarkFigureRequestTurnLocal(b *testing.B) { turns(b, "local") }
