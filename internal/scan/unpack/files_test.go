package unpack

import (
	"bytes"
	"cmp"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-run/sluice/internal/scan"
	"github.com/sluice-run/sluice/internal/testutil/testenv"
)

// verdict returns the classes that the default policy redacts and the reasons, joined by "+", or "clean".
func verdict(t *testing.T, u *Unpacker, scanner *scan.Scanner, file []byte) string {
	t.Helper()
	found := map[string]bool{}
	_, err := u.Walk(t.Context(), "f", bytes.NewReader(file), int64(len(file)), func(p Part) error {
		if p.Text == nil {
			found[string(p.Opaque)] = true
			return nil
		}
		w := scanner.NewWriter(io.Discard, scan.Options{}, func(f scan.Finding) {
			if slices.Contains([]string{"secret", "card", "bank-account", "national-id"}, f.Category) {
				found[f.Class] = true
			}
		})
		_, err := io.Copy(w, p.Text)
		return cmp.Or(err, w.Close())
	})
	if err != nil {
		t.Fatal(err)
	}
	return cmp.Or(strings.Join(slices.Sorted(maps.Keys(found)), "+"), "clean")
}

func TestFilesOfRealTools(t *testing.T) {
	dir := t.TempDir()
	python := filepath.Join(testenv.Root(t), ".tools", "data-files", "bin", "python")
	if out, err := exec.CommandContext(t.Context(), python, "testdata/files.py", dir).CombinedOutput(); err != nil {
		t.Fatalf("this test needs `scripts/install-tools data-files`: %v\n%s", err, out)
	}
	scanner, u := must(scan.New(nil)), New(Limits{})
	files := must(filepath.Glob(filepath.Join(dir, "*", "*")))
	if len(files) < 200 {
		t.Fatalf("only %d files were written", len(files))
	}
	for _, file := range files {
		want := filepath.Base(filepath.Dir(file))
		got := verdict(t, u, scanner, must(os.ReadFile(file)))
		if want == "encrypted" {
			got = strings.TrimSuffix(got, "+generic-api-key") // An Office file holds its wrapped key in XML.
		}
		if got != want {
			t.Errorf("%s: got %s, want %s", filepath.Base(file), got, want)
		}
	}

	t.Run("damage never fails a walk, or the files after it", func(t *testing.T) {
		random := rand.New(rand.NewPCG(1, 2))
		for _, name := range []string{"nested.parquet", "nested.feather", "nested.arrows", "wal.db", "note.pdf", "float.ods", "xz", "lz4"} {
			whole := must(os.ReadFile(filepath.Join(dir, "card", name)))
			for range 10 {
				damaged := bytes.Clone(whole)
				for range 4 {
					damaged[random.IntN(len(damaged))] = byte(random.Uint32())
				}
				verdict(t, u, scanner, damaged)
			}
			if got := verdict(t, u, scanner, whole); got != "card" {
				t.Errorf("%s: got %s after damaged copies", name, got)
			}
		}
	})
}
