package analyze

import (
	"context"
	"encoding/json"
	"io"
	"maps"
	"net/url"
	"path/filepath"
	"slices"

	"github.com/sluice-run/sluice/plugins"
)

type object = map[string]any

// sarif collects a SARIF 2.1.0 log, which code-scanning services read.
type sarif struct {
	w             io.Writer
	describe      func(analyzer, rule string) string
	rules         map[string]object
	results       []object
	notifications []object
	complete      bool
}

func newSARIF(ctx context.Context, w io.Writer, uses []plugins.Use) *sarif {
	describe := func(analyzer, rule string) string {
		for _, use := range uses {
			if use.Plugin.Name() != analyzer {
				continue
			}
			description, _ := use.Plugin.Describe(ctx) // It cannot fail: a plugin that has reported a finding is loaded.
			if i := slices.IndexFunc(description.Rules, func(r plugins.Rule) bool { return r.ID == rule }); i >= 0 {
				return description.Rules[i].Description
			}
		}
		return rule
	}
	return &sarif{w: w, describe: describe, rules: map[string]object{}, results: []object{}, notifications: []object{}, complete: true}
}

func (s *sarif) add(r result) error {
	for _, f := range r.Findings {
		if s.rules[f.Rule] == nil {
			s.rules[f.Rule] = object{"id": f.Rule, "shortDescription": object{"text": s.describe(f.Analyzer, f.Rule)}}
		}
		s.results = append(s.results, object{
			"ruleId":     f.Rule,
			"level":      level(f.Severity),
			"message":    object{"text": f.Message},
			"locations":  locations(r.Path, f.Line, f.Column),
			"properties": object{"severity": f.Severity, "analyzer": f.Analyzer},
		})
	}
	if cause := r.Cause; cause != nil {
		severity := plugins.Info
		if cause.Kind != plugins.NoAnalyzer {
			severity, s.complete = plugins.High, false
		}
		s.notifications = append(s.notifications, object{
			"level":     level(severity),
			"message":   object{"text": "not analysed: " + cause.Message},
			"locations": locations(r.Path, cause.Line, cause.Column),
		})
	}
	return nil
}

func (s *sarif) finish() error {
	rules := []object{}
	for _, id := range slices.Sorted(maps.Keys(s.rules)) {
		rules = append(rules, s.rules[id])
	}
	encoder := json.NewEncoder(s.w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(object{
		"$schema": "https://json.schemastore.org/sarif-2.1.0.json",
		"version": "2.1.0",
		"runs": []object{{
			"tool":        object{"driver": object{"name": "Sluice", "rules": rules}},
			"columnKind":  "unicodeCodePoints",
			"results":     s.results,
			"invocations": []object{{"executionSuccessful": s.complete, "toolExecutionNotifications": s.notifications}},
		}},
	})
}

func level(severity plugins.Severity) string {
	switch severity {
	case plugins.Critical, plugins.High:
		return "error"
	case plugins.Medium:
		return "warning"
	}
	return "note"
}

func locations(path string, line, column int) []object {
	uri := url.URL{Path: filepath.ToSlash(path)}
	if filepath.IsAbs(path) {
		uri.Scheme = "file"
	}
	return []object{{"physicalLocation": object{
		"artifactLocation": object{"uri": uri.String()},
		"region":           object{"startLine": max(line, 1), "startColumn": max(column, 1)},
	}}}
}
