package plugins

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
)

const (
	maxMessage  = 1000 // bytes of a message
	maxName     = 256  // bytes of an import or package name
	maxFindings = 200  // for a file; the most severe are kept
	maxItems    = 5000 // imports, packages or inner programs in a reply
)

var capabilities = []string{"environment", "eval", "filesystem", "native", "network", "process"}

// A reply is a plugin's checked answer about one file. Replies are cached and
// shared, so nothing changes one after parseReply.
type reply struct {
	facts
	Capabilities []string  `json:"capabilities"`
	Findings     []Finding `json:"findings"`
	Packages     []Package `json:"packages"`
	Scripts      []script  `json:"scripts"`
	Error        *struct {
		Message string `json:"message"`
		position
	} `json:"error"`
}

// facts are what a language's analyzer passes on to plugins that have no parser.
type facts struct {
	Imports []Import `json:"imports"`
	Calls   []call   `json:"calls"`
}

type position struct {
	Line   int `json:"line"`
	Column int `json:"column"`
}

type call struct {
	Name string `json:"name"`
	position
	Args []*string `json:"args,omitempty"`
}

// A script is a program written inside another, such as the argument of bash -c.
type script struct {
	Language string `json:"language"`
	Code     string `json:"code"`
	position
}

func parseDescription(data []byte) (Description, error) {
	var d Description
	if err := decodeObject(data, &d); err != nil {
		return d, err
	}
	if !isIdentifier(d.Name) {
		return d, fmt.Errorf("the name %.80q %s", d.Name, identifierRule)
	}
	if d.Version == "" || d.Version != printable(d.Version, 64) {
		return d, errors.New("the version must be 1 to 64 printable characters")
	}
	if len(d.Languages) == 0 {
		return d, errors.New(`it names no language; "*" stands for every file`)
	}
	for i, language := range d.Languages {
		d.Languages[i] = canonicalLanguage(language)
		if language != "*" && !isIdentifier(d.Languages[i]) {
			return d, fmt.Errorf("the language %.80q %s", language, identifierRule)
		}
	}
	seen := map[string]bool{}
	for i, rule := range d.Rules {
		switch {
		case !isIdentifier(rule.ID):
			return d, fmt.Errorf("the rule id %.80q %s", rule.ID, identifierRule)
		case seen[rule.ID]:
			return d, fmt.Errorf("the rule %s is listed twice", rule.ID)
		case rule.Severity.Rank() == 0:
			return d, severityError(rule.ID, rule.Severity)
		}
		seen[rule.ID] = true
		d.Rules[i].Description = printable(rule.Description, maxMessage)
	}
	return d, nil
}

// parseReply treats the reply as hostile. What it returns is bounded, uses
// only known words and declared rules, and is safe to print.
func parseReply(data []byte, rules []Rule) (*reply, error) {
	r := new(reply)
	if err := decodeObject(data, r); err != nil {
		return nil, err
	}
	if len(r.Imports) > maxItems { // a bundle loads the same few modules over and over
		slices.SortStableFunc(r.Imports, func(a, b Import) int { return strings.Compare(a.Name, b.Name) })
		r.Imports = slices.CompactFunc(r.Imports, func(a, b Import) bool { return a.Name == b.Name })
	}
	if max(len(r.Imports), len(r.Packages), len(r.Scripts)) > maxItems {
		return nil, fmt.Errorf("it lists more than %d imports, packages or scripts", maxItems)
	}
	for _, capability := range r.Capabilities {
		if !slices.Contains(capabilities, capability) {
			return nil, fmt.Errorf("%.80q is not a capability; use %s", capability, strings.Join(capabilities, ", "))
		}
	}
	for i, f := range r.Findings {
		at := slices.IndexFunc(rules, func(rule Rule) bool { return rule.ID == f.Rule })
		if at < 0 {
			return nil, fmt.Errorf("the rule %.80q is not in its description", f.Rule)
		}
		f.Severity = cmp.Or(f.Severity, rules[at].Severity)
		if f.Severity.Rank() == 0 {
			return nil, severityError(f.Rule, f.Severity)
		}
		r.Findings[i] = Finding{Rule: f.Rule, Severity: f.Severity, Line: max(f.Line, 1), Column: max(f.Column, 1),
			Message: cmp.Or(printable(f.Message, maxMessage), rules[at].Description)}
	}
	r.Findings = mostSevere(r.Findings)
	for i := range r.Imports {
		r.Imports[i].Name = printable(r.Imports[i].Name, maxName)
	}
	for i, p := range r.Packages {
		if !isIdentifier(p.Manager) {
			return nil, fmt.Errorf("the package manager %.80q %s", p.Manager, identifierRule)
		}
		r.Packages[i].Name = printable(p.Name, maxName)
		r.Packages[i].Version = printable(p.Version, maxName)
	}
	for i, s := range r.Scripts {
		r.Scripts[i].Language = canonicalLanguage(s.Language)
		if !isIdentifier(r.Scripts[i].Language) {
			return nil, fmt.Errorf("the language %.80q %s", s.Language, identifierRule)
		}
		r.Scripts[i].position = position{max(s.Line, 1), max(s.Column, 1)}
	}
	if r.Error != nil {
		r.Error.Message = cmp.Or(printable(r.Error.Message, maxMessage), "no reason given")
	}
	return r, nil
}

// mostSevere drops findings past the limit, so that a crowd of slight ones
// cannot hide a critical one.
func mostSevere(findings []Finding) []Finding {
	if len(findings) <= maxFindings {
		return findings
	}
	slices.SortStableFunc(findings, func(a, b Finding) int { return b.Severity.Rank() - a.Severity.Rank() })
	return slices.Clone(findings[:maxFindings])
}

func decodeObject(data []byte, into any) error {
	if !bytes.HasPrefix(bytes.TrimSpace(data), []byte("{")) {
		return errors.New("it is not a JSON object")
	}
	if err := json.Unmarshal(data, into); err != nil {
		return errors.New(printable(err.Error(), maxName))
	}
	return nil
}

func severityError(rule string, severity Severity) error {
	return fmt.Errorf("the rule %s has the severity %.80q; use info, low, medium, high or critical", rule, severity)
}

const identifierRule = "must be 1 to 64 lower-case letters, digits, - or _"

func isIdentifier(s string) bool {
	return s != "" && len(s) <= 64 && strings.Trim(s, "abcdefghijklmnopqrstuvwxyz0123456789-_") == ""
}

// printable cuts text to about limit bytes, on one line, with nothing that a
// terminal would act on.
func printable(text string, limit int) string {
	if len(text) > limit {
		text = strings.ToValidUTF8(text[:limit], "") + "…"
	}
	return strings.Map(func(r rune) rune {
		if unicode.IsGraphic(r) {
			return r
		}
		return ' '
	}, text)
}
