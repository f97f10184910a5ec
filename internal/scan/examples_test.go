package scan

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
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
