package flow_test

import (
	"bytes"
	"encoding/json"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sluice-run/sluice/internal/testutil/testenv"
	"github.com/sluice-run/sluice/plugins"
	"github.com/sluice-run/sluice/plugins/scripts"
)

// listLibrary prints the files of the standard library that this CPython parses.
const listLibrary = `
import ast, pathlib, sysconfig, warnings
warnings.simplefilter("ignore")
for path in sorted(pathlib.Path(sysconfig.get_path("stdlib")).rglob("*.py")):
    if "site-packages" not in path.parts:
        try:
            ast.parse(path.read_bytes())
            print(path)
        except (SyntaxError, ValueError):
            pass
`

func output(b *testing.B, tool string, args ...string) string {
	b.Helper()
	out, err := exec.CommandContext(b.Context(), testenv.Tool(b, tool), args...).Output()
	if err != nil {
		b.Fatalf("%s: %v", tool, err)
	}
	return strings.TrimSpace(string(out))
}

func read(b *testing.B, paths []string) (files []plugins.File, megabytes float64) {
	b.Helper()
	for _, path := range paths {
		content, err := os.ReadFile(path)
		if err != nil {
			b.Fatal(err)
		}
		files = append(files, plugins.File{Path: path, Language: scripts.DetectLanguage(path, nil), Content: content})
		megabytes += float64(len(content)) / 1e6
	}
	if len(files) < 20 {
		b.Fatalf("only %d files were found", len(files))
	}
	return files, megabytes
}

// compile keeps the one-time compiling of the modules out of a measurement.
func compile(b *testing.B) {
	for _, language := range []string{"python", "javascript", "bash"} {
		analyze(b, language, "a")
	}
}

// cpuTime is this process's, so that other load on the machine counts for little.
func cpuTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		b.Fatal(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// measureCorpus fails on a file that is not analysed, or is critical outside a test suite.
func measureCorpus(b *testing.B, paths []string) {
	files, megabytes := read(b, paths)
	compile(b)
	var unanalysed, critical int
	start := cpuTime(b)
	for b.Loop() {
		unanalysed, critical = 0, 0
		for _, report := range job(b, languages, files...) {
			if !report.Analyzed {
				unanalysed++
				b.Errorf("%s: %+v", report.Path, report.Cause)
			}
			if ids := rules(report, plugins.Critical); len(ids) > 0 {
				critical++
				b.Logf("%s: %q", report.Path, ids)
				if !strings.Contains(report.Path, "/test/") {
					b.Fail()
				}
			}
		}
	}
	b.ReportMetric(megabytes*float64(b.N)/(cpuTime(b)-start).Seconds(), "MB/cpu-s")
	b.ReportMetric(float64(len(files)), "files")
	b.ReportMetric(float64(unanalysed), "unanalysed")
	b.ReportMetric(float64(critical), "critical")
}

func BenchmarkFigurePythonLibrary(b *testing.B) {
	measureCorpus(b, strings.Split(output(b, "python3", "-c", listLibrary), "\n"))
}

func BenchmarkFigureNPM(b *testing.B) {
	cli, err := filepath.EvalSymlinks(testenv.Tool(b, "npm"))
	if err != nil {
		b.Fatal(err)
	}
	var paths []string
	err = filepath.WalkDir(filepath.Dir(filepath.Dir(cli)), func(path string, entry fs.DirEntry, err error) error {
		if language := scripts.DetectLanguage(path, nil); strings.HasSuffix(language, "script") && entry.Type().IsRegular() {
			paths = append(paths, path)
		}
		return err
	})
	if err != nil {
		b.Fatal(err)
	}
	measureCorpus(b, paths)
}

// BenchmarkFigureSmallFile is the whole cost of one job: a fresh instance, one 2 KB file, and the report.
func BenchmarkFigureSmallFile(b *testing.B) {
	for analyzer, name := range map[string]string{"python": "report.py", "javascript": "report.js"} {
		b.Run(analyzer, func(b *testing.B) {
			content, err := os.ReadFile(filepath.Join("testdata", name))
			if err != nil {
				b.Fatal(err)
			}
			compile(b)
			var times []time.Duration
			start := cpuTime(b)
			for b.Loop() {
				for range 500 {
					began := time.Now()
					if report := job(b, []string{analyzer}, plugins.File{Path: name, Content: content})[0]; !report.Analyzed {
						b.Fatal(report.Cause)
					}
					times = append(times, time.Since(began))
				}
			}
			b.ReportMetric((cpuTime(b)-start).Seconds()*1000/float64(len(times)), "cpu-ms/file")
			slices.Sort(times)
			b.ReportMetric(times[len(times)/2].Seconds()*1000, "median-ms")
			b.ReportMetric(float64(len(content)), "bytes")
		})
	}
}

// bandit returns the gravest severity that Bandit gives each file, and its CPU time.
func bandit(b *testing.B, paths []string) (map[string]plugins.Severity, time.Duration) {
	b.Helper()
	cmd := exec.CommandContext(b.Context(), testenv.Tool(b, "bandit"), append([]string{"-q", "--exit-zero", "-f", "json"}, paths...)...)
	out, err := cmd.Output()
	var report struct {
		Results []struct {
			Filename string
			Severity string `json:"issue_severity"`
		}
	}
	if err == nil {
		err = json.Unmarshal(out[max(0, bytes.IndexByte(out, '{')):], &report)
	}
	if err != nil {
		b.Fatalf("bandit: %v", err)
	}
	gravest := map[string]plugins.Severity{}
	for _, result := range report.Results {
		if severity := plugins.Severity(strings.ToLower(result.Severity)); severity.Rank() > gravest[result.Filename].Rank() {
			gravest[result.Filename] = severity
		}
	}
	return gravest, cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
}

// BenchmarkFigureBanditSpeed leaves out Bandit's start-up, as it leaves out the compiling of the modules.
func BenchmarkFigureBanditSpeed(b *testing.B) {
	library := output(b, "python3", "-c", "import sysconfig; print(sysconfig.get_path('stdlib'))")
	paths, _ := filepath.Glob(filepath.Join(library, "[a-f]*.py"))
	files, megabytes := read(b, paths)
	compile(b)
	var ours, theirs time.Duration
	for b.Loop() {
		start := cpuTime(b)
		job(b, languages, files...)
		ours += cpuTime(b) - start
		_, startUp := bandit(b, []string{os.DevNull})
		_, spent := bandit(b, paths)
		theirs += spent - startUp
	}
	b.ReportMetric(megabytes*float64(b.N)/ours.Seconds(), "sluice-MB/cpu-s")
	b.ReportMetric(megabytes*float64(b.N)/theirs.Seconds(), "bandit-MB/cpu-s")
	b.ReportMetric(theirs.Seconds()/ours.Seconds(), "times-as-fast")
}

// BenchmarkFigureBanditFindings counts the samples that each tool gives its top severity, and those in which it sees nothing.
func BenchmarkFigureBanditFindings(b *testing.B) {
	for _, kind := range []string{"harmful", "honest"} {
		b.Run(kind, func(b *testing.B) {
			all, dir := samples(b, "python-"+kind+".txt"), b.TempDir()
			var paths []string
			for i, s := range all {
				paths = append(paths, filepath.Join(dir, strconv.Itoa(i)+".py"))
				if err := os.WriteFile(paths[i], []byte(s.code), 0o600); err != nil {
					b.Fatal(err)
				}
			}
			files, _ := read(b, paths)
			counts := map[string]float64{}
			for b.Loop() {
				counts = map[string]float64{"sluice-critical": 0, "sluice-silent": 0, "bandit-high": 0, "bandit-silent": 0}
				gravest, _ := bandit(b, paths)
				for _, report := range job(b, languages, files...) {
					for metric, is := range map[string]bool{
						"sluice-critical": len(rules(report, plugins.Critical)) > 0,
						"sluice-silent":   len(report.Findings)+len(report.Capabilities) == 0,
						"bandit-high":     gravest[report.Path] == plugins.High,
						"bandit-silent":   gravest[report.Path] == "",
					} {
						if is {
							counts[metric]++
						}
					}
				}
			}
			b.ReportMetric(float64(len(all)), "samples")
			for metric, count := range counts {
				b.ReportMetric(count, metric)
			}
		})
	}
}
