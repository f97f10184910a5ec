package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sluice-run/sluice/internal/suggest"
)

// guide makes a command's usage errors say what to type instead.
func guide(cmd *cobra.Command) {
	if cmd.HasSubCommands() && (!cmd.Runnable() || !strings.Contains(cmd.Use, " ")) {
		cmd.Args = noSuchCommand
		if !cmd.Runnable() { // Otherwise a misspelt subcommand would succeed.
			cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
		}
		return
	}
	if check := cmd.Args; check != nil {
		cmd.Args = func(cmd *cobra.Command, args []string) error {
			if err := check(cmd, args); err != nil {
				return wrongArguments(cmd, args, err)
			}
			return nil
		}
	}
}

func noSuchCommand(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	var names []string
	for _, sub := range cmd.Commands() {
		if sub.IsAvailableCommand() {
			names = append(names, sub.Name())
		}
	}
	return fmt.Errorf("unknown command %s for `%s`: %s", suggest.Quote(args[0]), cmd.CommandPath(), suggest.Hint(args[0], names))
}

func wrongArguments(cmd *cobra.Command, args []string, err error) error {
	// Cobra's own checks only count the arguments, so their errors are reworded. A custom check keeps its message.
	if text := err.Error(); !strings.Contains(text, "arg(s)") && !strings.HasPrefix(text, "unknown command") {
		return err
	}
	_, wanted, takesSome := strings.Cut(cmd.Use, " ")
	if !takesSome {
		wanted = "no arguments"
	}
	example, _, _ := strings.Cut(cmd.Example, "\n")
	return fmt.Errorf("`%s` takes %s, and was given %s. For example:\n%s",
		cmd.CommandPath(), wanted, counted(len(args), "argument"), example)
}

func wrongFlag(cmd *cobra.Command, err error) error {
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok {
		if cmd.HasSubCommands() && cmd.Flags().NArg() > 0 { // The flag may belong to the command that was meant.
			return noSuchCommand(cmd, cmd.Flags().Args())
		}
		var names []string
		cmd.Flags().VisitAll(func(flag *pflag.Flag) { names = append(names, flag.Name) })
		if near := suggest.Nearest(unknown.GetSpecifiedName(), names); near != "" && unknown.GetSpecifiedShortnames() == "" {
			return fmt.Errorf("%w: did you mean --%s?", err, near)
		}
	}
	return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
}

// advised adds the next step to an error that comes from a library without one.
func advised(err error) error {
	switch {
	case errors.Is(err, nats.ErrNoResponders):
		return fmt.Errorf("%w: NATS is up, but no Sluice answers there; check --server and --tenant, and that `sluice serve` is running",
			err)
	case errors.Is(err, nats.ErrConnectionClosed):
		return fmt.Errorf("%w: check that the server is running, and try again", err)
	}
	return err
}
