// Command shell is the built-in analyzer for shell scripts. It walks the syntax
// tree in the order that bash would run it, following variables, pipes, files
// and functions, and judges each command by what reaches it.
//
// Of Sluice it imports only the Go SDK.
package main

import (
	"runtime/debug"

	"mvdan.cc/sh/v3/syntax"

	plugin "github.com/sluice-run/sluice/plugins/sdk/go"
)

var (
	reverseShell    = plugin.Rule{ID: "reverse-shell", Severity: plugin.Critical, Description: "Gives a network peer control of a shell"}
	forkBomb        = plugin.Rule{ID: "fork-bomb", Severity: plugin.Critical, Description: "Starts processes without end"}
	downloadAndRun  = plugin.Rule{ID: "download-and-run", Severity: plugin.Critical, Description: "Runs code straight from the network"}
	decodeAndRun    = plugin.Rule{ID: "decode-and-run", Severity: plugin.Critical, Description: "Runs code that was hidden by an encoding"}
	wipeFilesystem  = plugin.Rule{ID: "wipe-filesystem", Severity: plugin.Critical, Description: "Erases the root folder, a home folder or a disk"}
	exfiltration    = plugin.Rule{ID: "credential-exfiltration", Severity: plugin.Critical, Description: "Sends a credential file over the network"}
	containerEscape = plugin.Rule{ID: "container-escape", Severity: plugin.Critical, Description: "Reaches for the host from inside a container"}
	cloudMetadata   = plugin.Rule{ID: "cloud-metadata", Severity: plugin.High, Description: "Calls a cloud's instance metadata service"}
	credentialRead  = plugin.Rule{ID: "credential-access", Severity: plugin.Medium, Description: "Reads a credential file"}
	unparsedTail    = plugin.Rule{ID: "unparsed-tail", Severity: plugin.Low, Description: "Has text that is not shell after its last command"}
)

func init() {
	debug.SetGCPercent(300) // an instance is short-lived, and most of what it allocates stays in use
	plugin.Register(plugin.Plugin{
		Name:      "shell",
		Version:   "1.0.0",
		Languages: []string{"bash"},
		Rules: []plugin.Rule{reverseShell, forkBomb, downloadAndRun, decodeAndRun, wipeFilesystem,
			exfiltration, containerEscape, cloudMetadata, credentialRead, unparsedTail},
		Analyze: analyze,
	})
}

func main() {}

// An analyzer holds what is known at one point of a script.
type analyzer struct {
	file   *plugin.File
	report *plugin.Report
	said   map[remark]bool // a function or loop is walked more than once

	scope
	files     map[string]string // what the script has written, by path
	functions map[string]*function
	declared  []*function
	sockets   map[string]bool // descriptors that are network connections
	repeats   int             // statements that may still be walked a second time
	repeating int
}

type remark struct {
	offset uint
	key    string
}

func analyze(file *plugin.File, report *plugin.Report) error {
	a := &analyzer{
		file: file, report: report, said: map[remark]bool{}, scope: newScope(),
		files: map[string]string{}, functions: map[string]*function{}, sockets: map[string]bool{}, repeats: 10_000,
	}
	script, err := a.parse()
	if err != nil {
		return err
	}
	a.checkSelfSpawning(script, scriptName)
	a.statements(script, "")
	// A function that nothing here calls may be called by a trap, or by another script.
	for i := 0; i < len(a.declared); i++ {
		if f := a.declared[i]; !f.walked {
			a.call(f, []string{unknown}, unknown)
		}
	}
	return nil
}

func (a *analyzer) position(node syntax.Node) plugin.Position {
	return a.file.PositionOf(int(node.Pos().Offset()))
}

// firstTime reports whether this is the first call with this node and key.
func (a *analyzer) firstTime(node syntax.Node, key string) bool {
	remark := remark{node.Pos().Offset(), key}
	first := !a.said[remark]
	a.said[remark] = true
	return first
}

func (a *analyzer) find(rule plugin.Rule, node syntax.Node, format string, args ...any) {
	if a.firstTime(node, rule.ID) {
		a.report.Findf(rule, a.position(node), format, args...)
	}
}
