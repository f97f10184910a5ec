package match

import (
	"regexp/syntax"
	"slices"
	"unicode"
	"unicode/utf8"
)

// KeepGroups turns the groups that keep refuses into plain brackets.
func KeepGroups(re *syntax.Regexp, keep func(*syntax.Regexp) bool) *syntax.Regexp {
	if re.Op == syntax.OpCapture && !keep(re) {
		return KeepGroups(re.Sub[0], keep)
	}
	for i, sub := range re.Sub {
		re.Sub[i] = KeepGroups(sub, keep)
	}
	return re
}

func asciiSet(r rune, fold bool) Set {
	var s Set
	s.Add(byte(r))
	if fold && unicode.IsLetter(r) {
		s.Add(byte(r) ^ 0x20)
	}
	return s
}

// byteSet returns the bytes that re matches, if it is one ASCII character. With
// wide set it also takes a class that holds every character past ASCII.
func byteSet(re *syntax.Regexp, wide bool) (Set, bool) {
	if re.Op == syntax.OpLiteral && len(re.Rune) == 1 && re.Rune[0] < utf8.RuneSelf {
		return asciiSet(re.Rune[0], re.Flags&syntax.FoldCase != 0), true
	}
	var s Set
	ranges := rangesOf(re)
	for i := 0; i < len(ranges); i += 2 {
		lo, hi := ranges[i], ranges[i+1]
		s.addRange(lo, min(hi, unicode.MaxASCII))
		switch {
		case hi <= unicode.MaxASCII:
		case lo == hi && (lo == 'ſ' || lo == '\u212A'): // only there as folds of s and k
		case wide && lo <= 0x80 && hi == unicode.MaxRune:
			s.addRange(0x80, 0xFF)
		default:
			return Set{}, false
		}
	}
	return s, ranges != nil
}

func rangesOf(re *syntax.Regexp) []rune {
	switch re.Op {
	case syntax.OpCharClass:
		return re.Rune
	case syntax.OpAnyChar:
		return []rune{0, unicode.MaxRune}
	case syntax.OpAnyCharNotNL:
		return []rune{0, '\n' - 1, '\n' + 1, unicode.MaxRune}
	default:
		return nil
	}
}

func nullable(re *syntax.Regexp) bool {
	switch re.Op {
	case syntax.OpLiteral, syntax.OpCharClass, syntax.OpAnyChar, syntax.OpAnyCharNotNL, syntax.OpNoMatch:
		return false
	case syntax.OpCapture, syntax.OpPlus:
		return nullable(re.Sub[0])
	case syntax.OpRepeat:
		return re.Min == 0 || nullable(re.Sub[0])
	case syntax.OpConcat:
		return !slices.ContainsFunc(re.Sub, func(sub *syntax.Regexp) bool { return !nullable(sub) })
	case syntax.OpAlternate:
		return slices.ContainsFunc(re.Sub, nullable)
	default:
		return true
	}
}
