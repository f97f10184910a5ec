package cli

import (
	"context"
	"encoding/csv"
	"slices"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/sluice-run/sluice/internal/server/adminapi"
	adminv1 "github.com/sluice-run/sluice/proto/sluice/admin/v1"
)

var usageColumns = []string{"executions", "cpu_seconds", "wall_seconds", "memory_gb_seconds", "usd"}

func usageValues(total *adminv1.Total) []float64 {
	used := total.GetUsed()
	return []float64{float64(total.Executions), used.GetCpuSeconds(), used.GetWallSeconds(), used.GetMemoryGbSeconds(), used.GetUsd()}
}

func usageCommand() *cobra.Command {
	var by []string
	var asCSV bool
	cmd := &cobra.Command{
		Use: "usage", Short: "Sum the time, memory and cost of finished executions", Args: cobra.NoArgs,
		Example: "  sluice usage --since 30d\n  sluice usage --by day,user,label:team --tenant acme --csv",
	}
	filter := filterFlags(cmd)
	cmd.Flags().StringSliceVar(&by, "by", []string{"tenant"},
		"group by any of tenant, caller, user, session, label:NAME, backend, status, hour, day, month")
	cmd.Flags().BoolVar(&asCSV, "csv", false, "print CSV")
	forOperator(cmd, func(ctx context.Context, conn *nats.Conn, out *printer, _ []string) error {
		reply, err := adminapi.New(conn).GetUsage(ctx, &adminv1.UsageQuery{Filter: filter, By: by})
		if err != nil {
			return err
		}
		totals := reply.Totals
		if asCSV {
			return csv.NewWriter(out.stdout()).WriteAll(usageRows(by, totals, spreadsheetText))
		}
		objects := []map[string]any{}
		for _, total := range totals {
			object := map[string]any{}
			for i, name := range by {
				object[name] = total.Group[i]
			}
			for i, value := range usageValues(total) {
				object[usageColumns[i]] = value
			}
			objects = append(objects, object)
		}
		return out.report(objects, func() { out.table(usageRows(by, totals, func(cell string) string { return cell })) })
	})
	cmd.MarkFlagsMutuallyExclusive("csv", "json")
	return cmd
}

func usageRows(by []string, totals []*adminv1.Total, text func(string) string) [][]string {
	rows := [][]string{slices.Concat(by, usageColumns)}
	for _, total := range totals {
		var row []string
		for _, cell := range total.Group {
			row = append(row, text(cell))
		}
		for i, value := range usageValues(total) {
			row = append(row, strconv.FormatFloat(value, 'f', []int{0, 3, 3, 3, 6}[i], 64))
		}
		rows = append(rows, row)
	}
	return rows
}

// spreadsheetText keeps a caller's text from being read as a formula, also where
// a spreadsheet splits cells at semicolons or tabs.
func spreadsheetText(cell string) string {
	var safe strings.Builder
	begins := true
	for _, r := range printable(cell) {
		if begins && strings.ContainsRune("=+-@＝＋－＠", r) {
			safe.WriteByte('\'')
		}
		safe.WriteRune(r)
		begins = strings.ContainsRune(";\t\r\n", r) || (begins && (r == ' ' || r == '"'))
	}
	return safe.String()
}
