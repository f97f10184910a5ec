// Package gvisor runs sandboxes under gVisor, a kernel in user space, by
// driving runsc directly. It works with or without root, and needs no Docker.
package gvisor

import (
	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/internal/remote"
)

// Config sets the back end up. The zero value works.
type Config struct {
	// StateDir holds a folder for each running back end, and must allow
	// executables. Workers sweep up after those that share it. The default is
	// among the temporary files.
	StateDir string
	// Agent is the path of sluice-agent, and Runsc that of runsc. The default
	// for each is the one beside the running program, or else on PATH.
	Agent, Runsc string
	// Templates adds to [sandboxes.HostTemplate], which is the default. It may be nil.
	Templates sandboxes.Templates
}

// New returns the back end, which is also a [sandboxes.Advisor]. It looks for
// the programs, but runs nothing until the first sandbox starts.
func New(cfg Config) (sandboxes.Backend, error) { return open(cfg) }

// Installed reports whether runsc is beside the running program or on PATH.
func Installed() bool {
	_, found := remote.FindProgram("", "runsc")
	return found
}
