package builtin_test

import (
	"slices"
	"testing"
	"time"

	"github.com/sluice-run/sluice/plugins"
)

// small has a program of about 200 bytes in each language.
var small = map[string]string{
	"py": "import json, math\n\ndef area(r):\n    return math.pi * r ** 2\n\nrows = [{'r': r, 'area': round(area(r), 2)} for r in range(5)]\n" +
		"with open('out.json', 'w') as f:\n    json.dump(rows, f)\nprint(len(rows))\n",
	"js": "const fs = require('fs');\nconst area = r => Math.PI * r ** 2;\nconst rows = [0, 1, 2, 3, 4].map(r => ({r, area: area(r).toFixed(2)}));\n" +
		"fs.writeFileSync('out.json', JSON.stringify(rows));\nconsole.log(rows.length);\n",
	"sh": "set -eu\nout=$(mktemp -d)\nfor name in *.csv; do\n  tail -n +2 \"$name\" | cut -d, -f2 | sort | uniq -c > \"$out/$name.count\"\ndone\n" +
		"if [ -d \"$out\" ]; then\n  echo \"wrote $(ls \"$out\" | wc -l) files\"\nfi\n",
}

func median(times []time.Duration) float64 {
	slices.Sort(times)
	return times[len(times)/2].Seconds() * 1000
}

// BenchmarkFigureDefaultAnalysis times all the default analyzers on a small
// program: in a running host, and in a new one with its code cached on disk.
func BenchmarkFigureDefaultAnalysis(b *testing.B) {
	for _, extension := range []string{"py", "js", "sh"} {
		b.Run(extension, func(b *testing.B) {
			timed := func(host *plugins.Host, source string) time.Duration {
				start := time.Now()
				report, err := host.Analyze(b.Context(), plugins.Job{Files: oneFile("a."+extension, source), Analyzers: host.Builtins()})
				if err != nil || !report.Files[0].Analyzed {
					b.Fatal(err, report)
				}
				return time.Since(start)
			}
			var spaced, packed, fresh []time.Duration
			source := small[extension]
			timed(sharedHost(), source)
			for b.Loop() {
				for range 100 {
					packed = append(packed, timed(sharedHost(), source))
				}
				for range 50 {
					time.Sleep(20 * time.Millisecond) // as between requests, when spare instances are started
					spaced = append(spaced, timed(sharedHost(), source))
				}
				for range 7 {
					host, _ := plugins.NewHost(b.Context(), plugins.Config{})
					fresh = append(fresh, timed(host, source))
					host.Close()
				}
			}
			b.ReportMetric(median(spaced), "idle-host-ms")
			b.ReportMetric(median(packed), "back-to-back-ms")
			b.ReportMetric(median(fresh), "new-host-ms")
		})
	}
}
