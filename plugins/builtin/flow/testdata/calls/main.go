// Command calls is a plugin that reports each resolved call as a finding.
package main

import (
	"encoding/json"

	plugin "github.com/sluice-run/sluice/plugins/sdk/go"
)

var rule = plugin.Rule{ID: "call", Severity: plugin.Info, Description: "Any call"}

func init() {
	plugin.Register(plugin.Plugin{
		Name: "calls", Version: "1", Languages: []string{"python", "javascript"}, Rules: []plugin.Rule{rule}, NeedsFacts: true,
		Analyze: func(file *plugin.File, report *plugin.Report) error {
			for _, call := range file.Calls {
				args, err := json.Marshal(call.Args)
				if err != nil {
					return err
				}
				report.Findf(rule, call.Position, "%s%s", call.Name, args)
			}
			return nil
		},
	})
}

func main() {}
