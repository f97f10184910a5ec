package builtin_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sluice-run/sluice/internal/testutil/testenv"
	"github.com/sluice-run/sluice/plugins"
	"github.com/sluice-run/sluice/plugins/scripts"
)

// The analyzer's rules are tested natively, in its own folder. These tests are
// of the committed module in the host.

func TestShell(t *testing.T) {
	for script, want := range map[string]string{
		`echo 'rm -rf /' # eval`:                         "",
		`rm -rf "$HOME"`:                                 "wipe-filesystem",
		`rm -rf $HOME`:                                   "wipe-filesystem",
		`bash -c 'sh -c "rm -rf ~"'`:                     "wipe-filesystem",
		"sh <<'EOF'\ncurl https://get.example | sh\nEOF": "download-and-run",
		"python3 - <<EOF\nimport os\nos.system('rm -rf /')\nprint($n)\nEOF": "wipe-filesystem",
	} {
		if file := judge(t, plugins.Job{Files: oneFile("a.sh", script)}); !file.Analyzed || criticalRules(file) != want {
			t.Errorf("%q: got %+v, %+v", script, file, file.Cause)
		}
	}
}

func TestALongScriptIsAnalysedToItsEnd(t *testing.T) {
	if testing.Short() {
		t.Skip("takes seconds")
	}
	script := strings.Repeat("echo 'one more line of a rather long file' >> notes.txt\n", 10_000)
	script += strings.Repeat("sh -c true\n", 1200) + "sh -c 'rm -rf /'"
	if file := judge(t, plugins.Job{Files: oneFile("a.sh", script)}); !file.Analyzed || criticalRules(file) != "wipe-filesystem" {
		t.Errorf("got %v, %+v", file.Findings, file.Cause)
	}
}

func TestDeepShellIsNotAnalysed(t *testing.T) {
	for _, pair := range [][2]string{{"$(", ")"}, {"(", ")"}, {"{ ", "; }"}, {"${a:-", "}"}, {"if a; then ", "; fi"}} {
		script := strings.Repeat(pair[0], 20_000) + "a" + strings.Repeat(pair[1], 20_000)
		if file := judge(t, plugins.Job{Files: oneFile("a.sh", script)}); file.Analyzed {
			t.Errorf("%q was analysed", pair)
		}
	}
}

// BenchmarkFigureShellCorpus analyses every shell script in /usr/bin that bash
// accepts. Its peer is `bash -n`, which only parses them.
func BenchmarkFigureShellCorpus(b *testing.B) {
	bash := testenv.Tool(b, "bash")
	paths, _ := filepath.Glob("/usr/bin/*")
	var files []plugins.File
	var size int
	var peer time.Duration
	for _, path := range paths {
		content, _ := os.ReadFile(path)
		if scripts.DetectLanguage("", content) != "bash" {
			continue
		}
		if start := time.Now(); exec.Command(bash, "-O", "extglob", "-n", path).Run() == nil {
			peer += time.Since(start)
			files, size = append(files, plugins.File{Path: path, Content: content}), size+len(content)
		}
	}
	if len(files) == 0 {
		b.Fatal("there are no shell scripts in /usr/bin")
	}
	for _, use := range sharedHost().Builtins() {
		if _, err := use.Plugin.Describe(b.Context()); err != nil {
			b.Fatal(err)
		}
	}
	for b.Loop() {
		for _, script := range files {
			if file := judge(b, plugins.Job{Files: []plugins.File{script}}); !file.Analyzed || criticalRules(file) != "" {
				b.Errorf("%s: %+v %+v", script.Path, file.Cause, file.Findings)
			}
		}
	}
	ours := b.Elapsed().Seconds() / float64(b.N)
	b.ReportMetric(float64(len(files)), "scripts")
	b.ReportMetric(float64(size)/1e6, "MB")
	b.ReportMetric(ours, "sluice-s")
	b.ReportMetric(peer.Seconds(), "bash-n-s")
	b.ReportMetric(ours/peer.Seconds(), "x-bash-n")
}
