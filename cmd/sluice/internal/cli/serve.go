package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sluice-run/sluice/internal/config"
	"github.com/sluice-run/sluice/internal/nats/broker"
	"github.com/sluice-run/sluice/internal/server"
	"github.com/sluice-run/sluice/internal/suggest"
)

func serveCommand() *cobra.Command {
	var options server.Options
	var remote connection
	var configFile string
	var jsonLog bool
	var level slog.Level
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
	flags.StringVar(&options.HTTP, "http", server.HTTPAuto, "the `ADDRESS` of the HTTP API, the console, health and metrics; off; "+
		"or auto, which beside an embedded NATS server is "+server.UsualHTTP+" or a free port")
	flags.StringVar(&options.DataDir, "data", "",
		"keep streams, keys and logins in `DIR` (or SLUICE_DATA; default ~/.local/share/sluice/data)")
	flags.StringVar(&configFile, "config", "", "the configuration `FILE`")
	flags.StringVar(&options.PolicyDir, "policy", "", "make the policy in `DIR` live, and follow edits to it")
	flags.StringSliceVar(&options.Stages, "stages", broker.Stages, "which stages to run, or none")
	flags.BoolVar(&jsonLog, "json", false, "log as JSON")
	flags.TextVar(&level, "log-level", slog.LevelInfo,
		"the least `LEVEL` that is logged: debug, which has a line for each execution, info, warn or error")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		options.Log = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: level}))
		if jsonLog {
			options.Log = slog.New(slog.NewJSONHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: level}))
		}
		slog.SetDefault(options.Log)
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
		options.Remote.DataDir = options.DataDir
		options.Remote.CAFile = cmp.Or(options.Remote.CAFile, options.Config.NATS.CAFile)
		return serve(cmd.Context(), options)
	}
	return cmd
}

func serve(ctx context.Context, options server.Options) error {
	running, err := server.Start(ctx, options)
	if err != nil {
		return err
	}
	ready := []any{"stages", strings.Join(options.Stages, ",")}
	if embedded := running.Embedded(); embedded != nil {
		ready = append(ready, "nats", embedded.URL(), "data", options.DataDir)
	}
	if address := running.HTTPURL(); address != "" {
		ready = append(ready, "http", address)
	}
	if address := running.ConsoleURL(); address != "" {
		options.Log.Info("open the console at " + address)
	}
	options.Log.Info("ready", ready...)
	<-ctx.Done()
	options.Log.Info("draining; a second signal stops at once")
	return running.Stop()
}
