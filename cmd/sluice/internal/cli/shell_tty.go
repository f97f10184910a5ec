package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/cmd/sluice/internal/cli/interactive"
)

// prompts holds each language's own interactive prompt.
var prompts = map[string]string{"bash": "bash", "python": "python3", "javascript": "node"}

// runOnTerminal runs the sandbox's own prompt as a concurrent turn. A passing session ends with it.
func (s *shell) runOnTerminal(ctx context.Context, cmd *cobra.Command, client *sluice.Client, passing bool) error {
	program := "bash"
	if cmd.Flags().Changed("lang") {
		program = prompts[s.language]
	}
	if program == "" {
		return fmt.Errorf("--tty has no prompt for %s: give --lang bash, python or javascript", s.language)
	}
	request := &s.fields
	request.Command, request.Concurrent, request.Terminal = []string{program}, true, interactive.Size()
	r := &runner{target: s.target, out: s.out, passing: passing}
	result, err := r.stream(ctx, client, request)
	if err != nil {
		return r.unfinished(result, err)
	}
	return r.conclude(result)
}
