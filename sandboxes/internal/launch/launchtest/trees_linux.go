package launchtest

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/sluice-run/sluice/sandboxes"
)

// A folder holds the objects of trees as files.
type folder struct {
	b       *testing.B
	path    string
	created int
}

func (f *folder) Create() (string, io.WriteCloser) {
	f.created++
	name := strconv.Itoa(f.created)
	file, err := os.Create(filepath.Join(f.path, name))
	must(f.b, err)
	return name, file
}

func (f *folder) Read(name string, use func(io.Reader) error) error {
	file, err := os.Open(filepath.Join(f.path, name))
	if err != nil {
		return err
	}
	return errors.Join(use(file), file.Close())
}

func (f *folder) size() (total int64) {
	entries, err := os.ReadDir(f.path)
	must(f.b, err)
	for _, entry := range entries {
		info, err := entry.Info()
		must(f.b, err)
		total += info.Size()
	}
	return total
}

// Saves saves 20,000 small files and one of 1 GiB, saves them again after a small change, and restores them.
// It reports the sandbox's CPU time for each, and the bytes that the second save wrote.
func (open Opener) Saves(b *testing.B) {
	backend, limits := open.Open(b, b.TempDir(), nil), Limits
	limits.DiskMB, limits.MemoryMB = 1300, 1500
	python := func(box sandboxes.Session, code string) {
		outcome, err := box.Turn(b.Context(), sandboxes.Command{Language: "python", Code: []byte(code)})
		if err == nil && outcome.Code != 0 {
			err = fmt.Errorf("the program ended with %+v", outcome)
		}
		must(b, err)
	}
	metered := func(name string, box sandboxes.Session, do func(sandboxes.TreeSaver) error) {
		before := box.(sandboxes.Meter).CPUTime()
		must(b, do(box.(sandboxes.TreeSaver)))
		b.ReportMetric((box.(sandboxes.Meter).CPUTime() - before).Seconds(), name+"-cpu-s")
	}
	for b.Loop() {
		first, objects := session(b, backend, limits), &folder{b: b, path: b.TempDir()}
		var tree sandboxes.Tree
		save := func(box sandboxes.TreeSaver) (err error) {
			tree, _, err = box.SaveTree(b.Context(), sandboxes.Changes{Since: tree}, objects)
			return err
		}
		python(first, `import os, random
for i in range(20_000):
    os.makedirs(f"src/{i // 20}", exist_ok=True)
    with open(f"src/{i // 20}/{i}.py", "wb") as f: f.write(random.randbytes(4000))
with open("large", "wb") as f:
    for i in range(1024): f.write(random.randbytes(1 << 20))`)
		time.Sleep(3 * time.Second) // A file that has only just been written is read again by the next save.
		metered("first", first, save)
		whole := objects.size()
		python(first, `with open("src/0/0.py", "a") as f: f.write("more")`)
		metered("next", first, save)
		b.ReportMetric(float64(objects.size()-whole)/1e6, "next-MB")
		must(b, first.Close())
		second := session(b, backend, limits)
		metered("restore", second, func(box sandboxes.TreeSaver) error { return box.RestoreTree(b.Context(), tree, objects) })
		must(b, second.Close())
		b.ReportMetric(0, "ns/op")
	}
}
