package firecracker

import (
	"fmt"
	"math"

	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/internal/cgroup"
)

const (
	maxVCPUs = 32
	// guestMemoryMB is what the guest's kernel and the agent take.
	guestMemoryMB = 128
	// monitorMemoryMB is room on the host for Firecracker and its disks' cache.
	monitorMemoryMB = 128
)

// A shape is all that is fixed when a machine boots, and so what a snapshot fits.
type shape struct {
	root string
	machineConfig
	diskMB int
}

func shapeFor(root string, limits sandboxes.Limits) (shape, error) {
	if limits.CPUs > maxVCPUs {
		return shape{}, fmt.Errorf("%w: a microVM has at most %d CPUs", sandboxes.ErrUnsupported, maxVCPUs)
	}
	return shape{root: root, diskMB: limits.DiskMB, machineConfig: machineConfig{
		VCPUs: int(math.Ceil(limits.CPUs)),
		// The kernel's own tables grow with the memory.
		MemoryMiB: limits.MemoryMB + limits.MemoryMB/16 + guestMemoryMB,
	}}, nil
}

// hostLimits bound the Firecracker process. They give a fraction of a CPU, which
// a count of virtual ones cannot.
func (s shape) hostLimits(cpus float64) cgroup.Limits {
	return cgroup.Limits{MemoryMB: s.MemoryMiB + monitorMemoryMB, CPUs: cpus, Processes: s.VCPUs + 64}
}
