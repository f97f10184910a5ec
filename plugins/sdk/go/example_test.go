package plugin_test

import (
	"bytes"
	"fmt"

	plugin "github.com/sluice-run/sluice/plugins/sdk/go"
)

var noPickle = plugin.Rule{ID: "no-pickle", Severity: plugin.High, Description: "Loads a pickle"}

func banPickle(file *plugin.File, report *plugin.Report) error {
	for _, call := range file.Calls {
		if call.Name == "pickle.loads" {
			report.Findf(noPickle, call.Position, "use json.loads in place of %s", call.Name)
		}
	}
	return nil
}

// A plugin that bans a function needs no parser: it asks for the calls that
// the built-in analyzer resolved.
func Example() {
	// In a plugin, this goes in an init function.
	plugin.Register(plugin.Plugin{
		Name:       "house-rules",
		Version:    "1.0.0",
		Languages:  []string{"python"},
		Rules:      []plugin.Rule{noPickle},
		NeedsFacts: true,
		Analyze:    banPickle,
	})

	// A test can call the function with a file made by hand.
	file := &plugin.File{Calls: []plugin.Call{{Name: "pickle.loads", Position: plugin.Position{Line: 3, Column: 1}}}}
	var report plugin.Report
	fmt.Println(banPickle(file, &report), report.Findings)
	// Output: <nil> [{no-pickle high {3 1} use json.loads in place of pickle.loads}]
}

func ExampleFile_DecodeSettings() {
	settings := struct {
		MaxLines int `json:"max_lines"`
		MaxWidth int `json:"max_width"`
	}{MaxLines: 500, MaxWidth: 120}

	file := plugin.File{Settings: []byte(`{"max_lines": 80}`)}
	fmt.Println(file.DecodeSettings(&settings), settings)
	file = plugin.File{Settings: []byte(`{"maxlines": 80}`)}
	fmt.Println(file.DecodeSettings(&settings))
	// Output:
	// <nil> {80 120}
	// the plugin's settings are wrong: json: unknown field "maxlines"
}

func ExampleFile_PositionOf() {
	file := plugin.File{Source: []byte("x = 1\né = 2  # TODO\n")}
	fmt.Println(file.PositionOf(bytes.Index(file.Source, []byte("TODO"))))
	// Output: {2 10}
}
