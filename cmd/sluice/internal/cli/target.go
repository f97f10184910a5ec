package cli

import (
	"errors"
	"log/slog"
	"os"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/config"
	"github.com/sluice-run/sluice/internal/nats/broker"
	"github.com/sluice-run/sluice/internal/nats/rpc"
	"github.com/sluice-run/sluice/internal/server"
)

// A target is where a command runs code: on a server, or with none in this process.
type target struct {
	connection
	policy, config string
}

func (t *target) addTargetFlags(flags *pflag.FlagSet) {
	t.addClientFlags(flags)
	flags.StringVar(&t.policy, "policy", "", "use the policy in `DIR` (not with --server)")
	flags.StringVar(&t.config, "config", "", "use the configuration in `FILE` (not with --server)")
}

func (t *target) hasServer() bool { return t.remote().URL != "" }

// client connects to the server or, with none, starts all four stages for one request.
func (t *target) client(cmd *cobra.Command, only *sluice.Request) (*sluice.Client, func(), error) {
	return t.open(cmd, func(options *server.Options) error {
		options.Only = only
		return nil
	})
}

// lastingClient connects to the server, or starts all four stages for any number
// of requests. Those keep their data in a temporary folder, so that memory stays flat.
func (t *target) lastingClient(cmd *cobra.Command, backend string) (*sluice.Client, func(), error) {
	var data string
	client, disconnect, err := t.open(cmd, func(options *server.Options) (err error) {
		dispatch := &options.Config.Dispatch
		dispatch.Pool.Max = 0
		if len(dispatch.Backends) == 0 && slices.Contains(config.SelfHosted, backend) {
			dispatch.Backends = []string{backend}
		}
		data, err = os.MkdirTemp("", "sluice-data-")
		options.Private, options.DataDir = true, data
		return err
	})
	if err != nil {
		return nil, nil, errors.Join(err, os.RemoveAll(data))
	}
	return client, func() { disconnect(); _ = os.RemoveAll(data) }, nil
}

func (t *target) open(cmd *cobra.Command, adjust func(*server.Options) error) (*sluice.Client, func(), error) {
	tenant, err := t.tenantName()
	if err != nil {
		return nil, nil, err
	}
	if t.hasServer() {
		if t.policy != "" || t.config != "" {
			return nil, nil, errors.New(
				"--policy and --config are the server's to set: leave them out, or unset --server and SLUICE_SERVER")
		}
		conn, err := t.connect("client")
		if err != nil {
			return nil, nil, err
		}
		return sluice.New(conn, tenant), conn.Close, nil
	}
	settings, err := config.Load(t.config)
	if err != nil {
		return nil, nil, err
	}
	// Whoever can read the configuration needs no login to act as one of its tenants.
	settings.Tenants, settings.Operators = map[string]config.Tenant{tenant: {}}, nil
	log := slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: slog.LevelError}))
	options := server.Options{Config: settings, Stages: broker.Stages, PolicyDir: t.policy, Log: log}
	if err := adjust(&options); err != nil {
		return nil, nil, err
	}
	own, err := server.Start(cmd.Context(), options)
	if err != nil {
		return nil, nil, err
	}
	conn, err := own.Embedded().Connect(rpc.Anonymous)
	if err != nil {
		own.Close()
		return nil, nil, err
	}
	return sluice.New(conn, tenant), func() { conn.Close(); own.Close() }, nil
}

// announceHold says why a request is held, and whether anyone could approve it.
func announceHold(out *printer, hasServer bool) func(*sluice.Result) bool {
	return func(result *sluice.Result) bool {
		for _, reason := range result.Hold.Reasons {
			out.remark("held: %s", reason.Message)
		}
		if hasServer {
			out.remark("waiting for `sluice approve %s` until %s", result.Id, when(result.Hold.ExpiresAt.AsTime()))
		} else {
			out.remark("only a server can hold a run for approval: use `sluice serve` and --server")
		}
		return hasServer
	}
}
