package scan

import (
	"bytes"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func output(tb testing.TB, stdin []byte, name string, args ...string) ([]byte, *os.ProcessState) {
	tb.Helper()
	var stderr bytes.Buffer
	cmd := exec.Command(name, args...)
	cmd.Stdin, cmd.Stderr = bytes.NewReader(stdin), &stderr
	out, err := cmd.Output()
	if err != nil {
		tb.Fatalf("%s: %v\n%s", name, err, stderr.Bytes())
	}
	return out, cmd.ProcessState
}

// sources joins the files below dir that end in ext. Tests are left out, since
// they hold real keys.
func sources(tb testing.TB, dir []byte, ext string) []byte {
	tb.Helper()
	var all []byte
	err := filepath.WalkDir(string(bytes.TrimSpace(dir))+"/", func(path string, d fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case d.IsDir() && (strings.Contains(d.Name(), "test") || d.Name() == "cmd" || strings.HasSuffix(d.Name(), "-packages")):
			return fs.SkipDir
		case d.Type().IsRegular() && strings.HasSuffix(path, ext) && !strings.Contains(d.Name(), "_test"):
			text, err := os.ReadFile(path)
			all = append(all, text...)
			return err
		}
		return nil
	})
	if err != nil || len(all) == 0 {
		tb.Fatalf("reading the %s files of %s: %v", ext, dir, err)
	}
	return all
}

func goLibrary(tb testing.TB) []byte {
	root, _ := output(tb, nil, "go", "env", "GOROOT")
	return sources(tb, append(bytes.TrimSpace(root), "/src"...), ".go")
}

func pythonLibrary(tb testing.TB) []byte {
	dir, _ := output(tb, nil, "/usr/bin/python3", "-c", "import sysconfig; print(sysconfig.get_path('stdlib'))")
	return sources(tb, dir, ".py")
}

// buildLog is every command that builds the Go distribution.
func buildLog(tb testing.TB) []byte {
	log, _ := output(tb, nil, "sh", "-c", "go build -a -n std cmd 2>&1")
	return log
}

func serviceLog(size int) []byte {
	g := seeded(1)
	var log []byte
	for len(log) < size {
		log = append(append(log, g.logLine()...), '\n')
	}
	return log
}

// thin keeps one block of 100 lines in every n.
func thin(text []byte, n int) []byte {
	var out []byte
	i := 0
	for line := range bytes.Lines(text) {
		if i++; i/100%n == 0 {
			out = append(out, line...)
		}
	}
	return out
}
