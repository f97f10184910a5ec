// Command sluice runs untrusted code through admission, analysis, a sandbox and DLP.
package main

import (
	"os"

	"github.com/sluice-run/sluice/cmd/sluice/internal/cli"
)

func main() { os.Exit(cli.Main()) }
