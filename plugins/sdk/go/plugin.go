// Package plugin is for writing a Sluice analyzer in Go. A plugin is a main
// package that calls [Register] from an init function, built with
//
//	GOOS=wasip1 GOARCH=wasm go build -trimpath -buildmode=c-shared -o plugin.wasm
//
// The package also builds for the machine that you work on, so an ordinary
// test can call your Analyze function. It imports only the standard library.
package plugin

import (
	"encoding/json"
	"errors"
	"fmt"
)

// A Plugin describes an analyzer and holds its code.
type Plugin struct {
	// Name is how policy picks the plugin: lower-case letters, digits, - and _.
	Name    string `json:"name"`
	Version string `json:"version"`
	// Languages are those of the files that it wants, or "*" for every file.
	Languages []string `json:"languages"`
	// Rules must hold every rule that it reports.
	Rules []Rule `json:"rules"`
	// NeedsFacts asks for [File.Imports] and [File.Calls].
	NeedsFacts bool `json:"needs_facts"`
	// Analyze is called once for each file. Its answer may be cached, so it
	// must depend on that file alone. An error, or a panic, makes the file
	// count as not analysed.
	Analyze func(*File, *Report) error `json:"-"`
}

// A Rule is one kind of finding.
type Rule struct {
	ID          string   `json:"id"`
	Severity    Severity `json:"severity"`
	Description string   `json:"description"`
}

// Severity says how much a finding matters. The default policy denies only Critical.
type Severity string

// The severities, in rising order.
const (
	Info     Severity = "info"
	Low      Severity = "low"
	Medium   Severity = "medium"
	High     Severity = "high"
	Critical Severity = "critical"
)

// Register makes p the module's plugin. Call it from an init function: a
// plugin's main function is never run.
func Register(p Plugin) { register(p) }

// An answer is the reply to sluice_analyze.
type answer struct {
	Report
	Error *Error `json:"error,omitempty"`
}

// Logf adds a line to the plugin's log, which `sluice analyze --plugin` shows.
func Logf(format string, args ...any) { writeLog(fmt.Sprintf(format, args...)) }

// The items that a plugin can read from the host.
const (
	itemFile = iota
	itemSource
	itemSettings
	itemFacts
)

func (p *Plugin) describe() []byte {
	if p.Analyze == nil {
		panic("call plugin.Register, with an Analyze function, from an init function")
	}
	return mustMarshal(p)
}

func (p *Plugin) analyze(read func(item uint32) []byte) []byte {
	file := &File{Source: read(itemSource), Settings: read(itemSettings)}
	err := json.Unmarshal(read(itemFile), file)
	if err == nil && p.NeedsFacts {
		err = json.Unmarshal(read(itemFacts), file)
	}
	var reply answer
	if err == nil {
		err = p.Analyze(file, &reply.Report)
	}
	if err != nil && !errors.As(err, &reply.Error) {
		reply.Error = &Error{Message: err.Error()}
	}
	return mustMarshal(&reply)
}

func mustMarshal(v any) []byte {
	data, err := json.Marshal(v)
	if err != nil {
		panic(err)
	}
	return data
}
