package e2b

import (
	"strconv"
	"strings"
	"testing"

	"github.com/sluice-run/sluice/internal/config"
	"github.com/sluice-run/sluice/internal/testutil/servertest"
)

// BenchmarkFigureE2B has the Python SDK create a sandbox and run a first cell, with the default pool on gVisor, and
// starts bare Python between them.
func BenchmarkFigureE2B(b *testing.B) {
	const runs = "31"
	o := onGVisor(b)
	o.Config.Dispatch.Pool = config.Default().Dispatch.Pool
	b.ReportMetric(0, "ns/op")
	for line := range strings.Lines(python(b, byURL(servertest.Start(b, o)), "testdata/figure.py", runs)) {
		name, text, _ := strings.Cut(strings.TrimSpace(line), " ")
		value, err := strconv.ParseFloat(text, 64)
		must(b, err)
		b.ReportMetric(value, name)
	}
}
