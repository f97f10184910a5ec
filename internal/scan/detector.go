package scan

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"

	"github.com/sluice-run/sluice/internal/scan/match"
	"github.com/sluice-run/sluice/internal/scan/rules"
)

const (
	maxDetectors = 1000
	maxPattern   = 4096
	maxWords     = 50000
	maxWord      = 256
	// keywordReach is how far before a match a keyword may start.
	keywordReach = 64
)

// Detector is a class of data that a policy bundle defines.
type Detector struct {
	// Class names what is found: lower-case letters, digits, ".", "_" and "-".
	Class string `json:"class"`
	// Category is one of the built-in ones, or by default Custom.
	Category string `json:"category,omitempty"`
	// Pattern is in the syntax of package regexp. If it has a group named
	// "value", only that is masked.
	Pattern string `json:"pattern,omitempty"`
	// Keywords, if any, make a match count only with one of them in it or just
	// before it, in any letter case.
	Keywords []string `json:"keywords,omitempty"`
	// Words are found as whole words, in any letter case.
	Words []string `json:"words,omitempty"`
	// Validator names a check that a match must pass, such as "luhn".
	Validator string   `json:"validator,omitempty"`
	Examples  Examples `json:"examples,omitzero"`
}

// Examples are texts in which a detector must, and must not, find something.
type Examples struct {
	Match   []string `json:"match,omitempty"`
	NoMatch []string `json:"no_match,omitempty"`
}

// CheckExamples runs each detector on its examples, and reports every one that
// gives the wrong answer.
func CheckExamples(detectors []Detector) error {
	var failures []error
	for _, d := range detectors {
		own, err := d.rules()
		if err != nil {
			failures = append(failures, err)
			continue
		}
		s := lazily(func() ([]*rules.Rule, error) { return own, nil }, true)
		check := func(examples []string, want bool, complaint string) {
			for _, example := range examples {
				step, err := s.Scan([]byte(example), Options{})
				if err == nil && len(step.Findings) > 0 != want {
					err = fmt.Errorf("detector %q %s %q", d.Class, complaint, example)
				}
				failures = append(failures, err)
			}
		}
		check(d.Examples.Match, true, "finds nothing in its match example")
		check(d.Examples.NoMatch, false, "finds something in its no_match example")
	}
	return errors.Join(failures...)
}

func (d Detector) rules() ([]*rules.Rule, error) {
	all, err := d.compile()
	if err != nil {
		return nil, fmt.Errorf("detector %q: %w", d.Class, err)
	}
	return all, nil
}

func (d Detector) validate() error {
	categories := []string{Secret, Card, BankAccount, NationalID, Email, Phone, IPAddress, Custom}
	blank := func(s string) bool { return strings.TrimSpace(s) == "" }
	switch {
	case !rules.IsClass(d.Class):
		return errors.New(`class must be 1 to 64 lower-case letters, digits, ".", "_" or "-", and start with a letter or digit`)
	case d.Category != "" && !slices.Contains(categories, d.Category):
		return fmt.Errorf("category %q is not one of %s", d.Category, strings.Join(categories, ", "))
	case d.Validator != "" && rules.Validators[d.Validator] == nil:
		return fmt.Errorf("validator %q is not one of %s", d.Validator, strings.Join(slices.Sorted(maps.Keys(rules.Validators)), ", "))
	case d.Pattern == "" && len(d.Words) == 0:
		return errors.New("give it a pattern or words; keywords only narrow those")
	case len(d.Pattern) > maxPattern:
		return fmt.Errorf("its pattern is over %d bytes; put a list in words", maxPattern)
	case len(d.Words) > maxWords:
		return fmt.Errorf("it has over %d words", maxWords)
	case slices.ContainsFunc(d.Words, func(w string) bool { return blank(w) || len(w) > maxWord }):
		return fmt.Errorf("each word must be 1 to %d bytes", maxWord)
	case slices.ContainsFunc(d.Keywords, func(w string) bool { return blank(w) || len(w) >= keywordReach }):
		return fmt.Errorf("each keyword must be 1 to %d bytes", keywordReach-1)
	}
	return nil
}

func (d Detector) compile() ([]*rules.Rule, error) {
	if err := d.validate(); err != nil {
		return nil, err
	}
	base := rules.Rule{Class: d.Class, Category: d.Category, Check: d.check(), Confidence: rules.High}
	if base.Category == "" {
		base.Category = Custom
	}
	if len(d.Keywords) > 0 {
		base.Context = keywordReach - rules.Lookbehind
	}
	var patterns []string
	if d.Pattern != "" {
		patterns = append(patterns, d.Pattern)
	}
	for _, word := range d.Words {
		patterns = append(patterns, wordPattern(word))
	}
	all := make([]*rules.Rule, len(patterns))
	for i, pattern := range patterns {
		re, err := syntax.Parse(pattern, syntax.Perl&^syntax.OneLine)
		if err != nil {
			return nil, err
		}
		rule := base
		re = match.KeepGroups(re, func(group *syntax.Regexp) bool { return group.Name == "value" })
		if rule.Program, err = match.Compile(re, match.Characters); err != nil {
			return nil, fmt.Errorf("its pattern cannot be used: %w", err)
		}
		all[i] = &rule
	}
	return all, nil
}

// wordPattern lets the spaces of a phrase be a line break too.
func wordPattern(word string) string {
	word = strings.TrimSpace(word)
	pattern := strings.Join(strings.Fields(regexp.QuoteMeta(word)), `\s{1,16}`)
	if match.Word.Has(word[0]) {
		pattern = `\b` + pattern
	}
	if match.Word.Has(word[len(word)-1]) {
		pattern += `\b`
	}
	return `(?i)` + pattern
}

func (d Detector) check() func(rules.Match) bool {
	validator := rules.Validators[d.Validator]
	keywords := make([][]byte, len(d.Keywords))
	for i, k := range d.Keywords {
		keywords[i] = bytes.ToLower([]byte(k))
	}
	return func(m rules.Match) bool {
		if validator != nil && !validator(m.Value) {
			return false
		}
		if len(keywords) == 0 {
			return true
		}
		around := bytes.ToLower(slices.Concat(m.Before, m.Value, m.After))
		return slices.ContainsFunc(keywords, func(k []byte) bool { return bytes.Contains(around, k) })
	}
}
