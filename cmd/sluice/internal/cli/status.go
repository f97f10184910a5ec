package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/sluice-run/sluice/internal/audit"
	"github.com/sluice-run/sluice/internal/server/adminapi"
	adminv1 "github.com/sluice-run/sluice/proto/sluice/admin/v1"
)

func statusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "status",
		Short:   "Show a server's workers, queues, pools, revisions, streams and storage",
		Example: "  sluice status --json",
		Args:    cobra.NoArgs,
	}
	return forOperator(cmd, func(ctx context.Context, conn *nats.Conn, out *printer, _ []string) error {
		status, err := adminapi.New(conn).GetStatus(ctx, &adminv1.Empty{})
		if err != nil {
			return err
		}
		return out.report(status, func() {
			sections := [][][]string{revisionRows(status), workerRows(status), queueRows(status), streamRows(status), storageRows(status.Storage)}
			for _, section := range sections {
				if len(section) == 1 {
					section = append(section, []string{"none"})
				}
				out.table(section)
				out.line("")
			}
			out.line("audit key %s", status.AuditKey)
		})
	})
}

func revisionRows(status *adminv1.Status) [][]string {
	rows := [][]string{{"KIND", "NAME", "REVISION"}, {"policy", "live", short(status.Policy)}}
	if status.Shadow != "" {
		rows = append(rows, []string{"policy", "shadow", short(status.Shadow)})
	}
	for _, name := range sortedKeys(status.Plugins) {
		rows = append(rows, []string{"plugin", name, short(status.Plugins[name])})
	}
	for _, name := range sortedKeys(status.Templates) {
		rows = append(rows, []string{"template", name, short(status.Templates[name])})
	}
	return rows
}

func workerRows(status *adminv1.Status) [][]string {
	rows := [][]string{{"WORKER", "BACK END", "STATE", "POOL"}}
	for _, worker := range status.Workers {
		for _, backend := range worker.Backends {
			state, warm := cmp.Or(backend.Trouble, "up"), ""
			if !worker.Up {
				state = "down"
			} else if !backend.Up {
				state = "draining"
			}
			if pool, ok := worker.Pools[backend.Name]; ok && worker.Up {
				warm = fmt.Sprintf("%d ready; %d of %d starts were warm", pool.Ready, pool.Hits, pool.Hits+pool.Misses)
			}
			rows = append(rows, []string{worker.Name, backend.Name, state, warm})
		}
	}
	return rows
}

func queueRows(status *adminv1.Status) [][]string {
	rows := [][]string{{"QUEUE", "TENANT", "EXECUTIONS", "OLDEST"}}
	for _, queue := range status.Queues {
		rows = append(rows, []string{
			queue.Step, queue.Tenant, strconv.FormatInt(queue.Executions, 10),
			max(time.Since(queue.Since.AsTime()), 0).Round(time.Second).String(),
		})
	}
	return rows
}

func streamRows(status *adminv1.Status) [][]string {
	rows := [][]string{{"STREAM", "MESSAGES", "SIZE", "COPIES"}}
	for _, stream := range status.Streams {
		row := []string{
			stream.Name, strconv.FormatUint(stream.Messages, 10), humanize.IBytes(stream.Bytes),
			fmt.Sprintf("%d of %d", stream.Current, stream.Replicas),
		}
		if stream.Current == 0 {
			row = []string{stream.Name, "", "", "no leader answers"}
		}
		rows = append(rows, row)
	}
	return rows
}

func storageRows(storage *adminv1.Storage) [][]string {
	size := func(bytes int64) string { return humanize.IBytes(uint64(bytes)) }
	room, state := "no known limit", storage.GetState()
	if storage.GetSize() > 0 {
		room = size(storage.Room)
	}
	if storage.GetFailure() != "" {
		state += ": " + storage.Failure
	}
	rows := [][]string{{"STORAGE", "HOLDS", "ROOM", "STATE"}, {"in all", size(storage.GetStored()), room, state}}
	const largest = 10
	for _, tenant := range storage.GetTenants()[:min(len(storage.GetTenants()), largest)] {
		row := []string{"tenant " + tenant.Tenant, size(tenant.Stored), "", ""}
		if tenant.AtShare {
			row[3] = "at its share"
		}
		rows = append(rows, row)
	}
	return rows
}

func deadLettersCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "dead-letters", Short: "List what a stage gave up on", Args: cobra.NoArgs,
		Long: `List the executions that kept failing in a stage, and the messages that could not be
read. The log of the worker that is named has the cause.`,
		Example: "  sluice dead-letters --since 24h",
	}
	filter := filterFlags(cmd)
	limit := cmd.Flags().Int64("limit", 100, "how many at most")
	return forOperator(cmd, func(ctx context.Context, conn *nats.Conn, out *printer, _ []string) error {
		filter.Kind = "dead-letter"
		return search(ctx, conn, out, &adminv1.Search{Filter: filter, Limit: *limit}, func(records []audit.Record) {
			rows := [][]string{{"TIME", "TENANT", "ID", "ENDED AS", "WORKER", "WHERE"}}
			for _, record := range records {
				var result struct{ Reasons []struct{ Stage string } }
				where := record.Details["subject"]
				if json.Unmarshal(record.Result, &result) == nil && len(result.Reasons) > 0 {
					where = result.Reasons[len(result.Reasons)-1].Stage
				}
				rows = append(rows, []string{when(record.Time), record.Tenant, record.ID, record.Outcome, record.Actor, where})
			}
			if len(records) == 0 {
				out.remark("there are no dead letters")
				return
			}
			out.table(rows)
		})
	})
}
