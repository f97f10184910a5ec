// Command reference writes docs/cli.md, to standard output, from the commands' own help.
package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sluice-run/sluice/cmd/sluice/internal/cli"
)

const introduction = `# Command reference

<!-- Written by "make generate" from the commands' own help. Edit that, not this. -->

An error ends a command with exit status 2, except that ` + "`sluice run`" + ` has [statuses of its own](#sluice-run). Colour is used only
on a terminal, and never when ` + "`NO_COLOR`" + ` is set. The [developers' guide](developers/guide.md) shows the commands in use.
`

// connection holds the flags that are described once, because most commands have them.
var connection = []string{"server", "credentials", "ca"}

var cell = strings.NewReplacer("|", `\|`, "\n", " ", "<", `\<`, "*", `\*`).Replace

func main() {
	root := cli.Root()
	fmt.Print(introduction)
	for _, group := range root.Groups() {
		fmt.Printf("\n| %s | |\n|---|---|\n", strings.TrimSuffix(group.Title, ":"))
		for _, cmd := range root.Commands() {
			if cmd.GroupID == group.ID {
				fmt.Printf("| [`%s`](#sluice-%[1]s) | %s |\n", cmd.Name(), cell(cmd.Short))
			}
		}
	}
	run, _, _ := root.Find([]string{"run"})
	fmt.Print("\n## Connection flags\n")
	table(run, func(flag *pflag.Flag) bool { return slices.Contains(connection, flag.Name) })
	for _, cmd := range root.Commands() {
		describe(cmd, "##")
	}
}

func describe(cmd *cobra.Command, heading string) {
	if !cmd.IsAvailableCommand() {
		return
	}
	fmt.Printf("\n%s %s\n\n", heading, cmd.CommandPath())
	if _, arguments, ok := strings.Cut(cmd.Use, " "); ok {
		fmt.Printf("`%s %s`\n\n", cmd.CommandPath(), arguments)
	}
	if cmd.Long == "" {
		fmt.Println(cell(cmd.Short) + ".")
	} else { // The help is laid out for a terminal, and is not Markdown.
		fmt.Printf("```text\n%s\n```\n", strings.TrimSpace(cmd.Long))
	}
	fmt.Printf("\n```sh%s\n```\n", strings.ReplaceAll("\n"+cmd.Example, "\n  ", "\n"))
	if !cmd.HasSubCommands() {
		table(cmd, func(flag *pflag.Flag) bool { return !slices.Contains(connection, flag.Name) })
		if cmd.Flag(connection[0]) != nil {
			fmt.Print("\nIt takes the [connection flags](#connection-flags).\n")
		}
	}
	for _, sub := range cmd.Commands() {
		describe(sub, "###")
	}
}

func table(cmd *cobra.Command, wanted func(*pflag.Flag) bool) {
	header := "\n| Flag | Meaning |\n|---|---|\n"
	cmd.InheritedFlags() // Calling this merges the inherited flags into Flags.
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if flag.Hidden || !wanted(flag) {
			return
		}
		placeholder, meaning := pflag.UnquoteUsage(flag)
		name := strings.TrimSpace("--" + flag.Name + " " + placeholder)
		if flag.Shorthand != "" {
			name = "-" + flag.Shorthand + ", " + name
		}
		if !slices.Contains([]string{"", "0", "0s", "false", "[]"}, flag.DefValue) {
			meaning += " (default " + strings.Trim(flag.DefValue, "[]") + ")"
		}
		fmt.Printf("%s| `%s` | %s |\n", header, strings.ReplaceAll(name, "|", `\|`), cell(meaning))
		header = ""
	})
}
