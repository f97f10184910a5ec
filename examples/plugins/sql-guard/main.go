// Command sql-guard is an example analyzer plugin. It reports SQL that destroys
// a whole table, in any language, using only the calls that the built-in
// analyzers have resolved. Try it with:
//
//	sluice plugin test examples/plugins/sql-guard
package main

import (
	"slices"
	"strings"

	plugin "github.com/sluice-run/sluice/plugins/sdk/go"
)

var destructiveSQL = plugin.Rule{ID: "destructive-sql", Severity: plugin.High, Description: "Drops or empties a table"}

func init() {
	plugin.Register(plugin.Plugin{
		Name:       "sql-guard",
		Version:    "1.0.0",
		Languages:  []string{"python", "javascript", "typescript", "bash"},
		Rules:      []plugin.Rule{destructiveSQL},
		NeedsFacts: true,
		Analyze:    analyze,
	})
}

func analyze(file *plugin.File, report *plugin.Report) error {
	var settings struct {
		Scratch []string `json:"scratch_tables"` // may be destroyed
	}
	if err := file.DecodeSettings(&settings); err != nil {
		return err
	}
	for _, call := range file.Calls {
		for i := range call.Args {
			sql, _ := call.Arg(i)
			if table := destroyed(sql); table != "" && !slices.Contains(settings.Scratch, table) {
				report.Findf(destructiveSQL, call.Position, "this destroys the table %s; delete the rows that you mean, with WHERE", table)
			}
		}
	}
	return nil
}

// destroyed returns the table that a statement drops or empties, if it does.
func destroyed(sql string) string {
	sql = strings.Join(strings.Fields(strings.ToLower(strings.TrimRight(sql, "; \n"))), " ")
	for _, verb := range []string{"drop table if exists ", "drop table ", "truncate table ", "delete from "} {
		if table, ok := strings.CutPrefix(sql, verb); ok && !strings.Contains(table, " ") {
			return table
		}
	}
	return ""
}

func main() {}
