package figures

import (
	"bytes"
	"os/exec"
	"strings"
	"testing"
	"time"

	sluice "github.com/sluice-run/sluice/clients/go"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// BenchmarkFigureFileRead reads 4 KB from a session on gVisor, and starts bare Python between the reads. It does that
// while the session is idle, and again while a command keeps one core busy in it.
func BenchmarkFigureFileRead(b *testing.B) {
	const runs, unmeasured = 201, 5
	ctx, client, s := b.Context(), sluice.New(serve(b, "dispatch: {backends: [gvisor]}"), "default"), samples{}
	time.Sleep(3 * time.Second) // The analyzers compile and the pool fills.
	files, content := client.Files("s"), strings.Repeat("def total(rows):  # Adds up the rows.\n    return sum(rows, 0.0)\n", 64)
	_, err := files.Write(ctx, "total.py", strings.NewReader(content), 0)
	must(b, err)
	measure := func(name string) {
		for i, tick := 0, time.Tick(50*time.Millisecond); i < unmeasured+runs; i++ {
			if i == unmeasured {
				s[name], s[name+"-python"] = nil, nil
			}
			<-tick
			s.time(name+"-python", func() { must(b, exec.Command("/usr/bin/python3", "-c", "pass").Run()) })
			time.Sleep(10 * time.Millisecond)
			var got bytes.Buffer
			s.time(name, func() { _, err = files.Read(ctx, "total.py", &got) })
			if err != nil || got.String() != content {
				b.Fatalf("read %d bytes: %v", got.Len(), err)
			}
		}
		b.ReportMetric(s.quantile(name, 0.5), name+"-ms")
		b.ReportMetric(s.quantile(name, 0.99), name+"-p99-ms")
	}
	measure("read")

	busy := &sluice.Request{Session: "s", Language: "bash", Code: "touch begun; while :; do :; done"}
	_, err = client.Submit(ctx, busy)
	must(b, err)
	for _, err = files.Stat(ctx, "begun"); err != nil; _, err = files.Stat(ctx, "begun") {
		time.Sleep(10 * time.Millisecond)
	}
	measure("beside")
	if result, err := client.Get(ctx, busy.Id); err != nil || result.Status != sluicev1.Status_STATUS_RUNNING {
		b.Fatalf("the command is %v: %v", result.GetStatus(), err)
	}
	_, err = client.CloseSession(ctx, "s")
	must(b, err)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(s.quantile("read-python", 0.5), "python-ms")
	b.ReportMetric(s.quantile("read", 0.5)/s.quantile("read-python", 0.5), "ratio")
	b.ReportMetric(s.quantile("beside", 0.5)/s.quantile("read", 0.5), "beside-ratio")
}
