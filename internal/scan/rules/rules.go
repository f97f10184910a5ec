// Package rules says what the scanner looks for: a pattern for each class, and
// the check that a match must pass. It imports scan/match, and gitleaks and
// betterleaks for the formats of vendors' tokens.
package rules

import (
	"fmt"
	"regexp/syntax"
	"slices"
	"strings"
	"sync"

	"github.com/sluice-run/sluice/internal/scan/match"
)

// The categories, which group classes for policy.
const (
	Secret      = "secret"
	Card        = "card"
	BankAccount = "bank-account"
	NationalID  = "national-id"
	Email       = "email"
	Phone       = "phone"
	IPAddress   = "ip-address"
	Custom      = "custom"
	Marker      = "marker"
)

// Lookbehind is how many bytes before a match every check may read.
const Lookbehind = 8

// MaxUntil is the longest match of any rule's Until.
const MaxUntil = 80

// Rule finds one form of one class. Of two rules that find the same bytes, the
// earlier in a list names them.
type Rule struct {
	Class, Category string
	Program         *match.Program
	// Lead is what to search for, if not the start of Program.
	Lead *Lead
	// Check, if set, must accept each match.
	Check func(Match) bool
	// Verify, if set, judges a number with a weak checksum, such as a card's, which one random number in
	// ten passes. It reports whether the check digit is right, and whether the number is valid in every way
	// (for a card, its issuer and length too). Only a valid number can be a finding. This is apart from Check
	// because the scanner counts the failures: in a column where most checksums fail, one that passes is chance.
	Verify func(value []byte) (checksum, valid bool)
	// Parts, if set, returns the parts of a match's value that are findings, in
	// order. It is for values whose ends a pattern cannot tell.
	Parts func(Match) []Part
	// Context is how many bytes Check reads beyond Lookbehind.
	Context int
	// Glance, if set, lets Check refuse a long match early. Output is held back while a match is
	// incomplete, and a private key's may not end for a long time. So once Glance bytes have arrived,
	// counted from where the pattern starts, Check is called with them as the Value. If it refuses them,
	// the match is dropped. A Check that refuses a value must then refuse every prefix of it too, so that
	// the result is the same however the stream is cut.
	Glance int
	// Until, if set, ends a span that is too long to be held back whole. It
	// matches at most MaxUntil bytes.
	Until *match.Program
	// Value, if set, is what every match of the rule is a spelling of.
	Value []byte
	// Confidence, if set, is that of every match, whatever its value.
	Confidence Confidence
}

// Lead is something that every match of its rules holds, and that is cheaper to
// search for than they are.
type Lead struct {
	Program *match.Program
	// Width, if set, is the fixed length of Program, which is searched as a shape.
	Width int
	// WordStart says that no word character comes before a match.
	WordStart bool
	// WholeNumber makes the rules skip the digits after a decimal point.
	WholeNumber bool
	// A match starts up to MaxBack bytes before the lead, all of them in Back.
	Back    match.Set
	MaxBack int
}

// Match is a span, and the text around it that the rule has seen.
type Match struct {
	// Before ends where Value starts. Name is the end of it that the pattern matched.
	Before, Name []byte
	Value, After []byte
}

// Part is the range From:To of a match's value.
type Part struct{ From, To int }

// Builtin returns the rules that every scanner has. Callers must not change them.
var Builtin = sync.OnceValues(Compile)

// Compile makes the built-in rules anew.
func Compile() ([]*Rule, error) {
	vendors, err := vendorRules()
	if err != nil {
		return nil, fmt.Errorf("reading the vendors' rules: %w", err)
	}
	marker := &Rule{Category: Marker, Program: compile(`\[REDACTED:[a-z0-9][a-z0-9._-]{0,63}\]`)}
	return slices.Concat(keyRules(), vendors, personalRules(), nationalRules(), kubernetesRules(), contextRules(), []*Rule{marker}), nil
}

// IsClass reports whether name can stand in a marker.
func IsClass(name string) bool {
	return len(name) > 0 && len(name) <= 64 && !strings.ContainsAny(name[:1], "._-") &&
		strings.Trim(name, "abcdefghijklmnopqrstuvwxyz0123456789._-") == ""
}

// compile is for the patterns written in this package.
func compile(pattern string) *match.Program {
	var p *match.Program
	re, err := syntax.Parse(pattern, syntax.Perl)
	if err == nil {
		p, err = match.Compile(re, match.Bytes)
	}
	if err != nil {
		panic(fmt.Sprintf("rules: %s: %v", pattern, err))
	}
	return p
}

// AfterDecimalPoint reports whether a text ends in a digit and a dot.
func AfterDecimalPoint(text []byte) bool { return last(text, 1) == '.' && isDigit(last(text, 2)) }

func onValue(check func([]byte) bool) func(Match) bool {
	return func(m Match) bool { return check(m.Value) }
}

// last returns the nth byte from the end of b, or 0.
func last(b []byte, n int) byte {
	if n > len(b) {
		return 0
	}
	return b[len(b)-n]
}

func isDigit(b byte) bool  { return b-'0' < 10 }
func isLower(b byte) bool  { return b-'a' < 26 }
func isUpper(b byte) bool  { return b-'A' < 26 }
func isLetter(b byte) bool { return isLower(b | 0x20) }
