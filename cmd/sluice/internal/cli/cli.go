// Package cli is the `sluice` command. It parses flags and calls the client or the admin API. A command that needs
// no server and no policy has a package of its own below this one.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/sluice-run/sluice/cmd/sluice/internal/cli/analyze"
	"github.com/sluice-run/sluice/cmd/sluice/internal/cli/colour"
	"github.com/sluice-run/sluice/cmd/sluice/internal/cli/exit"
)

// Main runs the command line and returns the exit status.
func Main() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // A second signal ends the process at once.

	cmd, err := Root().ExecuteContextC(ctx)
	if status, ok := errors.AsType[exit.Status](err); ok || err == nil {
		return int(status)
	}
	if ctx.Err() != nil && errors.Is(err, context.Canceled) {
		return exitCanceled
	}
	fmt.Fprintln(os.Stderr, colour.BoldRed.For(os.Stderr, "sluice:"), printable(advised(err).Error()))
	if cmd.Name() == "run" { // Lower exit statuses belong to the program that was run.
		return exitOther
	}
	return 2
}

// Root returns the `sluice` command with all those below it.
func Root() *cobra.Command {
	root := &cobra.Command{
		Use:           "sluice",
		Short:         "Run untrusted code, and be able to answer for it",
		Example:       "  sluice run -c 'print(6 * 7)'\n  sluice serve",
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetFlagErrorFunc(wrongFlag)
	root.SetHelpCommandGroupID("About:")
	for _, group := range []struct {
		title    string
		commands []*cobra.Command
	}{
		{
			"Run code:",
			[]*cobra.Command{
				runCommand(), shellCommand(), cpCommand(), fsCommand(), sessionCommand(), processCommand(), mcpCommand(), getCommand(), listCommand(),
				cancelCommand(), objectCommand(), volumeCommand(), analyze.Command(), scanCommand(),
			},
		},
		{"Govern:", []*cobra.Command{
			policyCommand(), pluginCommand(), approvalsCommand(), approveCommand(), rejectCommand(), haltCommand(),
			usageCommand(), auditCommand(), purgeCommand(), keygenCommand(),
		}},
		{
			"Operate:",
			[]*cobra.Command{
				serveCommand(), doctorCommand(), compareCommand(), statusCommand(), deadLettersCommand(), clusterCommand(), keyCommand(),
				backupCommand(), restoreCommand(), templateCommand(), firecrackerCommand(),
			},
		},
		{"About:", []*cobra.Command{versionCommand(), completionCommand()}},
	} {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title})
		for _, cmd := range group.commands {
			cmd.GroupID = group.title
			root.AddCommand(cmd)
		}
	}
	walk(root, guide)
	walk(root, complete)
	return root
}

func walk(cmd *cobra.Command, visit func(*cobra.Command)) {
	visit(cmd)
	for _, sub := range cmd.Commands() {
		walk(sub, visit)
	}
}
