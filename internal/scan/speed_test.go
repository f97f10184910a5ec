package scan

import (
	"bytes"
	"encoding/base64"
	"io"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sluice-run/sluice/internal/scan/rules"
	"github.com/sluice-run/sluice/internal/testutil/testenv"
)

func cpuTime(tb testing.TB) time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		tb.Fatal(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// speed returns the MB that one CPU second masks, as `sluice scan --all` does it.
func speed(b *testing.B, text []byte, times int) float64 {
	standard.Warm()
	runtime.GC()
	start := cpuTime(b)
	w := standard.NewWriter(io.Discard, Options{Key: testKey}, nil)
	for range times {
		if _, err := w.Write(text); err != nil {
			b.Fatal(err)
		}
	}
	if err := w.Close(); err != nil {
		b.Fatal(err)
	}
	return float64(times*len(text)) / 1e6 / (cpuTime(b) - start).Seconds()
}

// gitleaksRun returns gitleaks' report on text, and the CPU time that it took.
func gitleaksRun(b *testing.B, text []byte) ([]byte, time.Duration) {
	report, state := output(b, text, testenv.Tool(b, "gitleaks"),
		"stdin", "--no-banner", "--exit-code=0", "--report-format=json", "--report-path=-")
	return report, state.UserTime() + state.SystemTime()
}

func speedCorpora(b *testing.B, run func(b *testing.B, text []byte)) {
	b.Run("logs", func(b *testing.B) { run(b, serviceLog(16<<20)) })
	b.Run("source", func(b *testing.B) { run(b, append(thin(goLibrary(b), 4), pythonLibrary(b)...)) })
	b.Run("build-log", func(b *testing.B) { run(b, bytes.Repeat(buildLog(b), 8)) })
}

func BenchmarkFigureScanSpeed(b *testing.B) {
	speedCorpora(b, func(b *testing.B, text []byte) {
		for b.Loop() {
			_, startUp := gitleaksRun(b, nil)
			_, took := gitleaksRun(b, text)
			ours, theirs := speed(b, text, 20), float64(len(text))/1e6/(took-startUp).Seconds()
			b.ReportMetric(ours, "sluice-MB/s")
			b.ReportMetric(theirs, "gitleaks-MB/s")
			b.ReportMetric(ours/theirs, "ratio")
		}
	})
}

// BenchmarkFigureScanProcess gives the CPU time of whole processes, start included: the median of five runs, taken in turns.
func BenchmarkFigureScanProcess(b *testing.B) {
	sluice := testenv.Sluice(b)
	run := func(b *testing.B, text []byte) {
		for b.Loop() {
			var ours, theirs []time.Duration
			for range 5 {
				_, state := output(b, text, sluice, "scan", "--all")
				_, took := gitleaksRun(b, text)
				ours, theirs = append(ours, state.UserTime()+state.SystemTime()), append(theirs, took)
			}
			slices.Sort(ours)
			slices.Sort(theirs)
			b.ReportMetric(float64(len(text))/1e6, "MB")
			b.ReportMetric(ours[2].Seconds()*1e3, "sluice-ms")
			b.ReportMetric(theirs[2].Seconds()*1e3, "gitleaks-ms")
			b.ReportMetric(theirs[2].Seconds()/ours[2].Seconds(), "ratio")
		}
	}
	b.Run("one-line", func(b *testing.B) { run(b, []byte("42\n")) })
	speedCorpora(b, run)
}

// BenchmarkScan is for profiling.
func BenchmarkScan(b *testing.B) {
	speedCorpora(b, func(b *testing.B, text []byte) {
		for b.Loop() {
			b.ReportMetric(speed(b, text, 10), "MB/s")
		}
	})
}

// BenchmarkFigureScanHostile gives the speed on text built to set rules off, and
// how much slower each byte is when there is four times as much.
func BenchmarkFigureScanHostile(b *testing.B) {
	g := seeded(1)
	noise := make([]byte, 3<<14)
	for i := range noise {
		noise[i] = byte(g.Uint32())
	}
	for _, c := range []struct{ name, unit string }{
		{"keywords", "key"},
		{"assignments", "token="},
		{"long-assignments", "api_key=x7Gq2Zp9"},
		{"signs", "pwd=;%,x7&"},
		{"cookies", "cookie: a=b; "},
		{"open-tokens", "xoxb-" + g.like(`\d{11}-\d{11}`)},
		{"key-headers", g.privateKey(1)[:70]},
		{"yaml", "kind: Secret\n"},
		{"curl", "curl "},
		{"urls", "://a:"},
		{"digits", "4111 "},
		{"mailboxes", "a.b@"},
		{"escapes", `%41\n` + "\x1b[m"},
		{"nested-base64", toBase64(toBase64("key=key=key=key=key=key=key"))},
		{"findings", g.token() + " "},
		{"base64-image", base64.StdEncoding.EncodeToString(noise)},
	} {
		b.Run(c.name, func(b *testing.B) {
			text := []byte(strings.Repeat(c.unit, 1<<18/len(c.unit)))
			for b.Loop() {
				small, large := speed(b, text, 2), speed(b, text, 8)
				b.ReportMetric(large, "MB/s")
				b.ReportMetric(small/large, "slowdown-at-4x")
			}
		})
	}
}

// BenchmarkFigureScanMemory gives the heap in use after 1 MB and after 1 GB.
func BenchmarkFigureScanMemory(b *testing.B) {
	log := serviceLog(1 << 20)
	for name, piece := range map[string][]byte{"lines": log, "one-line": bytes.ReplaceAll(log, []byte("\n"), []byte(" "))} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				w := standard.NewWriter(io.Discard, Options{}, nil)
				for i := range 1024 {
					if _, err := w.Write(piece); err != nil {
						b.Fatal(err)
					}
					if i == 0 {
						b.ReportMetric(float64(liveHeap())/1e6, "heap-MB-at-1MB")
					}
				}
				b.ReportMetric(float64(liveHeap())/1e6, "heap-MB-at-1GB")
				runtime.KeepAlive(w)
			}
		})
	}
}

// BenchmarkStart is what the first step of a process pays.
func BenchmarkStart(b *testing.B) {
	start := cpuTime(b)
	for b.Loop() {
		scanAll(b, lazily(rules.Compile, true), "42\n", Options{})
	}
	b.ReportMetric((cpuTime(b)-start).Seconds()*1e3/float64(b.N), "cpu-ms")
}

func BenchmarkSmallStep(b *testing.B) {
	line := []byte(seeded(1).logLine() + "\n")
	step, _ := standard.Step(nil, bytes.Repeat(line, 9), false, Options{})
	for b.Loop() {
		if _, err := standard.Step(step.Cursor, line, false, Options{}); err != nil {
			b.Fatal(err)
		}
	}
}
