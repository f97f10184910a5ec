package plugins

import "slices"

// Severity says how much a finding matters.
type Severity string

// The severities, in rising order. Critical is for what has no honest use in a sandbox.
const (
	Info     Severity = "info"
	Low      Severity = "low"
	Medium   Severity = "medium"
	High     Severity = "high"
	Critical Severity = "critical"
)

// Rank orders severities from 1 for Info to 5 for Critical. An unknown one has rank 0.
func (s Severity) Rank() int {
	return 1 + slices.Index([]Severity{Info, Low, Medium, High, Critical}, s)
}

// A Report is the outcome of a [Job].
type Report struct {
	// Files has an entry for each file of the job, in order, and then one
	// with the path [CommandPath] if the job had a command.
	Files []FileReport `json:"files"`
	// Analyzers lists the plugins that were given at least one file.
	Analyzers []Judge `json:"analyzers"`
}

// A Judge identifies a plugin that took part in a report.
type Judge struct {
	Name     string `json:"name"`
	Version  string `json:"version"`
	Digest   string `json:"digest"`
	Advisory bool   `json:"advisory,omitempty"`
}

// A FileReport is what the analyzers made of one file and of the programs
// written inside it. Its text may quote the file.
type FileReport struct {
	Path     string `json:"path"`
	Language string `json:"language,omitempty"`
	Entry    bool   `json:"entry,omitempty"`
	// Analyzed means that a required analyzer for the file's language read
	// it, and that no required analyzer failed. Otherwise Cause says why not,
	// and the other fields hold what was found all the same.
	Analyzed     bool      `json:"analyzed"`
	Cause        *Cause    `json:"cause,omitempty"`
	Capabilities []string  `json:"capabilities"` // sorted, never nil
	Findings     []Finding `json:"findings"`     // by position, never nil
	Imports      []Import  `json:"imports,omitempty"`
	Packages     []Package `json:"packages,omitempty"`
	// AdvisoryFailures are the failures that did not count against Analyzed.
	AdvisoryFailures []Cause `json:"advisory_failures,omitempty"`
	// Log has what the plugins logged or printed, for their authors.
	Log []string `json:"-"`
}

// CauseKind tells apart the reasons for a file not being analysed.
type CauseKind string

// The kinds of cause.
const (
	NoAnalyzer   CauseKind = "no_analyzer"   // none of the job's analyzers is for this type of file
	Unparsable   CauseKind = "unparsable"    // an analyzer could not read it, or it is too large
	PluginFailed CauseKind = "plugin_failed" // an analyzer trapped, passed a limit or replied with nonsense
)

// A Cause says why a file was not analysed.
type Cause struct {
	Kind     CauseKind `json:"kind"`
	Analyzer string    `json:"analyzer,omitempty"`
	Message  string    `json:"message"`
	Line     int       `json:"line,omitempty"`
	Column   int       `json:"column,omitempty"`
	Stack    string    `json:"-"` // of the plugin, after a trap
}

// A Finding is something in a program that policy or a person should weigh.
// Lines and columns start at 1, and columns count code points.
type Finding struct {
	Rule     string   `json:"rule"`
	Severity Severity `json:"severity"`
	Line     int      `json:"line"`
	Column   int      `json:"column"`
	Message  string   `json:"message"`
	Path     string   `json:"path"`
	Analyzer string   `json:"analyzer"`
	Advisory bool     `json:"advisory,omitempty"`
}

// An Import is a module or file that a program loads.
type Import struct {
	Name   string `json:"name"`
	Line   int    `json:"line"`
	Column int    `json:"column"`
}

// A Package is one that a program installs, or that a manifest asks for.
type Package struct {
	Manager string `json:"manager"` // such as "pip", "npm" or "apt"
	Name    string `json:"name"`    // "?" when it is only known at run time
	Version string `json:"version,omitempty"`
	Line    int    `json:"line"`
	Column  int    `json:"column"`
}
