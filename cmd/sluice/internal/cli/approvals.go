package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"strings"
	"unicode/utf8"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/sluice-run/sluice/internal/request"
	"github.com/sluice-run/sluice/internal/server/adminapi"
	"github.com/sluice-run/sluice/internal/suggest"
	adminv1 "github.com/sluice-run/sluice/proto/sluice/admin/v1"
	"github.com/sluice-run/sluice/proto/wire"
)

func targetFlags(cmd *cobra.Command) *adminv1.Target {
	target := new(adminv1.Target)
	cmd.Flags().StringVar(&target.Tenant, "tenant", "", "only this tenant's executions")
	return target
}

func approvalsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "approvals [ID]", Short: "List held executions, or show one's code and findings", Args: cobra.MaximumNArgs(1),
		Example: "  sluice approvals\n  sluice approvals nightly-42",
	}
	target := targetFlags(cmd)
	return forOperator(cmd, func(ctx context.Context, conn *nats.Conn, out *printer, args []string) error {
		if len(args) == 1 {
			target.Id = args[0]
			return review(ctx, conn, out, target)
		}
		waiting, err := adminapi.New(conn).ListApprovals(ctx, target)
		if err != nil {
			return err
		}
		return out.report(waiting, func() {
			rows := [][]string{{"ID", "TENANT", "CALLER", "USER", "EXPIRES", "WHY"}}
			for _, held := range waiting.Held {
				rows = append(rows, []string{
					held.Id, held.Tenant, held.Caller, held.User, when(held.Expires.AsTime()),
					strings.Join(held.Reasons, "; "),
				})
			}
			out.table(rows)
		})
	})
}

// review shows all that would run. Each line of the caller's text is behind a
// margin, so that it cannot pass for one of Sluice's.
func review(ctx context.Context, conn *nats.Conn, out *printer, target *adminv1.Target) error {
	reviewed, err := adminapi.New(conn).Review(ctx, target)
	if err != nil {
		return err
	}
	held, result := reviewed.Request, reviewed.Result
	listing := func(title, text string) {
		out.line("\n%s", oneLine(title))
		for i, line := range strings.Split(strings.TrimSuffix(text, "\n"), "\n") {
			out.line("%4d | %s", i+1, line)
		}
	}
	return out.report(reviewed, func() {
		out.table([][]string{
			{"execution", reviewed.Held.Tenant + "/" + reviewed.Held.Id},
			{"caller", reviewed.Held.Caller},
			{"expires", when(reviewed.Held.Expires.AsTime())},
			{"held because", strings.Join(reviewed.Held.Reasons, "; ")}, {"capabilities", strings.Join(result.Capabilities, ", ")},
		})
		for _, f := range result.Findings {
			out.line("%s:%d:%d: %s: %s [%s]", oneLine(f.Path), f.Line, f.Column, f.Severity, oneLine(f.Message), f.Rule)
		}
		if held.Code != "" {
			listing("code", held.Code)
		}
		for _, file := range held.Files {
			switch content := request.Content(file); {
			case file.GetObject() != "":
				out.line("\nNOT SHOWN: file %s, which is an upload", oneLine(file.Path))
				continue
			case !utf8.Valid(content) && bytes.IndexByte(content, 0) >= 0:
				out.line("\nNOT SHOWN: file %s, which is %s of binary data", oneLine(file.Path), counted(len(content), "byte"))
			case len(content) > 0: // Source that is not UTF-8 can still run, so it is shown.
				listing("file "+file.Path, string(content))
			}
			file.Content = nil
		}
		held.Code = ""
		rest, _ := wire.JSON.Marshal(held)
		indented, _ := json.MarshalIndent(json.RawMessage(rest), "", "  ")
		listing("the rest of the request", string(indented))
	})
}

func approveCommand() *cobra.Command {
	return decisionCommand("approve", "Let a held execution run", "approved", adminapi.Client.Approve)
}

func rejectCommand() *cobra.Command {
	return decisionCommand("reject", "Deny a held execution", "rejected", adminapi.Client.Reject)
}

// A decision is the client's Approve or Reject.
type decision func(adminapi.Client, context.Context, *adminv1.Target) (*adminv1.Held, error)

func decisionCommand(name, short, done string, decide decision) *cobra.Command {
	cmd := &cobra.Command{
		Use:     name + " ID",
		Short:   short,
		Example: "  sluice " + name + " nightly-42 -m 'See ticket 881'",
		Args:    cobra.ExactArgs(1),
	}
	target := targetFlags(cmd)
	cmd.Flags().StringVarP(&target.Comment, "message", "m", "", "why, for the caller and the audit log")
	return forOperator(cmd, func(ctx context.Context, conn *nats.Conn, out *printer, args []string) error {
		target.Id = args[0]
		held, err := decide(adminapi.New(conn), ctx, target)
		if err != nil {
			return err
		}
		return out.report(held, func() { out.line("%s %s/%s", done, held.Tenant, held.Id) })
	})
}

func haltCommand() *cobra.Command {
	target := new(adminv1.Target)
	cmd := &cobra.Command{
		Use: "halt TENANT", Short: "Cancel all of a tenant's work", Args: cobra.ExactArgs(1),
		Long: "Cancel every execution of a tenant that is waiting, held or running. " +
			"To keep new ones out as well, deny the tenant in policy.",
		Example: "  sluice halt acme -m 'Leaked login'",
	}
	cmd.Flags().StringVarP(&target.Comment, "message", "m", "", "why, for the audit log")
	return forOperator(cmd, func(ctx context.Context, conn *nats.Conn, out *printer, args []string) error {
		target.Tenant = args[0]
		count, err := adminapi.New(conn).Halt(ctx, target)
		if err != nil {
			return err
		}
		if count.Executions == 0 {
			out.remark("no execution of %s was under way: if you expected some, check the tenant's name", suggest.Quote(target.Tenant))
		}
		return out.report(count, func() { out.line("canceled %s", counted(int(count.Executions), "execution")) })
	})
}
