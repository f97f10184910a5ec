// Package local runs sandboxes on the host's own kernel, behind namespaces,
// seccomp, Landlock and cgroups. It needs no root, daemon or download.
package local

import "github.com/sluice-run/sluice/sandboxes"

// Config sets the back end up. The zero value works.
type Config struct {
	// StateDir holds a small folder for each running back end. Workers sweep up
	// after those that share it. The default is among the temporary files.
	StateDir string
	// Agent is the path of sluice-agent. The default is the one beside the
	// running program, or else on PATH.
	Agent string
	// Templates adds to [sandboxes.HostTemplate], which is the default. It may be nil.
	Templates sandboxes.Templates
}

// New returns the back end, which is also a [sandboxes.Advisor]. Whether this
// host allows the namespaces shows when the first sandbox starts.
func New(cfg Config) (sandboxes.Backend, error) { return open(cfg) }
