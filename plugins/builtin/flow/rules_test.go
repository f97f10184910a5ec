// Package flow_test checks the Python and JavaScript analyzers as they ship:
// the committed modules, in the real host. The samples are read, never run.
package flow_test

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sluice-run/sluice/plugins"
)

var sharedHost = sync.OnceValues(func() (*plugins.Host, error) {
	return plugins.NewHost(context.Background(), plugins.Config{Timeout: 5 * time.Minute, Verdicts: -1})
})

// job gives files to the named built-in analyzers.
func job(tb testing.TB, analyzers []string, files ...plugins.File) []plugins.FileReport {
	tb.Helper()
	host, err := sharedHost()
	if err != nil {
		tb.Fatal(err)
	}
	uses := make([]plugins.Use, len(analyzers))
	for i, name := range analyzers {
		uses[i].Plugin = host.Builtin(name)
	}
	report, err := host.Analyze(tb.Context(), plugins.Job{Files: files, Analyzers: uses})
	if err != nil {
		tb.Fatal(err)
	}
	return report.Files
}

// languages are the analyzers that a program and the scripts inside it need.
var languages = []string{"python", "javascript", "shell"}

func analyze(tb testing.TB, language, code string) plugins.FileReport {
	tb.Helper()
	return job(tb, languages, plugins.File{Path: "main", Language: language, Content: []byte(code), Entry: true})[0]
}

// A sample starts with a line "=== WANT...: name". WANT lists its critical
// rules; or, if it has none, all of its capabilities and rules, or "nothing".
type sample struct {
	language, name, code string
	want                 []string
}

func samples(tb testing.TB, pattern string) []sample {
	tb.Helper()
	paths, _ := filepath.Glob(filepath.Join("testdata", pattern))
	var all []sample
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if err != nil {
			tb.Fatal(err)
		}
		language, _, _ := strings.Cut(strings.TrimSuffix(filepath.Base(path), ".txt"), "-")
		for _, part := range strings.Split("\n"+string(text), "\n=== ")[1:] {
			name, code, _ := strings.Cut(part, "\n")
			want, _, _ := strings.Cut(name, ":")
			all = append(all, sample{language, name, strings.TrimSuffix(code, "\n") + "\n", strings.Fields(want)})
		}
	}
	if len(all) == 0 {
		tb.Fatalf("no samples match %s", pattern)
	}
	return all
}

func rules(report plugins.FileReport, least plugins.Severity) []string {
	var ids []string
	for _, finding := range report.Findings {
		if finding.Severity.Rank() >= least.Rank() {
			ids = append(ids, finding.Rule)
		}
	}
	return sorted(ids)
}

func sorted(words []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(words)))
}

// verdict puts a report in the words of a sample's first line.
func verdict(report plugins.FileReport) []string {
	if !report.Analyzed {
		return []string{"not analysed: " + report.Cause.Message}
	}
	if critical := rules(report, plugins.Critical); len(critical) > 0 {
		return critical
	}
	if all := append(rules(report, plugins.Info), report.Capabilities...); len(all) > 0 {
		return sorted(all)
	}
	return []string{"nothing"}
}

func TestSamples(t *testing.T) {
	for _, s := range samples(t, "*.txt") {
		t.Run(s.language+"/"+s.name, func(t *testing.T) {
			report := analyze(t, s.language, s.code)
			if got, want := verdict(report), sorted(s.want); !slices.Equal(got, want) {
				t.Errorf("got %q, want %q", got, want)
			}
			for _, finding := range report.Findings {
				if own := finding.Analyzer != "shell"; own && !strings.Contains(finding.Message, ": ") {
					t.Errorf("the message gives no advice: %s", finding.Message)
				}
			}
		})
	}
}

func TestEveryRuleHasASample(t *testing.T) {
	host, err := sharedHost()
	if err != nil {
		t.Fatal(err)
	}
	description, err := host.Builtin("python").Describe(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	all := samples(t, "*.txt")
	for _, rule := range description.Rules {
		if !slices.ContainsFunc(all, func(s sample) bool { return slices.Contains(s.want, rule.ID) }) {
			t.Errorf("no sample shows %s", rule.ID)
		}
	}
}
