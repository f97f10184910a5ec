// Package workspace does, inside a sandbox, the work around a program: checking
// out a repository, installing packages and taking a diff. It runs the sandbox's
// own git, pip and npm, and passes what users wrote only as checked arguments.
package workspace

import (
	"context"
	"fmt"
	"io"
	"strings"
	"sync"

	"github.com/sluice-run/sluice/sandboxes"
)

// maxOutput bounds what is kept of a step's output.
const maxOutput = 16 << 10

// An Error says that a step ran in the sandbox and failed. Its Error method
// returns nothing that the sandbox chose.
type Error struct {
	// Step is "checkout", "install" or "diff".
	Step string
	Exit sandboxes.Exit
	// Output is the start of what the step printed, in whole lines. The sandbox
	// chose it, so it must be scanned before it is shown or recorded.
	Output string
}

func (e *Error) Error() string {
	switch {
	case e.Exit.OutOfMemory:
		return e.Step + " ran out of memory"
	case e.Exit.Code == 127:
		return e.Step + " needs a program that the sandbox's template does not have"
	}
	return fmt.Sprintf("%s failed with exit status %d", e.Step, e.Exit.Code)
}

// run runs a step. Its standard output goes to stdout, or else with its errors.
func run(ctx context.Context, box sandboxes.Sandbox, step string, env, args []string, stdout io.Writer) error {
	output := &head{}
	if stdout == nil {
		stdout = output
	}
	exit, err := box.Run(ctx, sandboxes.Command{Args: args, Env: env, Stdout: stdout, Stderr: output})
	if err != nil {
		return err
	}
	if exit.Code != 0 || exit.OutOfMemory {
		return &Error{Step: step, Exit: exit, Output: output.String()}
	}
	return nil
}

// shell returns the command that runs a fixed script with arguments.
func shell(script string, args ...string) []string {
	return append([]string{"sh", "-euc", script, "sh"}, args...)
}

// head keeps the start of a stream. Keeping the end could begin inside a
// private key, where no scanner would know it.
type head struct {
	mu   sync.Mutex
	data []byte
	cut  bool
}

func (h *head) Write(p []byte) (int, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	n := min(len(p), maxOutput-len(h.data))
	h.data, h.cut = append(h.data, p[:n]...), h.cut || n < len(p)
	return len(p), nil
}

func (h *head) String() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	text := string(h.data)
	if h.cut {
		text = text[:strings.LastIndexByte(text, '\n')+1] + "..."
	}
	return strings.TrimSpace(text)
}
