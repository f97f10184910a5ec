package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/sluice-run/sluice/cmd/sluice/internal/cli/exit"
	"github.com/sluice-run/sluice/internal/audit"
	"github.com/sluice-run/sluice/internal/server/adminapi"
	"github.com/sluice-run/sluice/internal/signing"
	"github.com/sluice-run/sluice/internal/textfile"
	adminv1 "github.com/sluice-run/sluice/proto/sluice/admin/v1"
)

func auditCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "audit",
		Short:   "Read, export and verify the audit log",
		Example: "  sluice audit show nightly-42\n  sluice audit search --outcome denied",
	}
	cmd.AddCommand(auditShow(), auditSearch(), auditTail(), auditExport(), auditKey(), auditVerify())
	return cmd
}

// search prints the matching records: with --json as lines of the log, and otherwise by calling text.
func search(ctx context.Context, conn *nats.Conn, out *printer, query *adminv1.Search, text func([]audit.Record)) error {
	found, err := adminapi.New(conn).SearchAudit(ctx, query)
	if err == nil {
		err = printRecords(out, found.Records, text)
	}
	if found.More {
		out.remark("earlier records match too: `sluice audit search` shows them with a higher --limit, or with --until")
	}
	return err
}

func printRecords(out *printer, lines [][]byte, text func([]audit.Record)) error {
	records := make([]audit.Record, len(lines))
	for i, line := range lines {
		if out.json {
			fmt.Fprintf(out.stdout(), "%s\n", line)
		} else if err := json.Unmarshal(line, &records[i]); err != nil {
			return err
		}
	}
	if !out.json {
		text(records)
	}
	return nil
}

func recordFilter(cmd *cobra.Command) *adminv1.Filter {
	filter := filterFlags(cmd)
	cmd.Flags().StringVar(&filter.Kind, "kind", "", "only this kind, such as admission, result, call, approval or policy")
	cmd.Flags().StringVar(&filter.Outcome, "outcome", "", "only this outcome, such as denied")
	cmd.Flags().StringVar(&filter.Actor, "actor", "", "only what this person or worker did")
	return filter
}

func auditSearch() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "search",
		Short:   "Find the newest records that match",
		Example: "  sluice audit search --outcome denied --since 24h",
		Args:    cobra.NoArgs,
	}
	filter := recordFilter(cmd)
	limit := cmd.Flags().Int64("limit", 100, "how many records at most")
	return forOperator(cmd, func(ctx context.Context, conn *nats.Conn, out *printer, _ []string) error {
		return search(ctx, conn, out, &adminv1.Search{Filter: filter, Limit: *limit}, func(records []audit.Record) {
			printLog(out, records)
			if len(records) == 0 {
				out.remark("no record matches: each value has to be spelt as in the log")
			}
		})
	})
}

func auditTail() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "tail",
		Short:   "Print records as they are written",
		Example: "  sluice audit tail --kind call --json\n  sluice audit tail --after 1200 --json",
		Args:    cobra.NoArgs,
	}
	filter := recordFilter(cmd)
	after := cmd.Flags().Uint64("after", 0, "begin with every record after number `SEQ`, and not with the last ten")
	return forOperator(cmd, func(ctx context.Context, conn *nats.Conn, out *printer, _ []string) error {
		const batch = 1000
		query := &adminv1.Search{Filter: filter, Limit: 10}
		if cmd.Flags().Changed("after") {
			if err := checkResumable(ctx, conn, out, *after); err != nil {
				return err
			}
			query.Forward, query.After, query.Limit = true, *after, batch
		}
		for {
			found, err := adminapi.New(conn).SearchAudit(ctx, query)
			if ctx.Err() != nil {
				return nil
			}
			if err := errors.Join(err,
				printRecords(out, found.Records, func(records []audit.Record) { printLog(out, records) })); err != nil {
				return err
			}
			if !query.Forward || !found.More {
				time.Sleep(500 * time.Millisecond)
			}
			query.Forward, query.After, query.Limit = true, max(query.After, found.After), batch
		}
	})
}

// checkResumable refuses a record that the log has not reached, and warns if those that follow it have expired.
func checkResumable(ctx context.Context, conn *nats.Conn, out *printer, after uint64) error {
	found, err := adminapi.New(conn).SearchAudit(ctx, &adminv1.Search{Forward: true, After: after, Limit: 1})
	if err != nil {
		return err
	}
	if found.After < after {
		return fmt.Errorf("--after is %d, but the audit log ends at record %d: it is another log, or was restored", after, found.After)
	}
	var next audit.Record
	if len(found.Records) > 0 && json.Unmarshal(found.Records[0], &next) == nil && next.Seq > after+1 {
		out.remark("records %d to %d are no longer in the audit log", after+1, next.Seq-1)
	}
	return nil
}

func auditShow() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "show ID",
		Short:   "Tell one execution's story",
		Example: "  sluice audit show nightly-42",
		Args:    cobra.ExactArgs(1),
	}
	target := targetFlags(cmd)
	return forOperator(cmd, func(ctx context.Context, conn *nats.Conn, out *printer, args []string) error {
		var story [][]byte
		for query := (&adminv1.Search{Filter: &adminv1.Filter{Tenant: target.Tenant, Id: args[0]}, Forward: true, Limit: 1000}); ; {
			found, err := adminapi.New(conn).SearchAudit(ctx, query)
			if err != nil {
				return err
			}
			story, query.After = append(story, found.Records...), found.After
			if !found.More {
				break
			}
		}
		if len(story) == 0 || args[0] == "" {
			return fmt.Errorf("the audit log has no execution %q", args[0])
		}
		return printRecords(out, story, func(records []audit.Record) { printStory(out, records) })
	})
}

func auditExport() *cobra.Command {
	next := new(adminv1.Export)
	cmd := &cobra.Command{
		Use: "export", Short: "Write the log as JSON Lines, with its signed checkpoints", Args: cobra.NoArgs,
		Example: "  sluice audit export --since 2026-01-01 > audit.jsonl",
	}
	periodFlags(cmd, &next.Since, &next.Until)
	return forOperator(cmd, func(ctx context.Context, conn *nats.Conn, out *printer, _ []string) error {
		for next != nil {
			part, err := adminapi.New(conn).ExportAudit(ctx, next)
			if err != nil {
				return err
			}
			if _, err := out.stdout().Write(part.Lines); err != nil {
				return err
			}
			next = part.Next
		}
		return nil
	})
}

func auditKey() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "key",
		Short:   "Print the public key that signs the log",
		Example: "  sluice audit key > audit.pub",
		Args:    cobra.NoArgs,
	}
	return forOperator(cmd, func(ctx context.Context, conn *nats.Conn, out *printer, _ []string) error {
		status, err := adminapi.New(conn).GetStatus(ctx, &adminv1.Empty{})
		if err != nil {
			return err
		}
		return out.report(map[string]string{"public_key": status.AuditKey}, func() { out.line("%s", status.AuditKey) })
	})
}

func auditVerify() *cobra.Command {
	cmd := &cobra.Command{
		Use: "verify FILE", Short: "Check offline that an export is whole and unchanged", Args: cobra.ExactArgs(1),
		Long: `Check an export's chain and signatures, with no server. It exits with 1 if a
record was edited, removed or moved, or if anything but retention took records
from the log's start. Keep the key from "sluice audit key" apart from the
exports: whoever can replace both can forge a log.`,
		Example: "  sluice audit verify audit.jsonl --key audit.pub",
	}
	keys := cmd.Flags().StringArray("key", nil, "a trusted public key, or a `FILE` of them")
	out := newPrinter(cmd)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		trusted, err := publicKeys(*keys)
		if err != nil {
			return err
		}
		export, err := os.Open(args[0])
		if err != nil {
			return err
		}
		defer export.Close()
		verified, err := audit.Verify(export, trusted)
		if err != nil {
			return errors.Join(out.report(map[string]any{"ok": false, "error": err.Error()}, func() { out.line("%s: %v", args[0], err) }),
				exit.Status(1))
		}
		return out.report(map[string]any{
			"ok":       true,
			"first":    verified.First,
			"last":     verified.Last,
			"exported": verified.Exported,
			"keys":     verified.Keys,
			"start":    cmp.Or(verified.Start, "beginning"),
			"unnamed":  verified.Unnamed,
		}, func() {
			out.line("ok: records %d to %d are whole, as exported at %s", verified.First, verified.Last, when(verified.Exported))
			if verified.Start != "" {
				out.line("%s", cmp.Or(exportStarts[verified.Start], string(verified.Start)))
			}
			if verified.Unnamed > 0 {
				out.line("users with a pseudonym and no name, as after a purge: %d", verified.Unnamed)
			}
		})
	}
	return cmd
}

var exportStarts = map[audit.Start]string{
	audit.StartPeriod:    "the log has earlier records, from before the period that was exported",
	audit.StartRetention: "retention removed the earlier records, and the log records that it did",
	audit.StartUnrecorded: "the earlier records are not accounted for: this start is from a release " +
		"that kept no record of what retention removed",
}

func publicKeys(given []string) (keys []string, err error) {
	for _, key := range given {
		if text, err := textfile.Read(key); err == nil {
			keys = append(keys, strings.Fields(string(text))...)
		} else {
			keys = append(keys, key)
		}
	}
	for _, key := range keys {
		if signing.CheckPublic(key) != nil {
			return nil, errors.New("--key must be a public key, or a file that holds some: `sluice audit key` prints the server's")
		}
	}
	if len(keys) == 0 {
		return nil, errors.New("give --key with the public key that you trust: `sluice audit key` prints the server's")
	}
	return keys, nil
}
