// Package overhead says what an isolation runtime needs on top of a sandbox's limits.
package overhead

import "github.com/sluice-run/sluice/sandboxes"

// GVisor returns the host's cgroup limits for a gVisor sandbox. They are only a backstop:
// reaching one ends the whole sandbox, so the agent's watchdog and RLIMIT_NPROC should
// stop a program first.
func GVisor(l sandboxes.Limits) sandboxes.Limits {
	l.MemoryMB += 160 + l.MemoryMB/16
	l.Processes = 512 + 4*l.Processes
	return l
}
