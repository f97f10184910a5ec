// Sluice-agent is the small static program inside each self-hosted sandbox.
package main

import (
	"os"

	"github.com/sluice-run/sluice/sandboxes/agent"
)

func main() { os.Exit(agent.Main(os.Args[1:])) }
