package dispatch

import (
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice-run/sluice/sandboxes"
)

// A meter tells what a sandbox has used of the CPU outside its programs too: for a
// checkout, for packages, and in a session's background.
type meter struct {
	source sandboxes.Meter
	// read is how much of the sandbox's CPU time has been charged.
	read time.Duration
	mu   sync.Mutex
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
func (m *meter) take() time.Duration {
	cpu, _ := m.takeSandbox(math.MaxInt64)
	return cpu + m.takeScanning()
}

func (m *meter) takeScanning() time.Duration {
	if m == nil {
		return 0
	}
	return time.Duration(m.scanning.Swap(0))
}

// takeSandbox returns the sandbox's CPU time that has not been taken yet, up to a limit, and whether that is known.
func (m *meter) takeSandbox(most time.Duration) (cpu time.Duration, known bool) {
	if m == nil || m.source == nil {
		return 0, false
	}
	used := m.source.CPUTime()
	m.mu.Lock()
	defer m.mu.Unlock()
	cpu = min(max(used-m.read, 0), most)
	m.read += cpu
	return cpu, used > 0
}

// takeHeld returns the time that the sandbox has been held since that was last charged. So each moment is charged once,
// to the next turn that ends, however many are running.
func (h *liveSession) takeHeld() time.Duration {
	h.mu.Lock()
	defer h.mu.Unlock()
	before := h.paidUntil
	h.paidUntil = time.Now()
	return h.paidUntil.Sub(before)
}

// sandboxCPU returns the run's part of the sandbox's CPU time. While other turns are running, that is its program's
// alone. The last to end pays for the rest.
func (r *run) sandboxCPU(program time.Duration) time.Duration {
	most := time.Duration(math.MaxInt64)
	if h := r.live; h != nil && (h.concurrent.Load() > 0 || h.ordinary.Load() > 0) {
		most = program
	}
	cpu, known := r.meter.takeSandbox(most)
	if known && r.overlapped {
		return cpu
	}
	return max(program, cpu)
}

// charge adds the attempt to the result's usage and cost. Program is the CPU time of the program alone.
func (r *run) charge(program time.Duration) {
	result := r.x.Result
	// Analysis has counted its scan of the request's files, but could not know the price.
	result.CostUsd += result.Usage.ScanSeconds * r.Price.CPUSecond
	scanning := r.dlp.Settle(r.meter.addScanning) + r.meter.takeScanning()
	result.Usage.ScanSeconds += scanning.Seconds()
	held := time.Since(r.began)
	if r.live != nil {
		held = r.live.takeHeld()
	}
	r.Price.Charge(result, held, r.sandboxCPU(program)+scanning)
}
