package plugin

import (
	"fmt"
	"slices"
)

// A Report is what a plugin found in one file. Most plugins add only findings.
type Report struct {
	Findings     []Finding    `json:"findings,omitempty"`
	Capabilities []Capability `json:"capabilities,omitempty"`
	Imports      []Import     `json:"imports,omitempty"`
	Calls        []Call       `json:"calls,omitempty"`
	Packages     []Package    `json:"packages,omitempty"`
	Scripts      []Script     `json:"scripts,omitempty"`
}

// Findf adds a finding at the rule's own severity. Word the message so that a
// model can mend its code from that alone.
func (r *Report) Findf(rule Rule, at Position, format string, args ...any) {
	r.Findings = append(r.Findings, Finding{rule.ID, rule.Severity, at, fmt.Sprintf(format, args...)})
}

// Can adds a capability, unless it is there already.
func (r *Report) Can(capability Capability) {
	if !slices.Contains(r.Capabilities, capability) {
		r.Capabilities = append(r.Capabilities, capability)
	}
}

// A Finding is a place where a rule matched.
type Finding struct {
	Rule     string   `json:"rule"`
	Severity Severity `json:"severity"`
	Position
	Message string `json:"message"`
}

// A Capability is something that a program is able to do, for policy to weigh.
type Capability string

// The capabilities.
const (
	Process     Capability = "process"     // starts or signals processes
	Network     Capability = "network"     // opens connections or listens
	Eval        Capability = "eval"        // runs code made at run time
	Filesystem  Capability = "filesystem"  // reads or changes files
	Native      Capability = "native"      // loads machine code
	Environment Capability = "environment" // reads or changes environment variables
)

// A Package is one that the file installs or asks for.
type Package struct {
	Manager string `json:"manager"`
	Name    string `json:"name"`
	Version string `json:"version,omitempty"`
	Position
}

// A Script is a program inside the file. The host analyses it too, and reports
// what it finds at this position.
type Script struct {
	Language string `json:"language"`
	Code     string `json:"code"`
	Position
}

// An Error says where and why a file could not be analysed.
type Error struct {
	Message string `json:"message"`
	Position
}

func (e *Error) Error() string { return fmt.Sprintf("%d:%d: %s", e.Line, e.Column, e.Message) }
