package cli

import (
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	firecrackercli "github.com/sluice-run/sluice/cmd/sluice/internal/cli/firecracker"
	"github.com/sluice-run/sluice/cmd/sluice/internal/cli/template"
	"github.com/sluice-run/sluice/internal/config"
	"github.com/sluice-run/sluice/internal/server/adminapi"
	"github.com/sluice-run/sluice/internal/templates"
	"github.com/sluice-run/sluice/sandboxes/firecracker"
)

// templateSource holds the flags that say where templates are: on this machine,
// or shared through a server.
type templateSource struct {
	connection
	config string
}

func (t *templateSource) addFlags(flags *pflag.FlagSet) {
	t.addOperatorFlags(flags)
	flags.StringVar(&t.config, "config", "", "the configuration `FILE`")
}

// open returns the store. Its connection, if it has one, lasts until the process ends.
func (t *templateSource) open() (config.Config, *templates.Store, error) {
	settings, err := config.Load(t.config)
	if err != nil {
		return settings, nil, err
	}
	var remote templates.Remote
	if t.remote().URL != "" {
		conn, err := t.connect(adminapi.Admin)
		if err != nil {
			return settings, nil, err
		}
		remote = remoteTemplates{adminapi.New(conn)}
	}
	shared, err := templates.Open(settings.Dispatch.Templates, remote)
	return settings, shared, err
}

func templateCommand() *cobra.Command {
	var source templateSource
	cmd := template.Command(func(*cobra.Command) (*templates.Store, error) {
		_, shared, err := source.open()
		return shared, err
	}, func() (config.Config, error) { return config.Load(source.config) })
	source.addFlags(cmd.PersistentFlags())
	return cmd
}

func firecrackerCommand() *cobra.Command {
	var source templateSource
	cmd := firecrackercli.Command(func(*cobra.Command) (firecracker.Config, *templates.Store, error) {
		settings, shared, err := source.open()
		return settings.Dispatch.Firecracker, shared, err
	})
	source.addFlags(cmd.PersistentFlags())
	return cmd
}
