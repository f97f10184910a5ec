package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/sluice-run/sluice/internal/admin"
	"github.com/sluice-run/sluice/internal/broker"
	"github.com/sluice-run/sluice/internal/config"
	"github.com/sluice-run/sluice/internal/service"
	"github.com/sluice-run/sluice/internal/suggest"
)

func serveCommand() *cobra.Command {
	var options service.Options
	var remote server
	var configFile string
	var jsonLog bool
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the stages, on an embedded NATS server or an existing one",
		Example: `  sluice serve
  sluice serve --config sluice.yaml --policy policy --http 127.0.0.1:8222
  sluice serve --stages analysis,dlp --server nats://127.0.0.1:4222`,
		Args: cobra.NoArgs,
	}
	flags := cmd.Flags()
	remote.addFlags(flags)
	flags.StringVar(&options.Listen, "listen", defaultListen, "the `ADDRESS` of the embedded NATS server")
	flags.StringVar(&options.HTTP, "http", "", "serve /healthz, /readyz and /metrics at this `ADDRESS`")
	flags.StringVar(&options.DataDir, "data", "", "keep streams, keys and logins in `DIR` (or SLUICE_DATA; default ~/.local/share/sluice/data)")
	flags.StringVar(&configFile, "config", "", "the configuration `FILE`")
	flags.StringVar(&options.PolicyDir, "policy", "", "make the policy in `DIR` live, and follow edits to it")
	flags.StringSliceVar(&options.Stages, "stages", broker.Stages, "which stages to run, or none")
	flags.BoolVar(&jsonLog, "json", false, "log as JSON")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if options.Log = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil)); jsonLog {
			options.Log = slog.New(slog.NewJSONHandler(cmd.ErrOrStderr(), nil))
		}
		for _, stage := range options.Stages {
			if stage != "none" && !slices.Contains(broker.Stages, stage) {
				return fmt.Errorf("--stages: there is no %s: %s", suggest.Quote(stage), suggest.Hint(stage, broker.Stages))
			}
		}
		options.DataDir = cmp.Or(options.DataDir, config.DefaultDataDir())
		// SLUICE_SERVER is often set for clients, so it counts here only with --stages.
		if remote.URL != "" || (flags.Changed("stages") && !flags.Changed("listen")) {
			options.Remote = remote.remote()
		}
		if remote.URL != "" && flags.Changed("listen") {
			return errors.New("--listen starts a NATS server and --server joins one: give one of them")
		}
		if options.Config, err = config.Load(configFile); err != nil {
			return err
		}
		options.Remote.DataDir, options.Remote.CAFile = options.DataDir, cmp.Or(options.Remote.CAFile, options.Config.NATS.CAFile)
		return serve(cmd.Context(), options)
	}
	return cmd
}

func serve(ctx context.Context, options service.Options) error {
	running, err := service.Start(ctx, options)
	if err != nil {
		return err
	}
	defer running.Close()
	ready := []any{"stages", strings.Join(options.Stages, ",")}
	if embedded := running.Embedded(); embedded != nil {
		ready = append(ready, "nats", embedded.URL(), "data", options.DataDir)
	}
	if addr := running.HTTPAddr(); addr != nil {
		ready = append(ready, "http", "http://"+addr.String())
	}
	options.Log.Info("ready", ready...)
	<-ctx.Done()
	options.Log.Info("draining; a second signal stops at once")
	return nil
}

func statusCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "status", Short: "Show a server's workers, queues and revisions", Example: "  sluice status --json", Args: cobra.NoArgs}
	return forOperator(cmd, func(ctx context.Context, conn *nats.Conn, out *printer, _ []string) error {
		status, err := admin.GetStatus.Call(ctx, conn, admin.None{})
		if err != nil {
			return err
		}
		return out.report(status, func() {
			rows := [][]string{{"policy", short(status.Policy)}}
			if status.Shadow != "" {
				rows = append(rows, []string{"shadow", short(status.Shadow)})
			}
			for _, name := range sortedKeys(status.Plugins) {
				rows = append(rows, []string{"plugin", short(status.Plugins[name]), name})
			}
			for _, worker := range status.Workers {
				for _, backend := range worker.Backends {
					rows = append(rows, []string{"worker", worker.Name, backend.Name, map[bool]string{true: cmp.Or(backend.Trouble, "up"), false: "down"}[worker.Up && backend.Up]})
				}
			}
			for _, queue := range status.Queues {
				rows = append(rows, []string{"queue", queue.Tenant, queue.Step, strconv.Itoa(queue.Executions)})
			}
			out.table(rows)
			out.line("audit key %s", status.AuditKey)
		})
	})
}
