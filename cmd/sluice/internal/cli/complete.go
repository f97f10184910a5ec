package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/config"
	"github.com/sluice-run/sluice/internal/nats/broker"
	"github.com/sluice-run/sluice/internal/suggest"
	"github.com/sluice-run/sluice/internal/templates"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/sandboxes"
)

// completionWait is how long a person at a prompt is made to wait for a server.
const completionWait = 3 * time.Second

// complete registers shell completion for a command's flags and arguments. It goes by the names of flags and by
// the placeholders in the help, so a new command needs nothing more.
func complete(cmd *cobra.Command) {
	cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		placeholder, _ := pflag.UnquoteUsage(flag)
		if _, has := cmd.GetFlagCompletionFunc(flag.Name); !has && flag.NoOptDefVal == "" {
			// It cannot fail: the flag exists, and has no completion yet.
			_ = cmd.RegisterFlagCompletionFunc(flag.Name, completer(cmd, "--"+flag.Name, placeholder))
		}
	})
	if cmd.ValidArgsFunction != nil || cmd.ValidArgs != nil || cmd.HasSubCommands() {
		return
	}
	placeholders := strings.Fields(cmd.Use)[1:]
	cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		if len(args) >= len(placeholders) && !strings.Contains(cmd.Use, "...") {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		placeholder := strings.Trim(placeholders[min(len(args), len(placeholders)-1)], "[].")
		return completer(cmd, placeholder, placeholder)(cmd, args, typed)
	}
}

func completer(cmd *cobra.Command, name, placeholder string) cobra.CompletionFunc {
	if values := choices(cmd, name); values != nil {
		return func(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
			return matching(values(cmd), typed), cobra.ShellCompDirectiveNoFileComp
		}
	}
	switch strings.ToUpper(placeholder) {
	case "DIR", "FOLDER", "OLD", "NEW":
		return cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs)
	case "FILE", "PATH", "SOURCE", "DESTINATION", "ARG", "--", "COMMAND":
		return cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault)
	}
	return cobra.NoFileCompletions
}

// choices returns a function that lists the values of a flag or an argument, if they can be listed.
func choices(cmd *cobra.Command, name string) func(*cobra.Command) []string {
	fixed := func(values ...string) func(*cobra.Command) []string {
		return func(*cobra.Command) []string { return values }
	}
	switch name {
	case "--backend", "--backends":
		return fixed(config.Backends...)
	case "--lang":
		if cmd.CommandPath() == "sluice plugin new" {
			return fixed("go", "rust")
		}
		var names []string
		for _, language := range sandboxes.BuiltinLanguages() {
			names = append(names, language.Name)
		}
		return fixed(names...)
	case "--status", "--outcome":
		var names []string
		for _, status := range slices.Sorted(maps.Keys(sluicev1.Status_name))[sluicev1.Status_STATUS_ACCEPTED:] {
			names = append(names, sluicev1.Status(status).Name())
		}
		return fixed(names...)
	case "--stages":
		return fixed(slices.Concat(broker.Stages, []string{"none"})...)
	case "--fail-on":
		return fixed("info", "low", "medium", "high", "critical", "none")
	case "--by":
		return fixed("tenant", "caller", "user", "backend", "status", "day", "month")
	case "GATE":
		return fixed("admission", "placement", "egress", "release")
	case "--template", "TEMPLATE":
		return templateNames
	case "ID":
		return fromServer(recentIDs)
	case "VOLUME", "--volume":
		return fromServer(volumeNames)
	case "SESSION", "--session":
		return fromServer(sessionNames)
	case "SNAPSHOT", "--resume":
		return fromServer(snapshotNames)
	}
	return nil
}

// matching keeps the values that begin with what has been typed after the last comma.
func matching(values []string, typed string) (matches []string) {
	before := typed[:strings.LastIndex(typed, ",")+1]
	for _, value := range values {
		if strings.HasPrefix(before+value, typed) {
			matches = append(matches, before+value)
		}
	}
	return matches
}

func flagValue(cmd *cobra.Command, name string) string {
	value, _ := cmd.Flags().GetString(name) // A command without the flag gets its default.
	return value
}

// templateNames lists the templates on this machine.
func templateNames(cmd *cobra.Command) []string {
	names := []string{"host"}
	settings, err := config.Load(flagValue(cmd, "config"))
	if err != nil {
		return names
	}
	shared, err := templates.Open(settings.Dispatch.Templates, nil)
	if err != nil {
		return names
	}
	defer shared.Close()
	manifests, _ := shared.List(cmd.Context()) // Completion has nowhere to show an error.
	for _, manifest := range manifests {
		names = append(names, manifest.Name)
	}
	return names
}

// fromServer lists values with the server and login that the command line has named so far.
func fromServer(list func(context.Context, *sluice.Client) ([]string, error)) func(*cobra.Command) []string {
	return func(cmd *cobra.Command) []string {
		s := connection{
			broker.Remote{URL: flagValue(cmd, "server"), Credentials: flagValue(cmd, "credentials"), CAFile: flagValue(cmd, "ca")},
			flagValue(cmd, "tenant"),
		}
		tenant, err := s.tenantName()
		if err != nil {
			return nil
		}
		conn, err := s.connect("client")
		if err != nil {
			return nil
		}
		defer conn.Close()
		ctx, cancel := context.WithTimeout(cmd.Context(), completionWait)
		defer cancel()
		values, _ := list(ctx, sluice.New(conn, tenant)) // Completion has nowhere to show an error.
		return values
	}
}

func recentIDs(ctx context.Context, client *sluice.Client) (ids []string, err error) {
	page, err := client.List(ctx, new(sluicev1.ListRequest))
	for _, result := range page.GetResults() {
		ids = append(ids, cobra.CompletionWithDesc(result.Id, result.Status.Name()))
	}
	return ids, err
}

func snapshotNames(ctx context.Context, client *sluice.Client) (names []string, err error) {
	snapshots, err := client.Snapshots(ctx, "")
	for _, snapshot := range snapshots {
		names = append(names, snapshot.Name)
	}
	return names, err
}

func completionCommand() *cobra.Command {
	return &cobra.Command{
		Use: "completion SHELL", Short: "Print the completion script for bash, zsh or fish",
		Long: `Print the script that completes commands, flags and their values. Ids and session
names come from the server. Bash needs the bash-completion package.`,
		Example: `  source <(sluice completion bash)
  sluice completion zsh > ~/.zfunc/_sluice
  sluice completion fish > ~/.config/fish/completions/sluice.fish`,
		Args: cobra.ExactArgs(1), ValidArgs: []string{"bash", "zsh", "fish"},
		RunE: func(cmd *cobra.Command, args []string) error {
			switch root, out := cmd.Root(), cmd.OutOrStdout(); args[0] {
			case "bash":
				return root.GenBashCompletionV2(out, true)
			case "zsh":
				return root.GenZshCompletion(out)
			case "fish":
				return root.GenFishCompletion(out, true)
			}
			return fmt.Errorf("there is no script for %s: %s", suggest.Quote(args[0]), suggest.Hint(args[0], cmd.ValidArgs))
		},
	}
}
