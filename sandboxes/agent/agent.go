// Package agent is the entry point of sluice-agent, the first process of every
// self-hosted sandbox.
//
// The program has to run in any root file system, so it must stay static even
// when cgo is on: nothing here may import net, os/user or package sandboxes.
package agent

import (
	"fmt"
	"os"
	"path/filepath"
)

// Main runs the agent with the arguments after the program's name, and returns
// its exit status.
func Main(args []string) int {
	if program, ok := programs[filepath.Base(os.Args[0])]; ok {
		return program(args)
	}
	name := ""
	if len(args) > 0 {
		name, args = args[0], args[1:]
	}
	mode, ok := modes[name]
	if !ok {
		fmt.Fprintln(os.Stderr, "sluice-agent runs inside Linux sandboxes, where Sluice starts it. Keep it beside sluice, or on PATH.")
		return 2
	}
	if err := mode(args); err != nil {
		fmt.Fprintln(os.Stderr, "sluice-agent:", err)
		return 1
	}
	return 0
}
