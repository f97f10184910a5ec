package mask

import (
	"bytes"
	"encoding/binary"
	"math/bits"
)

// This file holds the fast paths, for text with nothing to hide. Each leaves the
// lexer as its usual steps would, and stops at anything unusual.

var (
	// notInLiteral ends a JSON number, true, false or null.
	notInLiteral = allBut("0123456789+-.Eaeflnrstu")
	notInName    = allBut("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_/.-")
)

func allBut(list string) *stops {
	s := stopsOf(list)
	for b := range s {
		s[b] = !s[b]
	}
	return s
}

// skim reports whether a fast path read some of text.
func (e *Editor) skim(text []byte) bool {
	switch {
	case e.mode != betweenScalars && e.mode != afterUnquotedLine || len(e.levels) == 0:
		return false
	case e.inBrackets():
		return e.skimJSON(text)
	case e.lexed != e.lineStart || e.unsure:
		return false
	}
	start := e.lexed
	for more := true; more && e.mode != off; {
		more = e.skimYAMLLine(text[e.lexed-start:])
	}
	return e.lexed > start
}

// skimYAMLLine reads a whole line of the form "name:" or "name: value", with or without "- " before it.
func (e *Editor) skimYAMLLine(text []byte) bool {
	indent := leadingSpaces(text)
	continues := e.mode == afterUnquotedLine && int64(indent) > e.top().column
	if continues || int64(indent) < e.levels[0].column {
		return false
	}
	key := indent
	if bytes.HasPrefix(text[key:], []byte("- ")) {
		key += 2
	}
	colon := key + notInName.run(text[key:])
	if colon+2 >= len(text) || !opensWord(text[key]) || text[colon] != ':' || colon-key > maxKey {
		return false
	}
	end := colon + 1
	if text[end] == ' ' && opensWord(text[end+1]) {
		end += blockStops.run(text[end:])
		for end+1 < len(text) && text[end] == ':' && !isSpace(text[end+1]) {
			end += 1 + blockStops.run(text[end+1:])
		}
	}
	if end == len(text) || text[end] != '\n' {
		return false
	}

	e.filled = e.filled || e.mode == afterUnquotedLine
	e.mode, e.scalar = betweenScalars, scalar{}
	e.locate(int64(indent))
	if key > indent {
		e.enter(blockSequence)
		e.locate(int64(key))
	}
	e.enter(blockMapping)
	e.placed, e.mayBeKey, e.mustBeKey = false, false, false
	if end > colon+1 && e.mode != off {
		e.mode = afterUnquotedLine
		e.scalar = scalar{style: unquoted, start: e.lexed + int64(colon) + 2, end: e.lexed + int64(end)}
	}
	e.advance(end + 1)
	e.lineStart = e.lexed
	return true
}

func opensWord(b byte) bool { return !notInName[b] && b != '-' && b != '.' }

// skimJSON reads whole tokens inside brackets, and reports whether there were any.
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
