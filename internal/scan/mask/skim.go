package mask

import (
	"encoding/binary"
	"math/bits"
)

// notInLiteral ends a JSON number, true, false or null.
var notInLiteral = func() *stops {
	s := stopsOf("0123456789+-.Eaeflnrstu")
	for b := range s {
		s[b] = !s[b]
	}
	return s
}()

// skimJSON is the fast path for JSON with nothing to hide. It reads whole tokens
// inside brackets, leaves the lexer as its usual steps would, and stops at
// anything unusual. It reports whether it read anything.
func (e *Editor) skimJSON(text []byte) bool {
	complete, mayBeKey, mustBeKey := e.complete, e.mayBeKey, e.mustBeKey
	needsKeys := e.needsKeys()
	pos := 0
tokens:
	for pos < len(text) {
		switch b := text[pos]; {
		case b == '"' && !complete:
			end := closingQuote(text, pos+1)
			if end < 0 {
				break tokens
			}
			pos, complete = end, true
		case b == ':' && complete && mayBeKey:
			complete, mayBeKey, mustBeKey = false, false, false
		case b == ',' && complete && !mustBeKey:
			complete, mayBeKey, mustBeKey = false, true, needsKeys
		case b == ' ':
		case b == '\n' && !e.unsure:
			e.lineStart = e.lexed + int64(pos) + 1
		case !complete && !mustBeKey && !notInLiteral[b] && b != '-':
			end := pos + notInLiteral.run(text[pos:])
			if end == len(text) || text[end] != ',' && text[end] != '}' && text[end] != ']' {
				break tokens
			}
			pos, complete = end-1, true
		default:
			break tokens
		}
		pos++
	}
	if pos == 0 {
		return false
	}
	e.complete, e.mayBeKey, e.mustBeKey = complete, mayBeKey, mustBeKey
	e.scalar = scalar{}
	e.advance(pos)
	return true
}

// closingQuote returns where the string that goes on at pos ends. It returns -1
// if an escape, a line end or the last few bytes of the text come first.
func closingQuote(text []byte, pos int) int {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	for ; pos+8 <= len(text); pos += 8 {
		eight := binary.LittleEndian.Uint64(text[pos:])
		quote, slash, line := eight^('"'*ones), eight^('\\'*ones), eight^('\n'*ones)
		// The lowest bit that is set marks the first byte that is zero in one of the three.
		if zero := ((quote-ones)&^quote | (slash-ones)&^slash | (line-ones)&^line) & highs; zero != 0 {
			if pos += bits.TrailingZeros64(zero) / 8; text[pos] == '"' {
				return pos
			}
			break
		}
	}
	return -1
}
