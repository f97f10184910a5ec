package cli

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/cmd/sluice/internal/cli/exit"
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
	target
	outDir      string
	out         *printer
	tty, detach bool
	// passing says that the session ends with this command.
	passing bool
}

func runCommand() *cobra.Command {
	r := new(runner)
	cmd := &cobra.Command{
		Use:   "run [FILE [ARG...]] [-- COMMAND...]",
		Short: "Run a program in a sandbox and stream its output",
		Long: `Run a program through admission, analysis, a sandbox and DLP. With no --server,
all four run in this process. Standard input is passed on if it is a pipe or a file,
and with --stdin-open or --tty as it comes.

It exits with the program's code, or: 124 timeout, 126 denied or blocked,
130 canceled, 137 out of memory, 125 any other ending.`,
		Example: `  sluice run -c 'print(6 * 7)'
  sluice run report.py --file sales.csv --artifact '*.png' --out charts
  sluice run --repo https://git.example.com/acme/app --config sluice.yaml -- python3 -m unittest
  sluice run --session work --shell main -c 'cd src && . venv/bin/activate'
  sluice run --session work --detach --cwd site -- python3 -m http.server
  sluice run --tty -- python3
  sluice run --request request.json --server nats://127.0.0.1:4222 --json`,
		RunE: r.run,
	}
	r.addFlags(cmd.Flags())
	addSessionFlags(cmd.Flags(), &r.fields)
	r.addProcessFlags(cmd.Flags())
	r.addTargetFlags(cmd.Flags())
	cmd.Flags().StringVar(&r.outDir, "out", "",
		"save artifacts in `DIR`; with no --artifact, every file that was not sent in, or a repository's changes.diff")
	r.out = newPrinter(cmd)
	return cmd
}

func (r *runner) run(cmd *cobra.Command, args []string) error {
	ctx := cmd.Context()
	if err := r.completeProcess(); err != nil {
		return err
	}
	request, err := r.request(cmd, args, cmd.ArgsLenAtDash() == 0, r.out)
	if malformed := (*malformedError)(nil); errors.As(err, &malformed) {
		return r.conclude(malformed.result())
	} else if err != nil {
		return err
	}
	if (request.Session != "" || len(request.Volumes) > 0) && !r.hasServer() { // It has to outlast this process.
		r.URL = defaultListen
	}
	everything := r.outDir != "" && len(request.Artifacts) == 0
	if everything && request.Repo != nil {
		request.Repo.Diff, everything = true, false
	} else if everything {
		request.Artifacts = []string{"**"}
	}
	client, disconnect, err := r.client(cmd, request)
	if err != nil {
		return err
	}
	defer disconnect()
	if err := r.attachFiles(ctx, client, request); err != nil {
		return err
	}
	result, err := r.stream(ctx, client, request)
	if err != nil {
		return r.unfinished(result, err)
	}
	if everything {
		r.dropInputs(result, request)
	}
	if r.outDir != "" || !r.out.json {
		ctx := context.WithoutCancel(ctx) // A canceled run may have left something too.
		if err := showDisplays(ctx, client, result, r.out, func() (string, error) { return r.outDir, nil }); err != nil {
			return err
		}
		if err := saveArtifacts(ctx, client, result, r.outDir, r.out); err != nil {
			return err
		}
	}
	return r.conclude(result)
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
	if result.StateLost {
		out.remark("the session's variables are gone; its files are still there")
	}
	for _, preview := range result.Previews {
		out.remark("port %d is at %s until %s", preview.Port, preview.Url, when(preview.ExpiresAt.AsTime()))
	}
	if url := result.Repo.GetPullRequestUrl(); url != "" {
		out.remark("pull request: %s", url)
	}
	remarkOnDLP(out, result)
}

// remarkOnDLP says what is masked in a result's output, and what is left out of its diff.
func remarkOnDLP(out *printer, result *sluice.Result) {
	if why := result.Repo.GetDiffWithheld(); why != "" {
		out.remark("withheld from the diff: %s", why)
	}
	var masked []string
	for _, found := range result.Redactions {
		if found.Action == "redact" && slices.Contains([]string{"stdout", "stderr", "display", "diff"}, found.Destination) {
			masked = append(masked, found.Class)
		}
	}
	if len(masked) > 0 {
		out.remark("DLP masked or left out data of class %s", strings.Join(slices.Compact(slices.Sorted(slices.Values(masked))), ", "))
	}
}
