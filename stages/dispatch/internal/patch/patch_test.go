package patch

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-run/sluice/internal/testutil/testenv"
)

// A repository holds files in two versions: the index has the old, and the folder the new.
type repository struct {
	t             *testing.T
	dir           string
	before, after map[string]string
}

func (r repository) run(stdin []byte, program string, args ...string) []byte {
	r.t.Helper()
	var stderr bytes.Buffer
	cmd := exec.Command(testenv.Tool(r.t, program), args...)
	cmd.Dir, cmd.Stdin, cmd.Stderr = r.dir, bytes.NewReader(stdin), &stderr
	cmd.Env = append(os.Environ(), "GIT_CONFIG_NOSYSTEM=1", "GIT_CONFIG_GLOBAL="+os.DevNull)
	out, err := cmd.Output()
	if err != nil {
		r.t.Fatalf("%s %v: %v\n%s%s", program, args, err, out, &stderr)
	}
	return out
}

func (r repository) write(files map[string]string) {
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(r.dir, name), []byte(text), 0o644); err != nil {
			r.t.Fatal(err)
		}
	}
}

func randomRepository(t *testing.T) repository {
	random := rand.New(rand.NewPCG(3, 4))
	r := repository{t, t.TempDir(), map[string]string{}, map[string]string{}}
	for n := range 300 {
		var before, after []string
		for i := range random.IntN(40) {
			line := fmt.Sprintf([]string{"def f%d():", "  step %d", "  step %d\r", "  step %d", "SECRET %d"}[random.IntN(5)], i)
			before = append(before, line)
			if random.IntN(12) == 0 {
				after = append(after, fmt.Sprint("  added ", i))
			}
			if strings.HasPrefix(line, "SECRET") || random.IntN(12) > 0 {
				after = append(after, line)
			}
		}
		name := fmt.Sprintf([]string{"f%d", "a b%d", "é%d"}[n%3], n)
		end := []string{"\n", ""}[min(n%7/6, 1)]
		r.before[name] = strings.Join(before, "\n") + "\n"
		r.after[name] = strings.Join(after, "\n") + "\n"
		r.before[name] += "last" + end
		r.after[name] += []string{"last", "final"}[n%5/4] + end
	}
	r.before["one line"], r.after["one line"] = "SECRET\n", "SECRET\nnew\n"
	r.before["two lines"], r.after["two lines"] = "SECRET\nold\n", "SECRET\nnew\n"
	r.run(nil, "git", "init", "--quiet")
	r.write(r.before)
	r.run(nil, "git", "add", ".")
	r.write(r.after)
	return r
}

// narrowed returns the repository's diff as this package writes it.
func (r repository) narrowed(hide string) (diff []byte) {
	err := Read(bytes.NewReader(r.run(nil, "git", "diff", "--unified=1000000")), func(f *File) error {
		before, after := f.Versions()
		if string(before.Text) != r.before[f.Path()] || string(after.Text) != r.after[f.Path()] {
			r.t.Errorf("the versions of %q are not the file's", f.Path())
		}
		for _, line := range before.Lines {
			line.Hidden = line.Mark == ' ' && bytes.Contains(line.Text, []byte(hide))
		}
		diff = append(diff, f.Bytes()...)
		return nil
	})
	if err != nil {
		r.t.Fatal(err)
	}
	return diff
}

func TestWithNothingHiddenItIsGitsOwnDiff(t *testing.T) {
	r := randomRepository(t)
	got := strings.Split(string(r.narrowed("nothing")), "diff --git")
	want := strings.Split(string(r.run(nil, "git", "diff")), "diff --git")
	for i := range want {
		if got[i] != want[i] {
			t.Fatalf("got\n%s\nwant\n%s", got[i], want[i])
		}
	}
}

func TestADiffWithHiddenLinesApplies(t *testing.T) {
	r := randomRepository(t)
	diff := r.narrowed("SECRET")
	if bytes.Contains(diff, []byte("SECRET")) {
		t.Fatal("a hidden line is in the diff")
	}
	for _, command := range [][]string{{"git", "apply", "--whitespace=nowarn"}, {"patch", "-p1", "--binary", "--batch"}} {
		r.write(r.before)
		r.run(diff, command[0], command[1:]...)
		for name, want := range r.after {
			if got, _ := os.ReadFile(filepath.Join(r.dir, name)); string(got) != want {
				t.Fatalf("%s made %s\n%s\nand not\n%s", command[0], name, got, want)
			}
		}
	}
}

func TestPath(t *testing.T) {
	for header, want := range map[string]string{
		"diff --git a/x y b/x y\nold mode 100644\nnew mode 100755\n":                            "x y",
		"diff --git a/old b/d/new\nsimilarity index 100%\nrename from old\nrename to d/new\n":   "d/new",
		"diff --git a/d/gone b/d/gone\ndeleted file mode 100644\n--- a/d/gone\n+++ /dev/null\n": "d/gone",
		`diff --git "a/\303\251" "b/\303\251"` + "\nBinary files differ\n":                      "é",
	} {
		if got := (&File{Header: []byte(header)}).Path(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add("diff --git a/f b/f\n--- a/f\n+++ b/f\n@@ -1,2 +1,2 @@\n hide\n-a\n+b\n\\ No newline at end of file\n")
	f.Fuzz(func(t *testing.T, diff string) {
		_ = Read(strings.NewReader(diff), func(f *File) error {
			f.Path()
			changed := 0
			for i, line := range f.Lines {
				f.Lines[i].Hidden = line.Mark == ' ' && i%3 == 0
				if line.Mark == '+' {
					changed++
				}
			}
			written := slices.Collect(bytes.Lines(f.Bytes()[len(f.Header):]))
			if added := slices.DeleteFunc(written, func(line []byte) bool { return line[0] != '+' }); len(added) != changed {
				t.Errorf("%d lines were added, and %d are written", changed, len(added))
			}
			return nil
		})
	})
}
