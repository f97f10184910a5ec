//go:build !wasip1

package plugin

import (
	"fmt"
	"os"
)

func writeLog(line string) { fmt.Fprintln(os.Stderr, line) }
