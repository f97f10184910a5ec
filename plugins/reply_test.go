package plugins

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"
)

// FuzzReply checks that whatever is accepted is bounded, known and safe to print.
func FuzzReply(f *testing.F) {
	f.Add(`{"capabilities":["eval"],"findings":[{"rule":"r","line":-1,"message":"\u001b\u202e"}],"error":{"message":"\n"}}`)
	f.Add(`{"imports":[{"name":"\r"}],"calls":[{"args":[null,"a"]}],"scripts":[{"language":"sh"}],"packages":[{"manager":"pip"}]}`)
	f.Add(`{"findings":[{"rule":"r","advisory":true,"analyzer":"python","message":"a` + strings.Repeat("é", 2000) + `"}]}`)
	f.Add(`{"name":"a","version":"1","languages":["*"],"rules":[{"id":"r","severity":"low"}]}`)
	f.Fuzz(func(t *testing.T, data string) {
		checkText := func(text string) {
			if len(text) > 2*maxMessage || !utf8.ValidString(text) || strings.ContainsFunc(text, unicode.IsControl) {
				t.Errorf("unsafe text %q", text)
			}
		}
		if d, err := parseDescription([]byte(data)); err == nil {
			checkText(d.Name + d.Version)
		}
		r, err := parseReply([]byte(data), []Rule{{ID: "r", Severity: Low}})
		if err != nil {
			checkText(err.Error())
			return
		}
		for _, f := range r.Findings {
			checkText(f.Message)
			if f.Rule != "r" || f.Severity.Rank() == 0 || f.Line < 1 || f.Column < 1 || f.Advisory || f.Analyzer != "" {
				t.Errorf("bad finding %+v", f)
			}
		}
		for _, i := range r.Imports {
			checkText(i.Name)
		}
		for _, p := range r.Packages {
			checkText(p.Manager + p.Name + p.Version)
		}
		if r.Error != nil {
			checkText(r.Error.Message)
		}
		if slices.ContainsFunc(r.Capabilities, func(c string) bool { return !slices.Contains(capabilities, c) }) {
			t.Errorf("capabilities %q", r.Capabilities)
		}
		if _, err := json.Marshal(r.facts); err != nil {
			t.Error(err)
		}
	})
}
