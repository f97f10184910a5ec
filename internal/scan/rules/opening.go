package rules

import (
	"strings"

	"github.com/sluice-run/sluice/internal/scan/match"
)

var (
	prefixBytes = match.SetOf("a-zA-Z0-9_-")
	namesBytes  = prefixBytes.Or(match.SetOf("|"))
)

// literalOpening returns a program for the words with which a vendor's pattern opens, if it is of the two usual forms:
// a group of a vendor's names, or one prefix. The rest need not be parsed until a text has those.
// A test holds each opening against its whole pattern.
func literalOpening(pattern string) (*match.Program, bool) {
	rest, flags, groups := pattern, ``, 0
	for {
		if after, ok := strings.CutPrefix(rest, `(?i)`); ok {
			rest, flags = after, `(?i)`
		} else if after, ok := strings.CutPrefix(rest, `(?i:`); ok {
			rest, flags, groups = after, `(?i)`, groups+1
		} else if after, ok := strings.CutPrefix(rest, `\b`); ok {
			rest = after
		} else if after, ok := strings.CutPrefix(rest, `(`); ok {
			rest, groups = strings.TrimPrefix(after, `?:`), groups+1
		} else {
			break
		}
	}
	if names, after, _ := strings.Cut(rest, `)`); span([]byte(names), &namesBytes) == len(names) && strings.HasPrefix(after, `(?:[ \t`) {
		return compile(flags + names), true
	}
	n := span([]byte(rest), &prefixBytes)
	if isOptional(rest[n:]) {
		n--
	}
	// Four letters in any case may be a common word, which the rest of the pattern helps the index to refuse.
	if n < 4 || n == 4 && flags != `` || hasOtherForm(rest[n:], groups) {
		return nil, false
	}
	return compile(flags + rest[:n]), true
}

// isOptional reports whether a pattern goes on with a count that may be zero.
func isOptional(rest string) bool { return rest != "" && strings.IndexByte("?*{", rest[0]) >= 0 }

// hasOtherForm reports whether a match can do without what came before rest, inside so many open groups.
func hasOtherForm(rest string, groups int) bool {
	depth, inClass := groups, false
	for i := 0; i < len(rest); i++ {
		switch b := rest[i]; {
		case b == '\\':
			i++
		case inClass || b == '[':
			inClass = b != ']'
		case b == '(':
			depth++
		case b == '|' && depth == groups:
			return true
		case b == ')':
			if depth--; depth < groups && isOptional(rest[i+1:]) {
				return true
			}
			groups = min(groups, depth)
		}
	}
	return false
}
