package dispatch

import (
	"sync/atomic"
	"time"

	"github.com/sluice-run/sluice/sandboxes"
)

// A meter tells what a sandbox has used of the CPU outside its programs too: for a
// checkout, for packages, and in a session's background.
type meter struct {
	source sandboxes.Meter
	read   time.Duration
	// scanning is the CPU time, in nanoseconds, of scans that belong to no running turn: those of a session's
	// previews and background calls.
	scanning atomic.Int64
}

// newMeter starts from now, since starting a sandbox is not the caller's cost.
func newMeter(box sandboxes.Sandbox) *meter {
	m := new(meter)
	m.source, _ = box.(sandboxes.Meter)
	m.take()
	return m
}

// addScanning may be called from any goroutine.
func (m *meter) addScanning(cpu time.Duration) {
	if m != nil {
		m.scanning.Add(int64(cpu))
	}
}

// take returns all the CPU time since the last call.
func (m *meter) take() time.Duration { return m.takeSandbox() + m.takeScanning() }

func (m *meter) takeScanning() time.Duration {
	if m == nil {
		return 0
	}
	return time.Duration(m.scanning.Swap(0))
}

// takeSandbox returns the sandbox's CPU time since the last call, or zero if that is not known.
func (m *meter) takeSandbox() time.Duration {
	if m == nil || m.source == nil {
		return 0
	}
	before := m.read
	m.read = max(before, m.source.CPUTime())
	return m.read - before
}

// charge adds the attempt to the result's usage and cost. Program is the CPU time of the program alone.
func (r *run) charge(program time.Duration) {
	result := r.x.Result
	// Analysis has counted its scan of the request's files, but could not know the price.
	result.CostUsd += result.Usage.ScanSeconds * r.Price.CPUSecond
	scanning := r.dlp.Settle(r.meter.addScanning) + r.meter.takeScanning()
	result.Usage.ScanSeconds += scanning.Seconds()
	r.Price.Charge(result, time.Since(r.began), max(program, r.meter.takeSandbox())+scanning)
}
