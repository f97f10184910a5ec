package agent

import (
	"github.com/sluice-run/sluice/sandboxes/internal/guest"
	"github.com/sluice-run/sluice/sandboxes/internal/microvm"
)

// serveVsock is the agent as a microVM's init.
func serveVsock([]string) error { return microvm.Init(guest.Serve) }
