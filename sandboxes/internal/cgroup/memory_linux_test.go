package cgroup

import (
	"os"
	"path/filepath"
	"testing"
)

func TestTheTightestLimitAboveAGroupCounts(t *testing.T) {
	const host = 9000
	for name, test := range map[string]struct {
		files map[string]string
		want  uint64
	}{
		"none in version 2":    {map[string]string{"top/a/b/memory.max": "max\n"}, host},
		"none in version 1":    {map[string]string{"top/a/b/memory.limit_in_bytes": "9223372036854771712\n"}, host},
		"its own":              {map[string]string{"top/a/b/memory.max": "4000\n", "top/memory.max": "5000\n"}, 4000},
		"a slice's":            {map[string]string{"top/a/b/memory.max": "max\n", "top/a/memory.high": "3000\n"}, 3000},
		"a container's":        {map[string]string{"top/memory.limit_in_bytes": "2000\n"}, 2000},
		"one out of its sight": {map[string]string{"top/a/b/memory.stat": "cache 5\nhierarchical_memory_limit 1000\nrss 7\n"}, 1000},
		"above the mount":      {map[string]string{"memory.max": "1\n"}, host},
	} {
		root := t.TempDir()
		at := place{mount: filepath.Join(root, "top"), dir: filepath.Join(root, "top/a/b")}
		if err := os.MkdirAll(at.dir, 0o755); err != nil {
			t.Fatal(err)
		}
		for path, text := range test.files {
			if err := os.WriteFile(filepath.Join(root, path), []byte(text), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		if got := tightest(at, host); got != test.want {
			t.Errorf("%s: got %d, want %d", name, got, test.want)
		}
	}
}
