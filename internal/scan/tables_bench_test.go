package scan

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/sluice-run/sluice/internal/testutil/testenv"
)

// A labelledText is a line of testdata/tables.py.
type labelledText struct {
	Form, Text string
	Values     []struct {
		Kind     string
		From, To int
	}
}

// benchPython runs the Python of one of the environments that scripts/install-tools makes.
func benchPython(b *testing.B, environment string, stdin []byte, args ...string) []byte {
	out, _ := output(b, stdin, filepath.Join(testenv.Root(b), ".tools", environment, "bin/python"), args...)
	return out
}

func decodeLines[T any](b *testing.B, lines []byte) []T {
	var all []T
	for line := range bytes.Lines(lines) {
		var item T
		if err := json.Unmarshal(line, &item); err != nil {
			b.Fatal(err)
		}
		all = append(all, item)
	}
	return all
}

func labelledTexts(b *testing.B, split string) []labelledText {
	return decodeLines[labelledText](b, benchPython(b, "tables", nil, "testdata/tables.py", split))
}

// A tool returns the ranges of bytes that it reports in each text.
type tool func(b *testing.B, texts []labelledText) [][][2]int

var tools = map[string]tool{"sluice": rangesBySluice, "presidio": rangesByPresidio, "gitleaks": rangesByGitleaks}

func rangesBySluice(b *testing.B, texts []labelledText) [][][2]int {
	return rangesMasked(b, texts, Options{})
}

func rangesMasked(b *testing.B, texts []labelledText, o Options) [][][2]int {
	all := make([][][2]int, len(texts))
	for i, t := range texts {
		for _, f := range scanAll(b, standard, t.Text, o).Findings {
			if f.Action != Allow {
				all[i] = append(all[i], [2]int{int(f.Offset), int(f.Offset + f.Length)})
			}
		}
	}
	return all
}

func rangesByPresidio(b *testing.B, texts []labelledText) [][][2]int {
	var lines bytes.Buffer
	for _, t := range texts {
		if err := json.NewEncoder(&lines).Encode(t.Text); err != nil {
			b.Fatal(err)
		}
	}
	return decodeLines[[][2]int](b, benchPython(b, "presidio", lines.Bytes(), "testdata/presidio.py", "ranges"))
}

func rangesByGitleaks(b *testing.B, texts []labelledText) [][][2]int {
	dir := b.TempDir()
	for i, t := range texts {
		if err := os.WriteFile(filepath.Join(dir, strconv.Itoa(i)), []byte(t.Text), 0o600); err != nil {
			b.Fatal(err)
		}
	}
	report, _ := output(b, nil, testenv.Tool(b, "gitleaks"),
		"dir", dir, "--no-banner", "--exit-code=0", "--report-format=json", "--report-path=-")
	var findings []struct{ File, Secret string }
	if err := json.Unmarshal(report, &findings); err != nil {
		b.Fatal(err)
	}
	all := make([][][2]int, len(texts))
	for _, f := range findings {
		i, _ := strconv.Atoi(filepath.Base(f.File))
		if from := bytes.Index([]byte(texts[i].Text), []byte(f.Secret)); from >= 0 {
			all[i] = append(all[i], [2]int{from, from + len(f.Secret)})
		}
	}
	return all
}

// covered returns how many bytes from from to to lie in some range.
func covered(ranges [][2]int, from, to int) (n int) {
	for pos := from; pos < to; pos++ {
		if slices.ContainsFunc(ranges, func(r [2]int) bool { return r[0] <= pos && pos < r[1] }) {
			n++
		}
	}
	return n
}

// BenchmarkFigureTables gives the share of values that each tool finds: that of ids, cards, passwords and keys in each
// form of table, and that of each kind in all forms. Sluice must cover every byte of a value. A peer need only touch it.
func BenchmarkFigureTables(b *testing.B) {
	for _, split := range []string{"tuning", "scoring"} {
		b.Run(split, func(b *testing.B) {
			for b.Loop() {
				texts := labelledTexts(b, split)
				rows := map[string]map[string]int{}
				for name, find := range tools {
					countFound(rows, name, texts, find(b, texts))
				}
				for _, row := range slices.Sorted(maps.Keys(rows)) {
					share := func(tool string) float64 { return 100 * float64(rows[row][tool]) / float64(rows[row]["all"]) }
					fmt.Printf("%-8s %-18s %5d values  sluice %5.1f%%  presidio %5.1f%%  gitleaks %5.1f%%\n",
						split, row, rows[row]["all"], share("sluice"), share("presidio"), share("gitleaks"))
				}
			}
		})
	}
}

func countFound(rows map[string]map[string]int, tool string, texts []labelledText, ranges [][][2]int) {
	for i, t := range texts {
		for _, v := range t.Values {
			names := []string{"kind/" + v.Kind}
			if t.Form == "sentence" {
				names = []string{"sentence/" + v.Kind}
			} else if slices.Contains([]string{"id", "card", "password", "key"}, v.Kind) {
				names = append(names, "form/"+t.Form)
			}
			n := covered(ranges[i], v.From, v.To)
			found := n == v.To-v.From || n > 0 && tool != "sluice"
			for _, name := range names {
				if rows[name] == nil {
					rows[name] = map[string]int{}
				}
				if found {
					rows[name][tool]++
				}
				if tool == "sluice" {
					rows[name]["all"]++
				}
			}
		}
	}
}

// BenchmarkFigureNumbers gives the lines in 10,000 of ordinary numeric output that the default
// policy changes, and those in which each tool finds anything.
func BenchmarkFigureNumbers(b *testing.B) {
	for _, split := range []string{"tuning", "scoring"} {
		b.Run(split, func(b *testing.B) {
			for b.Loop() {
				texts := decodeLines[labelledText](b, benchPython(b, "tables", nil, "testdata/numeric.py", split))
				// Presidio is slow, so it gets the first twentieth of each text.
				starts := slices.Clone(texts)
				for i, t := range starts {
					starts[i].Text = t.Text[:strings.LastIndexByte(t.Text[:len(t.Text)/20], '\n')+1]
				}
				ours, presidio, gitleaks := rangesBySluice(b, texts), rangesByPresidio(b, starts), rangesByGitleaks(b, texts)
				changed := rangesMasked(b, texts, lenient())
				for i, t := range texts {
					fmt.Printf("%-8s %-20s changed %5.1f  sluice %6.1f  presidio %6.1f  gitleaks %6.1f\n", split, t.Form,
						lineRate(t.Text, changed[i]), lineRate(t.Text, ours[i]),
						lineRate(starts[i].Text, presidio[i]), lineRate(t.Text, gitleaks[i]))
				}
			}
		})
	}
}

func lineRate(text string, ranges [][2]int) float64 {
	data, lines := []byte(text), map[int]bool{}
	for _, r := range ranges {
		lines[bytes.LastIndexByte(data[:r[0]], '\n')] = true
	}
	return 1e4 * float64(len(lines)) / float64(bytes.Count(data, []byte("\n")))
}

// BenchmarkFigureTablesHostile gives the speed on text built to slow the readers of tables, and
// how much slower each byte is when there is four times as much.
func BenchmarkFigureTablesHostile(b *testing.B) {
	for _, c := range []struct{ name, start, unit string }{
		{"headers", "", "user,password,ssn\n"},
		{"wide-headers", "", strings.Repeat("ssn card ", 1700) + "  x\n"},
		{"short-rows", strings.Repeat("ssn  ", 3000) + "\n", "123  123  123\n"},
		{"cells", "ssn\n", "536221847\n"},
		{"escapes", `"`, `name\n`},
		{"brackets", "", `[{"ssn":`},
		{"spans", "<table>", "<tr><td colspan=4000 rowspan=9>"},
		{"schemas", "", "CREATE TABLE t(ssn);"},
		{"series", "", "1    536221847\n"},
		{"numbers", "", "4539578763621487 "},
	} {
		b.Run(c.name, func(b *testing.B) {
			text := func(size int) []byte { return []byte(c.start + strings.Repeat(c.unit, size/len(c.unit))) }
			for b.Loop() {
				small, large := speed(b, text(1<<17), 1), speed(b, text(1<<19), 1)
				b.ReportMetric(large, "MB/s")
				b.ReportMetric(small/large, "slowdown-at-4x")
			}
		})
	}
}
