package rules

import (
	"bytes"
	"regexp"
	"slices"
	"sync"

	"github.com/sluice-run/sluice/internal/scan/match"
)

func secret(class, pattern string, check func(Match) bool) *Rule {
	return &Rule{Class: class, Category: Secret, Program: compile(pattern), Check: check}
}

func inParts(class, pattern string, parts func(Match) []Part) *Rule {
	return &Rule{Class: class, Category: Secret, Program: compile(pattern), Parts: parts}
}

// deferred makes a rule that is compiled only once a text holds its opening, which saves every process most of its start.
func deferred(class, opening, pattern string) *Rule {
	return &Rule{
		Class: class, Category: Secret, Lead: &Lead{Program: compile(opening)},
		Program: match.Lazy(func() *match.Program { return compile(pattern) }),
	}
}

func whole(value []byte) []Part { return []Part{{0, len(value)}} }

// contextRules find secrets of any form by what stands before them.
func contextRules() []*Rule { return slices.Concat(webRules(), commandRules(), fieldRules()) }

var placeholders = []string{"pass", "passwd", "password", "pwd", "pw", "secret", "token", "redacted"}

// notPlaceholder refuses what documents and templates put where a password goes.
func notPlaceholder(value []byte) bool {
	if (value[0] == '%' || value[0] == '0') && isFormat(value) {
		return false
	}
	switch value[0] {
	case '{', '<', '[', '(', '$':
		hash := value[0] == '$' && len(value) > 2 && isDigit(value[1])
		return hash || isScrambled(value) && !bytes.ContainsAny(value[1:], "{}<>[]()_.:")
	case '%':
		return len(value) > 2 && value[1] != '(' && last(value, 1) != '%'
	}
	return len(bytes.Trim(value, "*xX.")) > 0 &&
		!slices.ContainsFunc(placeholders, func(p string) bool { return bytes.EqualFold(value, []byte(p)) })
}

// isScrambled reports whether a word is too mixed to be a name or part of a sentence.
func isScrambled(word []byte) bool {
	c := count(word)
	return len(word) >= 8 && c.digits > 0 && c.upper > 0 && c.lower > 0 && wordiness(word) < 0.6
}

// isCredential is for a place where nothing but a credential or its name stands.
func isCredential(value []byte) bool {
	return notPlaceholder(value) && (count(value).digits > 0 || !wordy(value) && entropy(value) > 2)
}

func isRandom(value []byte) bool {
	c := count(value)
	if c.letters() == 0 || c.other*4 > len(value) && c.hex < c.letters() {
		return false
	}
	if c.digits == 0 {
		return len(value) >= 16 && c.upper > 2 && c.lower > 2 && wordiness(value) < 0.45
	}
	return wordiness(value) < 0.5 && entropy(value) >= 3 && !ascending(value)
}

// ascending reports whether much of a value counts up, as "0123456789abcdef" does.
func ascending(value []byte) bool {
	value = value[:min(len(value), sample)]
	steps := 0
	for i := 2; i < len(value); i++ {
		if value[i] == value[i-1]+1 || value[i] == value[i-2]+1 && value[i-1] == value[max(i-3, 0)] {
			steps++
		}
	}
	return steps*5 > len(value)*4
}

// lazyRegexp compiles a pattern on first use.
func lazyRegexp(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}

// shape returns a test for a pattern.
func shape(pattern string) func([]byte) bool {
	re := lazyRegexp(pattern)
	return func(b []byte) bool { return re().Match(b) }
}

var (
	isPath     = shape(`^(?:~|\.{0,2})/`)
	isTime     = shape(`^(?:\d+\.\d+[nuµm]?s\W?$|\d{4}-\d\d-\d\dT\d\d)`)
	isFormat   = shape(`^(?:0x)?%0\d\d?l{0,2}[xXdu](?:\W|$)`)
	isFileName = shape(`\.[a-z][a-z\d]{1,6}$`)
)

// span returns how many bytes of a set text opens with.
func span(text []byte, set *match.Set) int {
	for i, b := range text {
		if !set.Has(b) {
			return i
		}
	}
	return len(text)
}

func words(list ...string) [][]byte {
	all := make([][]byte, len(list))
	for i, w := range list {
		all[i] = []byte(w)
	}
	return all
}

func hasAny(b []byte, parts [][]byte) bool {
	return slices.ContainsFunc(parts, func(part []byte) bool { return bytes.Contains(b, part) })
}

// hasSuffix also takes the last Lookbehind-1 bytes of a longer word for the word.
func hasSuffix(b []byte, parts [][]byte) bool {
	return slices.ContainsFunc(parts, func(part []byte) bool {
		return bytes.HasSuffix(b, part[max(0, len(part)-Lookbehind+1):])
	})
}
