package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/sluice-run/sluice/internal/config"
	"github.com/sluice-run/sluice/internal/nats/broker"
	"github.com/sluice-run/sluice/internal/nats/rpc"
	"github.com/sluice-run/sluice/internal/policy"
	"github.com/sluice-run/sluice/internal/policy/dryrun"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/plugins"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/stages/analysis/analyze"
)

type evaluator struct {
	requestFlags
	origin   policy.Origin
	backends []string
	config   string
}

func policyEval() *cobra.Command {
	e := new(evaluator)
	cmd := &cobra.Command{
		Use:   "eval DIR [FILE]",
		Short: "Show what a policy decides on a sample request, and which rules fired",
		Long: `Admit, analyse and place a request without running it. It takes the flags of
"sluice run", and uses the built-in analyzers only. No server is needed.`,
		Example: `  sluice policy eval policy --request request.json
  sluice policy eval policy --caller build -c 'print(1)' --network api.example.com`,
		Args: cobra.MinimumNArgs(1),
	}
	e.addFlags(cmd.Flags())
	cmd.Flags().StringVar(&e.origin.Tenant, "tenant", broker.DefaultTenant, "the tenant's `NAME`")
	cmd.Flags().StringVar(&e.origin.Caller.Name, "caller", rpc.Anonymous, "the authenticated caller's `NAME`")
	cmd.Flags().StringSliceVar(&e.backends, "backends", []string{"gvisor", "local"}, "the back ends that workers have")
	cmd.Flags().StringVar(&e.config, "config", "", "take the tenant's credentials and the prices from this configuration `FILE`")
	out := newPrinter(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		_, policy, err := policy.Load(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		e.noStdin = true
		sample, err := e.request(cmd, args[1:], cmd.ArgsLenAtDash() == 1, out)
		if err == nil {
			err = e.attachFiles(cmd.Context(), nil, sample)
		}
		if err != nil {
			return err
		}
		result, err := e.evaluate(cmd.Context(), policy, sample)
		if err != nil {
			return err
		}
		return out.report(result, func() { printEvaluation(out, result) })
	}
	return cmd
}

func (e *evaluator) evaluate(ctx context.Context, compiled *policy.Policy, sample *sluicev1.Request) (*dryrun.Outcome, error) {
	settings, err := config.Load(e.config)
	if err != nil {
		return nil, err
	}
	access, err := settings.Access.Summary()
	if err != nil {
		return nil, err
	}
	host, err := plugins.NewHost(ctx, plugins.Config{})
	if err != nil {
		return nil, err
	}
	defer host.Close()
	setting := dryrun.Setting{
		Origin: e.origin, PluginCache: &analyze.PluginCache{Host: host},
		Deployment: policy.Deployment{Plugins: policy.Plugins(nil), Credentials: access.For(e.origin.Tenant)},
		Languages:  func(string) ([]sandboxes.Language, error) { return sandboxes.BuiltinLanguages(), nil },
	}
	isolation := map[string]string{"local": "namespaces", "docker": "container", "gvisor": "userspace-kernel", "firecracker": "microvm"}
	for _, name := range e.backends {
		setting.Backends = append(setting.Backends, store.Backend{
			Name: name, Isolation: isolation[name], Hosted: isolation[name] == "", Price: settings.Prices[name], Up: true,
		})
	}
	return setting.Try(ctx, compiled, sample)
}

func printEvaluation(out *printer, e *dryrun.Outcome) {
	out.line("%s", e.Decision)
	for _, reason := range e.Reasons {
		out.line("  %s [%s/%s]", reason.Message, reason.Stage, reason.Rule)
	}
	for _, warning := range e.Warnings {
		out.line("  warning: %s", warning.Message)
	}
	if e.Backends != nil {
		out.line("back ends: %v\ngrant: %s", e.Backends, e.Grant)
	}
	out.line("rules that fired:")
	for _, rule := range e.Fired {
		out.line("  %s", rule)
	}
}
