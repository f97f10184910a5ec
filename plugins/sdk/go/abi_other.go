//go:build !wasip1

package plugin

import (
	"fmt"
	"os"
)

// Outside WebAssembly there is no host to call the plugin.
func register(Plugin) {}

func writeLog(line string) { fmt.Fprintln(os.Stderr, line) }
