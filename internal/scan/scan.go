// Package scan finds secrets and personal data in a stream, and masks them. Its
// output is the same however the stream is cut, and is the input itself wherever
// nothing is masked. It imports only the packages below it:
//
//   - rules says what to look for,
//   - index finds where a rule could match,
//   - match tries the rule there,
//   - decode sees through escapes and encodings,
//   - screen reads a terminal's output as text,
//   - table finds the values under a column's name,
//   - mask writes the markers, and keeps a document's structure.
package scan

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"hash"
	"slices"
	"sync"

	"github.com/sluice-run/sluice/internal/scan/mask"
	"github.com/sluice-run/sluice/internal/scan/rules"
)

// The categories, which group classes for policy.
const (
	Secret      = rules.Secret
	Card        = rules.Card
	BankAccount = rules.BankAccount
	NationalID  = rules.NationalID
	Email       = rules.Email
	Phone       = rules.Phone
	IPAddress   = rules.IPAddress
	Custom      = rules.Custom
	// Marker is a "[REDACTED:class]" that was in the text already. It is always
	// allowed, and its class is whatever the text says.
	Marker = rules.Marker
)

// Action is what becomes of a finding.
type Action string

// The actions, from the mildest.
const (
	Allow  Action = "allow"
	Redact Action = "redact"
	Block  Action = "block"
)

// strictness orders the actions, and is negative for anything else.
func (a Action) strictness() int { return slices.Index([]Action{Allow, Redact, Block}, a) }

// Confidence says how likely it is that a finding is real.
type Confidence = rules.Confidence

// The confidences. See [rules.Rule.Rate].
const (
	Low    = rules.Low
	Medium = rules.Medium
	High   = rules.High
)

// Edit is one place where the output differs from the input. Its offsets count
// from the start of the stream. An added quote has From equal to To, and an edit
// with no Text continues the one before it.
type Edit = mask.Edit

// Finding says what was found and where. It never holds the value.
type Finding struct {
	Class    string `json:"class"`
	Category string `json:"category"`
	// Offset and Length are in bytes of the input.
	Offset int64 `json:"offset"`
	Length int64 `json:"length"`
	// Fingerprint is the same for the same value under the same key, however
	// the value was encoded.
	Fingerprint string `json:"fingerprint"`
	// Confidence is empty for a marker.
	Confidence Confidence `json:"confidence,omitempty"`
	Action     Action     `json:"action"`
	// Reason is never set by a scanner. A caller that asks policy about a file that it could not open gives the cause here.
	Reason string `json:"reason,omitempty"`
}

// MaskedInReads reports whether a read masks the value. That also holds for a made-up password that may be in a diff.
func (f Finding) MaskedInReads() bool { return f.Action != Allow || f.Confidence == Low }

// Options must be the same for every step of a stream.
type Options struct {
	// Key keeps a fingerprint from giving away a value that could be guessed.
	Key []byte
	// Decide is asked about each finding, in order. Nil redacts them all.
	Decide func(Finding) (Action, error)
	// Harmless, if set, says that every finding of a class is allowed, so that
	// output need not wait for one. It is an error for Decide to say otherwise.
	Harmless func(class, category string) bool
	// Whole says that nobody is watching live, so that text may be held past the
	// end of a line to tell whether it is a document.
	Whole bool
	// YAML says where text that reads like YAML is taken for it.
	YAML mask.YAML
	// Edited, if set, is told by a [Writer] of each edit, before the output is written.
	Edited func(Edit)
}

// Scanner holds a set of rules. It is safe for concurrent use.
type Scanner struct {
	plan    func() (*plan, error)
	finders sync.Pool
}

var standard = lazily(rules.Builtin, true)

// New returns a scanner for the built-in classes and some custom ones. The
// built-in rules are compiled when they are first needed.
func New(custom []Detector) (*Scanner, error) {
	if len(custom) == 0 {
		return standard, nil
	}
	if len(custom) > maxDetectors {
		return nil, fmt.Errorf("%d detectors are over the limit of %d", len(custom), maxDetectors)
	}
	var own []*rules.Rule
	for _, d := range custom {
		more, err := d.rules()
		if err != nil {
			return nil, err
		}
		own = append(own, more...)
	}
	return lazily(func() ([]*rules.Rule, error) {
		builtin, err := rules.Builtin()
		return slices.Concat(own, builtin), err
	}, true), nil
}

// ForRules returns a scanner for these rules alone. It sees through escapes
// and colour codes, and leaves other encodings to the rules.
func ForRules(list []*rules.Rule) *Scanner {
	return lazily(func() ([]*rules.Rule, error) { return list, nil }, false)
}

func lazily(load func() ([]*rules.Rule, error), encodings bool) *Scanner {
	return &Scanner{plan: sync.OnceValues(func() (*plan, error) {
		list, err := load()
		if err != nil {
			return nil, err
		}
		return newPlan(list, encodings), nil
	})}
}

// Warm compiles the rules now, so that the first step need not.
func (s *Scanner) Warm() {
	_, _ = s.plan() // Step reports the error.
}

// Scan is Step for a text that is all there.
func (s *Scanner) Scan(text []byte, o Options) (Step, error) {
	return s.Step(nil, text, true, o)
}

// Fingerprint returns what a finding of value carries under key.
func Fingerprint(key, value []byte) string {
	return fingerprint(hmac.New(sha256.New, key), nil, value)
}

func fingerprint(mac hash.Hash, buf, value []byte) string {
	mac.Reset()
	mac.Write(value)
	return hex.EncodeToString(mac.Sum(buf)[:8])
}
