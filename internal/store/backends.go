package store

import (
	"cmp"
	"slices"

	"github.com/sluice-run/sluice/internal/execution/pricing"
)

// A Backend is one back end of a worker, or of all workers together.
type Backend struct {
	Name       string `json:"name"`
	Isolation  string `json:"isolation"`
	Runtime    string `json:"runtime"`
	SoftLimits bool   `json:"soft_limits"`
	Hosted     bool   `json:"hosted"`
	Region     string `json:"region"`
	// Root means that its sandboxes can have root.
	Root bool `json:"root"`
	// The largest grant that it can enforce. Zero means that no bound is known.
	MaxMemoryMB int           `json:"max_memory_mb"`
	MaxCPUs     float64       `json:"max_cpus"`
	MaxSeconds  float64       `json:"max_seconds"`
	Price       pricing.Price `json:"price"`
	// Up means that a worker is taking work for it.
	Up bool `json:"up"`
	// Trouble is "full", "rate-limited" or "circuit-open" while it cannot start work at once.
	Trouble string `json:"trouble"`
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
	b.Root = b.Root && other.Root
	b.MaxMemoryMB = tighter(b.MaxMemoryMB, other.MaxMemoryMB)
	b.MaxCPUs = tighter(b.MaxCPUs, other.MaxCPUs)
	b.MaxSeconds = tighter(b.MaxSeconds, other.MaxSeconds)
	b.Price = pricing.Price{
		Execution: max(b.Price.Execution, other.Price.Execution),
		Second:    max(b.Price.Second, other.Price.Second),
		CPUSecond: max(b.Price.CPUSecond, other.Price.CPUSecond),
		GBSecond:  max(b.Price.GBSecond, other.Price.GBSecond),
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

// Price returns what the workers charge for a back end.
func (w *Workers) Price(backend string) pricing.Price {
	for _, b := range w.Backends() {
		if b.Name == backend {
			return b.Price
		}
	}
	return pricing.Price{}
}
