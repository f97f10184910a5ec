package match

import (
	"math/rand/v2"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"testing"
)

func randomPattern(r *rand.Rand, depth int) string {
	pick := func(from ...string) string { return from[r.IntN(len(from))] }
	var pattern string
	for range 1 + r.IntN(3) {
		atom := pick("a", "b", "(?i:a)", "(?:ab)", "é", "[ab]", "[^a]", ".", `\w`, `\s`, `[é-ü]`)
		if depth > 0 && r.IntN(3) == 0 {
			atom = "(?:" + randomPattern(r, depth-1) + "|" + randomPattern(r, depth-1) + ")"
		}
		pattern += atom + pick("", "", "", "*", "+", "?", "*?", "+?", "{2}", "{1,3}", "{0,40}?") + pick("", "", "", "", "", `\b`, `\B`, `\z`, `(?m:$)`)
	}
	return pattern
}

func compile(pattern string) (*Program, error) {
	re, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil {
		return nil, err
	}
	return Compile(re, Characters)
}

// agree checks a pattern against package regexp on a text and on each prefix of it.
func agree(t *testing.T, pattern, text string) {
	t.Helper()
	p, err := compile(pattern)
	if err != nil {
		return
	}
	var m Matcher
	m.Reset([]byte(text))
	got, want := m.At(p, 0, true), regexp.MustCompile(`\A(?:`+pattern+`)`).FindStringSubmatchIndex(text)
	if (got.Outcome == Yes) != (want != nil) || want != nil && !slices.Equal([]int{0, got.End, got.From, got.To}, want) {
		t.Fatalf("%s on %q: got %+v, want %v", pattern, text, got, want)
	}
	for n := range len(text) {
		m.Reset([]byte(text[:n]))
		early := m.At(p, 0, false)
		if early.Outcome != Undecided && early != got || got.Outcome == Yes && early.From > got.From {
			t.Fatalf("%s on %q: %+v after %d bytes, and then %+v", pattern, text, early, n, got)
		}
	}
	for i, column := range p.Columns(6) {
		if got.Outcome == Yes && i < len(text) && !column.Has(text[i]) {
			t.Fatalf("%s matches %q, yet column %d lacks that byte", pattern, text, i)
		}
	}
}

func TestAgreesWithRegexp(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	pieces := []string{"a", "a", "b", "A", " ", "\n", "é", "ab", strings.Repeat("a", 40)}
	for range 1500 {
		pattern := randomPattern(r, 0) + "(" + randomPattern(r, 1) + ")" + randomPattern(r, 0)
		for range 4 {
			var text string
			for range r.IntN(8) {
				text += pieces[r.IntN(len(pieces))]
			}
			agree(t, pattern, text)
		}
	}
}

func TestNestedRepeatsTakeFewBranches(t *testing.T) {
	text := []byte(strings.Repeat("a", 2000))
	for _, pattern := range []string{`(?:a+)+b`, `(?:a|aa)+b`, `\w+\w+\w+\w+b`} {
		p, err := compile(pattern)
		if err != nil {
			t.Fatal(err)
		}
		var m Matcher
		m.Reset(text)
		if r := m.At(p, 0, true); r.Outcome != No || m.branches > 100*len(text) {
			t.Errorf("%s: outcome %d after %d branches", pattern, r.Outcome, m.branches)
		}
	}
}
