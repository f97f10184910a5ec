package store

import (
	"cmp"
	"fmt"
	"slices"

	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// A Backend is one back end of a worker, or of all workers together.
type Backend struct {
	Name       string `json:"name"`
	Isolation  string `json:"isolation"`
	Runtime    string `json:"runtime"`
	SoftLimits bool   `json:"soft_limits"`
	Hosted     bool   `json:"hosted"`
	Region     string `json:"region"`
	// The largest grant that it can enforce. Zero means that no bound is known.
	MaxMemoryMB int     `json:"max_memory_mb"`
	MaxCPUs     float64 `json:"max_cpus"`
	MaxSeconds  float64 `json:"max_seconds"`
	Price       Price   `json:"price"`
	// Up means that a worker is taking work for it.
	Up bool `json:"up"`
	// Trouble is "full", "rate-limited" or "circuit-open" while it cannot start work at once.
	Trouble string `json:"trouble"`
}

// Unfit says why the back end cannot enforce a grant, and is empty if it can.
func (b Backend) Unfit(grant *sluicev1.Grant) string {
	switch seconds := grant.Timeout.AsDuration().Seconds(); {
	case b.SoftLimits && !grant.SoftLimits:
		return "it has no cgroup for a sandbox, and policy does not accept rlimits and a watchdog in its place (settings.soft_limits)"
	case b.MaxMemoryMB > 0 && int(grant.MemoryMb) > b.MaxMemoryMB:
		return fmt.Sprintf("memory_mb is %d, and it has at most %d", grant.MemoryMb, b.MaxMemoryMB)
	case b.MaxCPUs > 0 && grant.Cpus > b.MaxCPUs:
		return fmt.Sprintf("cpus is %v, and it has at most %v", grant.Cpus, b.MaxCPUs)
	case b.MaxSeconds > 0 && seconds > b.MaxSeconds:
		return fmt.Sprintf("timeout is %v seconds, and its sandboxes last at most %v", seconds, b.MaxSeconds)
	}
	return ""
}

// Backends returns every back end that a worker has, by name. A back end that
// is only down is listed too, so that policy does not settle for a weaker one.
func (w *Workers) Backends() []Backend {
	backends := []Backend{}
	for _, worker := range w.All() {
		for _, backend := range worker.Backends {
			backend.Up = backend.Up && worker.Up()
			switch i := slices.IndexFunc(backends, func(b Backend) bool { return b.Name == backend.Name }); {
			case i < 0:
				backends = append(backends, backend)
			case backend.Up && !backends[i].Up:
				backends[i] = backend
			case backend.Up:
				backends[i].merge(backend)
			}
		}
	}
	slices.SortFunc(backends, func(a, b Backend) int { return cmp.Compare(a.Name, b.Name) })
	return backends
}

// merge keeps only what holds for both, since either worker may take the work.
func (b *Backend) merge(other Backend) {
	if b.Runtime != other.Runtime || b.Isolation != other.Isolation {
		b.Runtime, b.Isolation = "mixed", "mixed"
	}
	if b.Region != other.Region {
		b.Region = "mixed"
	}
	if other.Trouble == "" || b.Trouble == "circuit-open" {
		b.Trouble = other.Trouble
	}
	b.SoftLimits, b.Hosted = b.SoftLimits || other.SoftLimits, b.Hosted || other.Hosted
	b.MaxMemoryMB, b.MaxCPUs, b.MaxSeconds = tighter(b.MaxMemoryMB, other.MaxMemoryMB), tighter(b.MaxCPUs, other.MaxCPUs), tighter(b.MaxSeconds, other.MaxSeconds)
	b.Price = Price{
		max(b.Price.Execution, other.Price.Execution), max(b.Price.Second, other.Price.Second),
		max(b.Price.CPUSecond, other.Price.CPUSecond), max(b.Price.GBSecond, other.Price.GBSecond),
	}
}

func tighter[T int | float64](a, b T) T { return cmp.Or(min(a, b), a, b) }

// Count returns how many workers are taking work for a back end.
func (w *Workers) Count(backend string) (count int) {
	for _, worker := range w.All() {
		if worker.Up() && slices.ContainsFunc(worker.Backends, func(b Backend) bool { return b.Name == backend && b.Up }) {
			count++
		}
	}
	return count
}
