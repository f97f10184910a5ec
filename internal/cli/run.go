package cli

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/broker"
	"github.com/sluice-run/sluice/internal/caller"
	"github.com/sluice-run/sluice/internal/cli/exit"
	"github.com/sluice-run/sluice/internal/config"
	"github.com/sluice-run/sluice/internal/service"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// The exit statuses of `sluice run` that are not the program's own.
const (
	exitTimeout     = 124
	exitOther       = 125
	exitDenied      = 126
	exitCanceled    = 130
	exitOutOfMemory = 137
)

type runner struct {
	requestFlags
	server
	policy, config, outDir string
	out                    *printer
}

func runCommand() *cobra.Command {
	r := new(runner)
	cmd := &cobra.Command{
		Use:   "run [FILE [ARG...]] [-- COMMAND...]",
		Short: "Run a program in a sandbox and stream its output",
		Long: `Run a program through admission, analysis, a sandbox and DLP. With no --server,
all four run in this process. Standard input is passed on if it is a pipe or a file.

It exits with the program's code, or: 124 timeout, 126 denied or blocked,
130 canceled, 137 out of memory, 125 any other ending.`,
		Example: `  sluice run -c 'print(6 * 7)'
  sluice run report.py --file sales.csv --artifact '*.png' --out charts
  sluice run --repo https://git.example.com/acme/app --config sluice.yaml -- python3 -m unittest
  sluice run --request request.json --server nats://127.0.0.1:4222 --json`,
		RunE: r.run,
	}
	r.requestFlags.addFlags(cmd.Flags())
	r.addClientFlags(cmd.Flags())
	cmd.Flags().StringVar(&r.policy, "policy", "", "use the policy in `DIR` (not with --server)")
	cmd.Flags().StringVar(&r.config, "config", "", "use the configuration in `FILE` (not with --server)")
	cmd.Flags().StringVar(&r.outDir, "out", "", "save artifacts in `DIR`; with no --artifact, every file that was not sent in, or a repository's changes.diff")
	r.out = newPrinter(cmd)
	return cmd
}

func (r *runner) run(cmd *cobra.Command, args []string) error {
	ctx := cmd.Context()
	request, err := r.request(cmd, args, cmd.ArgsLenAtDash() == 0, r.out)
	if malformed := (*malformedError)(nil); errors.As(err, &malformed) {
		return r.conclude(malformed.result())
	} else if err != nil {
		return err
	}
	everything := r.outDir != "" && len(request.Artifacts) == 0
	if everything && request.Repo != nil {
		request.Repo.Diff, everything = true, false
	} else if everything {
		request.Artifacts = []string{"**"}
	}
	client, disconnect, err := r.client(ctx, cmd, request)
	if err != nil {
		return err
	}
	defer disconnect()
	if err := r.attachFiles(ctx, client, request); err != nil {
		return err
	}
	result, err := r.stream(ctx, cmd, client, request)
	if err != nil {
		return err
	}
	if everything {
		dropInputs(result, request)
	}
	if r.outDir != "" || !r.out.json {
		if err := saveArtifacts(ctx, client, result, r.outDir, r.out); err != nil {
			return err
		}
	}
	return r.conclude(result)
}

// client connects to the server, or starts all four stages in this process.
func (r *runner) client(ctx context.Context, cmd *cobra.Command, request *sluice.Request) (*sluice.Client, func(), error) {
	tenant, err := r.tenantName()
	if err != nil {
		return nil, nil, err
	}
	if r.remote().URL != "" {
		if r.policy != "" || r.config != "" {
			return nil, nil, errors.New("--policy and --config are the server's to set: leave them out, or unset --server and SLUICE_SERVER")
		}
		conn, err := r.connect("client")
		if err != nil {
			return nil, nil, err
		}
		return sluice.New(conn, tenant), conn.Close, nil
	}
	settings, err := config.Load(r.config)
	if err != nil {
		return nil, nil, err
	}
	// Whoever can read the configuration needs no login to act as one of its tenants.
	settings.Tenants, settings.Operators = map[string]config.Tenant{tenant: {}}, nil
	log := slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: slog.LevelError}))
	own, err := service.Start(ctx, service.Options{Config: settings, Stages: broker.Stages, PolicyDir: r.policy, Only: request, Log: log})
	if err != nil {
		return nil, nil, err
	}
	var conn *nats.Conn
	if conn, err = own.Embedded().Connect(caller.Anonymous); err != nil {
		own.Close()
		return nil, nil, err
	}
	return sluice.New(conn, tenant), func() { conn.Close(); own.Close() }, nil
}

// stream follows the execution to its end. A signal, or output that can no
// longer be written, cancels it.
func (r *runner) stream(signalled context.Context, cmd *cobra.Command, client *sluice.Client, request *sluice.Request) (*sluice.Result, error) {
	request.Id = cmp.Or(request.Id, newID())
	unwanted, giveUp := context.WithCancel(signalled)
	ctx, stop := context.WithCancel(context.WithoutCancel(signalled))
	defer giveUp()
	// Otherwise a closed pipe would end this process, and leave the run going.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	defer stop()
	go func() {
		// The first try may come before the request has been accepted.
		for <-unwanted.Done(); ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
			if result, err := client.Cancel(ctx, request.Id); err == nil && result.Status != sluicev1.Status_STATUS_NOT_FOUND {
				return
			}
		}
	}()
	streams := map[string]io.Writer{"stdout": cmd.OutOrStdout(), "stderr": cmd.ErrOrStderr()}
	attempt := uint32(0)
	show := func(event *sluice.Event) error {
		if w := streams[event.Stream]; w != nil && !r.out.json {
			if attempt != 0 && event.Attempt != attempt {
				r.out.remark("the run was lost, and started again")
			}
			attempt = event.Attempt
			if _, err := w.Write(event.Data); err != nil {
				giveUp()
			}
		}
		return nil
	}
	result, err := client.Stream(ctx, request, show)
	if err != nil || result.Status != sluicev1.Status_STATUS_HELD {
		return result, err
	}
	for _, reason := range result.Hold.Reasons {
		r.out.remark("held: %s", reason.Message)
	}
	if r.remote().URL == "" {
		r.out.remark("only a server can hold a run for approval: use `sluice serve` and --server")
		return result, nil
	}
	r.out.remark("waiting for `sluice approve %s` until %s", result.Id, when(result.Hold.ExpiresAt.AsTime()))
	return client.Follow(ctx, result.Id, show)
}

// conclude says how the execution ended, and sets the exit status.
func (r *runner) conclude(result *sluice.Result) error {
	if err := r.out.report(result, func() { explain(r.out, result) }); err != nil {
		return err
	}
	switch result.Status {
	case sluicev1.Status_STATUS_SUCCEEDED:
		return nil
	case sluicev1.Status_STATUS_FAILED:
		if result.ExitCode > 0 {
			return exit.Status(result.ExitCode)
		}
	case sluicev1.Status_STATUS_TIMEOUT:
		return exit.Status(exitTimeout)
	case sluicev1.Status_STATUS_DENIED, sluicev1.Status_STATUS_BLOCKED:
		return exit.Status(exitDenied)
	case sluicev1.Status_STATUS_CANCELED:
		return exit.Status(exitCanceled)
	case sluicev1.Status_STATUS_OUT_OF_MEMORY:
		return exit.Status(exitOutOfMemory)
	}
	return exit.Status(exitOther)
}

// explain says what a result holds besides the program's output.
func explain(out *printer, result *sluice.Result) {
	for _, warning := range result.Warnings {
		out.remark("warning: %s", warning.Message)
	}
	ran := result.Status == sluicev1.Status_STATUS_SUCCEEDED || result.Status == sluicev1.Status_STATUS_FAILED
	for _, reason := range result.Reasons {
		label := result.Status.Name()
		if reason.Stage == "egress" {
			label = "network"
		}
		out.remark("%s: %s [%s/%s]", label, reason.Message, reason.Stage, reason.Rule)
	}
	if !ran && len(result.Reasons) == 0 {
		out.remark("%s", result.Status.Name())
	}
	if url := result.Repo.GetPullRequestUrl(); url != "" {
		out.remark("pull request: %s", url)
	}
	if why := result.Repo.GetDiffWithheld(); why != "" {
		out.remark("the diff was withheld: %s", why)
	}
}
