// Package cli is the `sluice` command: flags in, calls out. A command that needs
// no server and no policy has a package of its own below this one.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/sluice-run/sluice/internal/cli/analyze"
	"github.com/sluice-run/sluice/internal/cli/exit"
)

// Main runs the command line and returns the exit status.
func Main() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // A second signal ends the process at once.

	cmd, err := root().ExecuteContextC(ctx)
	if status, ok := errors.AsType[exit.Status](err); ok || err == nil {
		return int(status)
	}
	fmt.Fprintln(os.Stderr, "sluice:", printable(err.Error()))
	if cmd.Name() == "run" { // The lower numbers are the program's own.
		return exitOther
	}
	return 2
}

func root() *cobra.Command {
	root := &cobra.Command{
		Use:           "sluice",
		Short:         "Run untrusted code, and be able to answer for it",
		Example:       "  sluice run -c 'print(6 * 7)'\n  sluice serve",
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
	})
	for _, group := range []struct {
		title    string
		commands []*cobra.Command
	}{
		{"Run code:", []*cobra.Command{runCommand(), getCommand(), listCommand(), cancelCommand(), analyze.Command(), scanCommand()}},
		{"Govern:", []*cobra.Command{
			policyCommand(), pluginCommand(), approvalsCommand(), approveCommand(), rejectCommand(), haltCommand(),
			usageCommand(), auditCommand(), purgeCommand(), keygenCommand(),
		}},
		{"Operate:", []*cobra.Command{serveCommand(), doctorCommand(), statusCommand(), templateCommand(), firecrackerCommand()}},
	} {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title})
		for _, cmd := range group.commands {
			cmd.GroupID = group.title
			if cmd.HasSubCommands() && !cmd.Runnable() { // Otherwise a misspelt subcommand would succeed.
				cmd.Args, cmd.RunE = cobra.NoArgs, func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
			}
			root.AddCommand(cmd)
		}
	}
	return root
}

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
