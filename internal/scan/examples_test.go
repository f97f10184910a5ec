package scan

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/sluice-run/sluice/internal/testutil/testenv"
)

// folders returns the folders that an environment variable lists, as PATH does.
func folders(b *testing.B, variable string) []string {
	list := filepath.SplitList(os.Getenv(variable))
	if len(list) == 0 {
		b.Skipf("%s names no folder", variable)
	}
	return list
}

// publicExamples reads the examples in a folder of Nosey Parker's or Kingfisher's rules, and splits them by a hash of the
// vendor's name, so that rules for one vendor fall on one side in every set. The rules were tuned on the first half alone.
func publicExamples(b *testing.B, dir string) (tuning, scoring [][]byte) {
	paths, err := filepath.Glob(filepath.Join(dir, "*.y*ml"))
	if err != nil || len(paths) == 0 {
		b.Fatalf("%s holds no rules (error: %v)", dir, err)
	}
	for _, path := range paths {
		var file struct{ Rules []struct{ Examples []any } }
		text, err := os.ReadFile(path)
		if err == nil {
			err = yaml.Unmarshal(text, &file)
		}
		if err != nil {
			b.Fatalf("%s: %v", path, err)
		}
		half := &tuning
		if vendor, _, _ := strings.Cut(filepath.Base(path), "."); sha256.Sum256([]byte(vendor))[0]%2 == 1 {
			half = &scoring
		}
		for _, rule := range file.Rules {
			for _, example := range rule.Examples {
				if text, ok := example.(string); ok {
					*half = append(*half, []byte(text+"\n"))
				}
			}
		}
	}
	return tuning, scoring
}

// An example counts as found if the tool reports any secret in it. Misses are printed for the tuning half only.
func BenchmarkFigureSecretExamples(b *testing.B) {
	for _, dir := range folders(b, "SLUICE_BENCH_RULES") {
		tuning, scoring := publicExamples(b, dir)
		run := func(half string, texts [][]byte) {
			b.Run(filepath.Base(dir)+"/"+half, func(b *testing.B) {
				for b.Loop() {
					ours := 0
					for _, text := range texts {
						if len(flaggedBySluice(b, text)[Secret]) > 0 {
							ours++
						} else if testing.Verbose() && half == "tuning" {
							fmt.Printf("missed %.200q\n", text)
						}
					}
					n := float64(len(texts))
					b.ReportMetric(n, "examples")
					b.ReportMetric(100*float64(ours)/n, "sluice-%")
					b.ReportMetric(100*float64(len(flaggedByGitleaks(b, texts)))/n, "gitleaks-%")
				}
			})
		}
		run("tuning", tuning)
		run("scoring", scoring)
	}
}

// textFiles returns the files below dir that are text, tests included.
func textFiles(b *testing.B, dir string) [][]byte {
	var files [][]byte
	err := filepath.WalkDir(dir+"/", func(path string, d fs.DirEntry, err error) error {
		if err != nil || !d.Type().IsRegular() || strings.Contains(path, "/.git/") {
			return err
		}
		text, err := os.ReadFile(path)
		if utf8.Valid(text) && bytes.IndexByte(text, 0) < 0 {
			files = append(files, text)
		}
		return err
	})
	if err != nil || len(files) == 0 {
		b.Fatalf("reading the text files of %s: %v", dir, err)
	}
	return files
}

// linesWithSecrets returns how many lines hold a part of a secret, as a build of Sluice reports them.
func linesWithSecrets(b *testing.B, sluice string, text []byte) float64 {
	report, _ := output(b, text, sluice, "scan", "--all", "--json")
	lines := map[int]bool{}
	for row := range bytes.Lines(report) {
		var f Finding
		if err := json.Unmarshal(row, &f); err != nil {
			b.Fatal(err)
		}
		if f.Category != Secret {
			continue
		}
		pos := f.Offset
		for line := range bytes.Lines(text[pos : pos+f.Length]) {
			lines[bytes.LastIndexByte(text[:pos], '\n')] = true
			pos += int64(len(line))
		}
	}
	return float64(len(lines))
}

// linesByGitleaks counts a line once for each finding on it, since on standard input line numbers start again with each piece.
func linesByGitleaks(b *testing.B, text []byte) float64 {
	report, _ := gitleaksRun(b, text)
	var findings []struct{ StartLine, EndLine int }
	if err := json.Unmarshal(report, &findings); err != nil {
		b.Fatal(err)
	}
	lines := 0
	for _, f := range findings {
		lines += 1 + f.EndLine - f.StartLine
	}
	return float64(lines)
}

// SLUICE_BENCH_EARLIER can name an earlier build, to see that a change masks no more of real source code.
func BenchmarkFigureSecretTrees(b *testing.B) {
	for _, dir := range folders(b, "SLUICE_BENCH_TREES") {
		b.Run(filepath.Base(dir), func(b *testing.B) {
			text := bytes.Join(textFiles(b, dir), []byte("\n"))
			for b.Loop() {
				b.ReportMetric(float64(len(text))/1e6, "MB")
				b.ReportMetric(linesWithSecrets(b, testenv.Sluice(b), text), "sluice-lines")
				b.ReportMetric(linesByGitleaks(b, text), "gitleaks-lines")
				if earlier := os.Getenv("SLUICE_BENCH_EARLIER"); earlier != "" {
					b.ReportMetric(linesWithSecrets(b, earlier, text), "earlier-lines")
				}
			}
		})
	}
}
