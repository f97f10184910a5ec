package firecracker

import (
	"errors"
	"os"
	"testing"
)

func TestSnapshotsFollowDemandWithinBounds(t *testing.T) {
	var s snapshots
	a, b, c := shape{diskMB: 1}, shape{diskMB: 2}, shape{diskMB: 3}
	dirs := map[shape]string{a: t.TempDir(), b: t.TempDir(), c: t.TempDir()}
	ask := func(of shape, wantDir string, wantDue bool) {
		t.Helper()
		if dir, due := s.ask(of); dir != wantDir || due != wantDue {
			t.Fatalf("shape %d: got %q, %v; want %q, %v", of.diskMB, dir, due, wantDir, wantDue)
		}
	}
	for _, first := range []shape{a, b, c} {
		ask(first, "", false)
	}
	ask(a, "", true)
	ask(b, "", false) // one at a time
	s.made(a, dirs[a], nil, 2)
	ask(b, "", true)
	s.made(b, dirs[b], nil, 2)
	ask(a, dirs[a], false)
	ask(c, "", true)
	s.made(c, dirs[c], nil, 2)

	// The one used longest ago has gone, and is not made again at once.
	ask(b, "", false)
	if _, err := os.Stat(dirs[b]); err == nil {
		t.Error("its files are still there")
	}
	s.fail(b, dirs[b], errors.New("lost a race with its removal"))
	must(t, s.lastFailure())

	for n := range 3 * maxShapes {
		ask(shape{diskMB: 10 + n}, "", false)
	}
	if ask(a, dirs[a], false); len(s.shapes) > maxShapes {
		t.Errorf("%d shapes are remembered", len(s.shapes))
	}
}
