package dispatch

import (
	"time"

	"github.com/sluice-run/sluice/sandboxes"
)

// A meter tells what a sandbox has used of the CPU outside its programs too: for a
// checkout, for packages, and in a session's background.
type meter struct {
	source sandboxes.Meter
	read   time.Duration
}

// newMeter starts from now, since starting a sandbox is not the caller's cost.
func newMeter(box sandboxes.Sandbox) *meter {
	m := new(meter)
	m.source, _ = box.(sandboxes.Meter)
	m.take()
	return m
}

// take returns the CPU time since the last call, or zero if that is not known.
func (m *meter) take() time.Duration {
	if m == nil || m.source == nil {
		return 0
	}
	before := m.read
	m.read = max(before, m.source.CPUTime())
	return m.read - before
}
