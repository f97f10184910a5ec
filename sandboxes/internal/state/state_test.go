//go:build unix

package state

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

func TestSweepTakesOnlyTheDeadOfItsKind(t *testing.T) {
	parent := t.TempDir()
	open := func(backend string) *Dir {
		d, err := Open(parent, backend)
		if err != nil {
			t.Fatal(err)
		}
		return d
	}
	self, live, dead, other := open("local"), open("local"), open("local"), open("gvisor")
	defer self.Close()
	defer live.Close()
	dead.lock.Close()
	other.lock.Close()

	// A folder that could not be cleaned is kept for the next sweep.
	for _, outcome := range []error{errors.New("busy"), nil} {
		var cleaned []string
		err := self.Sweep(func(path string) error { cleaned = append(cleaned, path); return outcome })
		if !errors.Is(err, outcome) || !slices.Equal(cleaned, []string{dead.Path}) {
			t.Fatalf("cleaned %v, with error %v", cleaned, err)
		}
	}
	if left, _ := filepath.Glob(parent + "/*"); len(left) != 3 || slices.Contains(left, dead.Path) {
		t.Errorf("left %v", left)
	}
}

func TestAPlantedDefaultFolderIsRefused(t *testing.T) {
	t.Setenv("TMPDIR", t.TempDir())
	if err := os.Symlink(t.TempDir(), filepath.Join(os.TempDir(), "sluice-"+strconv.Itoa(os.Getuid()))); err != nil {
		t.Fatal(err)
	}
	if _, err := Open("", "local"); err == nil || !strings.Contains(err.Error(), "TMPDIR") {
		t.Errorf("got %v", err)
	}
}
