// Package plugin is `sluice plugin`: the commands with which an author makes, builds and tests an analyzer.
//
// `plugin new` copies the SDK into the project, which then builds offline and depends on no published
// module. Updating the SDK means copying it again.
package plugin

import "github.com/spf13/cobra"

// Command returns `sluice plugin` with the subcommands that need no server.
func Command() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "plugin",
		Short: "Write and manage analyzer plugins",
		Example: `  sluice plugin new house-rules
  sluice plugin test house-rules
  sluice analyze --plugin house-rules/plugin.wasm job.py`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(newCommand(), buildCommand(), testCommand())
	return cmd
}
