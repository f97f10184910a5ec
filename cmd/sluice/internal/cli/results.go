package cli

import (
	"context"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/cmd/sluice/internal/cli/exit"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/proto/wire"
)

func getCommand() *cobra.Command {
	var wait bool
	var dir string
	cmd := &cobra.Command{
		Use:     "get ID",
		Short:   "Show an execution's result so far",
		Example: "  sluice get nightly-42 --wait --out results",
		Args:    cobra.ExactArgs(1),
	}
	cmd.Flags().BoolVar(&wait, "wait", false, "wait for the final result")
	cmd.Flags().StringVar(&dir, "out", "", "save artifacts in `DIR`")
	return forClient(cmd, func(ctx context.Context, client *sluice.Client, out *printer, args []string) error {
		get := client.Get
		if wait {
			get = client.Wait
		}
		result, err := get(ctx, args[0])
		if err == nil && dir != "" {
			err = saveArtifacts(ctx, client, result, dir, out)
		}
		return showResult(out, result, err)
	})
}

func cancelCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "cancel ID", Short: "Stop an execution", Example: "  sluice cancel nightly-42", Args: cobra.ExactArgs(1)}
	return forClient(cmd, func(ctx context.Context, client *sluice.Client, out *printer, args []string) error {
		result, err := client.Cancel(ctx, args[0])
		return showResult(out, result, err)
	})
}

func showResult(out *printer, result *sluice.Result, err error) error {
	if err != nil {
		return err
	}
	err = out.report(result, func() {
		out.table([][]string{resultHeader, resultRow(result)})
		if text := withTail(result.Stdout, result.StdoutTail) + withTail(result.Stderr, result.StderrTail); text != "" {
			fmt.Fprint(out.stdout(), "\n", printable(text))
		}
		for _, reason := range result.Reasons {
			out.line("%s [%s/%s]", reason.Message, reason.Stage, reason.Rule)
		}
		for _, warning := range result.Warnings {
			out.remark("warning: %s", warning.Message)
		}
		remarkOnDLP(out, result)
	})
	if err == nil && result.AcceptedAt == nil {
		return exit.Status(1)
	}
	return err
}

func withTail(start, tail string) string {
	if tail == "" {
		return start
	}
	return start + "\n[... the output is too long, and its end follows ...]\n" + tail
}

var resultHeader = []string{"ID", "STATUS", "EXIT", "BACK END", "CALLER", "USER", "ACCEPTED"}

func resultRow(result *sluice.Result) []string {
	var code, accepted string
	if result.ExitCode >= 0 {
		code = strconv.Itoa(int(result.ExitCode))
	}
	if result.AcceptedAt != nil {
		accepted = when(result.AcceptedAt.AsTime())
	}
	return []string{result.Id, result.Status.Name(), code, result.Backend, result.Caller, result.User, accepted}
}

func listCommand() *cobra.Command {
	request := new(sluicev1.ListRequest)
	var status string
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List a tenant's executions, newest first",
		Example: "  sluice list --status denied",
		Args:    cobra.NoArgs,
	}
	cmd.Flags().StringVar(&status, "status", "", "only those with this status")
	cmd.Flags().StringVar(&request.User, "user", "", "only those for this user")
	cmd.Flags().StringToStringVar(&request.Labels, "label", nil, "only those with this label: `NAME=VALUE`")
	cmd.Flags().Int32Var(&request.Limit, "limit", 50, "how many to list")
	cmd.Flags().StringVar(&request.Cursor, "cursor", "", "go on from an earlier page")
	return forClient(cmd, func(ctx context.Context, client *sluice.Client, out *printer, _ []string) error {
		if status != "" {
			if err := wire.JSON.Unmarshal(fmt.Appendf(nil, `{"status":%q}`, status), request); err != nil {
				return fmt.Errorf("--%w", err)
			}
		}
		page, err := client.List(ctx, request)
		if err != nil {
			return err
		}
		return out.report(page, func() {
			rows := [][]string{resultHeader}
			for _, result := range page.Results {
				rows = append(rows, resultRow(result))
			}
			out.table(rows)
			if page.Cursor != "" {
				out.remark("there are more: add --cursor %s", page.Cursor)
			}
		})
	})
}
