package scan

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/sluice-run/sluice/internal/testutil/testenv"
)

// flagged holds, for each category, the lines (from 0) on which a finding starts.
type flagged map[string]map[int]bool

func (f flagged) add(category string, line int) {
	if f[category] == nil {
		f[category] = map[int]bool{}
	}
	f[category][line] = true
}

func flaggedBySluice(b *testing.B, text []byte) flagged {
	all := flagged{}
	line, pos := 0, int64(0)
	for _, f := range scanAll(b, standard, string(text), Options{}).Findings {
		line, pos = line+bytes.Count(text[pos:f.Offset], []byte("\n")), f.Offset
		all.add(f.Category, line)
	}
	return all
}

// flaggedByGitleaks gives it a folder of small files, since on standard input
// its line numbers start again with each piece that it reads.
func flaggedByGitleaks(b *testing.B, texts [][]byte) map[int]map[int]bool {
	dir := b.TempDir()
	for i, text := range texts {
		if err := os.WriteFile(filepath.Join(dir, strconv.Itoa(i)), text, 0o600); err != nil {
			b.Fatal(err)
		}
	}
	report, _ := output(b, nil, testenv.Tool(b, "gitleaks"), "dir", dir, "--no-banner", "--exit-code=0", "--report-format=json", "--report-path=-")
	var findings []struct {
		File      string
		StartLine int
	}
	if err := json.Unmarshal(report, &findings); err != nil {
		b.Fatal(err)
	}
	all := map[int]map[int]bool{}
	for _, f := range findings {
		i, _ := strconv.Atoi(filepath.Base(f.File))
		if all[i] == nil {
			all[i] = map[int]bool{}
		}
		all[i][f.StartLine] = true
	}
	return all
}

func flaggedByPresidio(b *testing.B, text []byte) flagged {
	out, _ := output(b, text, filepath.Join(testenv.Root(b), ".tools/presidio/bin/python"), "testdata/presidio.py")
	all := flagged{}
	for row := range strings.Lines(string(out)) {
		var line int
		var category string
		if _, err := fmt.Sscan(row, &line, &category); err != nil {
			b.Fatal(err)
		}
		all.add(category, line)
	}
	return all
}

// A sample counts as found if the tool reports anything in it.
func BenchmarkFigureSecretRecall(b *testing.B) {
	const n = 2000
	g := seeded(100)
	for _, c := range []struct {
		name string
		next func() sample
	}{{"vendor-tokens", g.vendorSample}, {"other-secrets", g.otherSecret}, {"encoded", g.encodedSecret}} {
		b.Run(c.name, func(b *testing.B) {
			for b.Loop() {
				texts, ours := make([][]byte, n), 0
				for i := range texts {
					texts[i] = []byte(c.next().text + "\n")
					if len(flaggedBySluice(b, texts[i])[Secret]) > 0 {
						ours++
					} else if testing.Verbose() {
						fmt.Printf("missed %.200q\n", texts[i])
					}
				}
				b.ReportMetric(100*float64(ours)/n, "sluice-%")
				b.ReportMetric(100*float64(len(flaggedByGitleaks(b, texts)))/n, "gitleaks-%")
			}
		})
	}
}

type corpus struct {
	name string
	text []byte
}

func negatives(b *testing.B) []corpus {
	return []corpus{{"go", goLibrary(b)}, {"python", pythonLibrary(b)}, {"build-log", buildLog(b)}}
}

// Every line flagged in these texts counts as a false alarm.
func BenchmarkFigureSecretFalseAlarms(b *testing.B) {
	for _, c := range negatives(b) {
		b.Run(c.name, func(b *testing.B) {
			for b.Loop() {
				var files [][]byte
				for lines := range slices.Chunk(slices.Collect(bytes.Lines(c.text)), 1000) {
					files = append(files, bytes.Join(lines, nil))
				}
				theirs := 0
				for _, lines := range flaggedByGitleaks(b, files) {
					theirs += len(lines)
				}
				b.ReportMetric(float64(len(c.text))/1e6, "MB")
				b.ReportMetric(float64(len(flaggedBySluice(b, c.text)[Secret])), "sluice-lines")
				b.ReportMetric(float64(theirs), "gitleaks-lines")
			}
		})
	}
}

var personalCategories = []string{Card, BankAccount, NationalID, Email, Phone, IPAddress}

// A sample counts as found if the tool reports its category on its line.
func BenchmarkFigurePersonalRecall(b *testing.B) {
	const n = 500
	g := seeded(101)
	classes := [][]string{{"card"}, {"iban"}, {"us-ssn"}, {"email"}, {"phone"}, {"ipv4", "ipv6"}}
	var text []byte
	for _, choices := range classes {
		for range n {
			text = append(text, g.personal(pick(g, choices...)).text+"\n"...)
		}
	}
	for b.Loop() {
		for tool, found := range map[string]flagged{"sluice": flaggedBySluice(b, text), "presidio": flaggedByPresidio(b, text)} {
			for i, category := range personalCategories {
				hits := 0
				for line := range found[category] {
					if line/n == i {
						hits++
					}
				}
				b.ReportMetric(100*float64(hits)/n, category+"-"+tool+"-%")
			}
		}
	}
}

// Presidio is slow, so both tools get an even 1 MB or so of each text. These do
// hold some real e-mail and IP addresses; any other finding is a false alarm.
func BenchmarkFigurePersonalFalseAlarms(b *testing.B) {
	var text []byte
	for _, c := range negatives(b) {
		text = append(text, thin(c.text, 1+len(c.text)>>20)...)
	}
	for b.Loop() {
		b.ReportMetric(float64(len(text))/1e6, "MB")
		lines := slices.Collect(bytes.Lines(text))
		for tool, found := range map[string]flagged{"sluice": flaggedBySluice(b, text), "presidio": flaggedByPresidio(b, text)} {
			for _, category := range personalCategories {
				b.ReportMetric(float64(len(found[category])), category+"-"+tool+"-lines")
				for line := range found[category] {
					if testing.Verbose() {
						fmt.Printf("%s %s: %.160q\n", tool, category, lines[line])
					}
				}
			}
		}
	}
}
