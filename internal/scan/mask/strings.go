package mask

import "strings"

// This file reads scalars: unquoted, in double quotes and in single quotes.

// maxKey is the longest key that YAML allows on one line with its value.
const maxKey = 1024

// stops is a set of bytes at which a run of content ends.
type stops [256]bool

func stopsOf(list string) *stops {
	var s stops
	for i := range len(list) {
		s[list[i]] = true
	}
	return &s
}

// run returns how many bytes at the start of text are not in the set.
func (s *stops) run(text []byte) int {
	for i, b := range text {
		if s[b] {
			return i
		}
	}
	return len(text)
}

const (
	// controls are in no document. The last starts a colour code.
	controls = "\x00\a\b\x1b"
	// notInFirstKey is what code and log lines have before their first colon, and documents do not.
	notInFirstKey = `"'=(;,[{`
)

var (
	spaces        = stopsOf(" \t\r\n")
	blockStops    = stopsOf(":#\n" + controls)
	flowStops     = stopsOf(":#\n,[]{}" + controls)
	firstKeyStops = stopsOf(":#\n \t\r" + controls + notInFirstKey)
	doubleStops   = stopsOf("\"\\\n")
	singleStops   = stopsOf("'\n")
)

func (e *Editor) beginUnquoted(b byte) bool {
	held := e.inBrackets()
	if held && !e.Whole && e.current == nil {
		bar, known := e.atProgressBar()
		if !known {
			return false
		}
		held = !bar
	}
	e.mode = inUnquoted
	e.beginScalar(unquoted)
	e.scalar.held = held
	if len(e.levels) == 0 {
		// "date of birth" is a key. A time stamp and some words are a log line.
		e.blanksLeft = 2
		if e.current == nil && b-'0' < 10 {
			e.blanksLeft = 0
		}
		e.require(e.nested)
	}
	if e.current != nil {
		e.content(1)
	}
	return true
}

// atProgressBar reports whether what follows a "[" is a bar, which must show as it grows.
func (e *Editor) atProgressBar() (yes, known bool) {
	for _, start := range []string{"=", "--", "...", "\xe2"} { // Block characters open with 0xE2.
		if yes, known = e.startsWith(start); yes || !known {
			return yes, known
		}
	}
	return false, true
}

func (e *Editor) unquoted(text []byte) bool {
	stop, firstKey := blockStops, len(e.levels) == 0
	if e.inBrackets() {
		stop = flowStops
	} else if firstKey && e.current == nil {
		stop = firstKeyStops
	}
	switch b := text[0]; {
	case isBlank(b):
		if firstKey && e.current == nil {
			// A live line that opens with a marker does not wait to see whether it is a key of several words.
			e.require(e.blanksLeft > 0 && (e.Whole || !e.scalar.quoting))
			e.blanksLeft--
		}
		e.skip(1)
	case !stop[b]:
		e.words(text, stop)
	case b == '\n':
		e.endUnquotedLine()
	case b == ':':
		alone, known := e.spaceAt(1)
		if !known {
			return false
		}
		if alone {
			e.endUnquoted()
			break
		}
		if e.current == nil {
			e.blanksLeft = 0 // as in "INFO:root:some words"
		}
		e.content(1)
	case b == '#' && !isSpace(e.previous):
		e.content(1)
	case b == '#' || e.inBrackets():
		e.endUnquoted()
		e.require(strings.IndexByte(controls, b) < 0)
	default:
		e.mode = off
	}
	e.require(!e.mustBeKey || e.scalar.end-e.scalar.start <= maxKey)
	return true
}

// words reads content up to a stop. Hidden blanks are read on their own, since
// they must stay if the scalar ends there.
func (e *Editor) words(text []byte, stop *stops) {
	if e.current != nil {
		n := 0
		for n < len(text) && !stop[text[n]] && !isBlank(text[n]) {
			n++
		}
		e.content(n)
		return
	}
	n := stop.run(text)
	for isBlank(text[n-1]) {
		n--
	}
	e.content(n)
}

func (e *Editor) endUnquoted() {
	e.mode, e.complete = betweenScalars, true
	e.scalar.held = false
}

func (e *Editor) endUnquotedLine() {
	if e.inBrackets() {
		e.scalar.held = e.scalar.held && e.Whole
	} else {
		e.mode, e.mayBeKey = afterUnquotedLine, false
		e.require(!e.mustBeKey)
		if !e.Whole && e.current == nil {
			e.closeQuote()
		}
	}
	e.skip(1)
	e.lineEnded()
}

func (e *Editor) afterUnquotedLine(text []byte) {
	switch b := text[0]; {
	case b == ' ':
		e.skip(leadingSpaces(text))
	case b == '\n':
		e.endUnquotedLine()
	case isBlank(b):
		e.require(b != '\t' || e.indented())
		e.skip(1)
	case b != '#' && e.indented():
		e.mode = inUnquoted
		if e.scalar.closed {
			// Nothing may follow the closing quote, so the rest stays readable as a comment.
			e.doubt(e.lexed)
			e.edit(e.lexed, e.lexed, "# ")
			e.scalar.marked = false
		}
	default:
		e.endUnquoted()
		e.endBlockLine()
	}
}

func (e *Editor) doubleQuoted(text []byte) bool {
	switch text[0] {
	case '"':
		e.endQuoted()
	case '\n':
		e.quotedLineEnd()
	case '\\':
		return e.backslash()
	default:
		e.content(doubleStops.run(text))
	}
	return true
}

func (e *Editor) backslash() bool {
	ahead := e.ahead()
	if len(ahead) < 2 {
		return false
	}
	n := 2
	switch ahead[1] {
	case 'x':
		n += 2
	case 'u':
		n += 4
	case 'U':
		n += 8
	default:
		e.require(strings.IndexByte("\"\\/0abefnrtvNLP_ \t\r\n", ahead[1]) >= 0)
	}
	for _, b := range ahead[2:min(n, len(ahead))] {
		e.require(b-'0' < 10 || b|0x20-'a' < 6)
	}
	if len(ahead) < n {
		return false
	}
	e.escaped(n)
	return true
}

func (e *Editor) singleQuoted(text []byte) bool {
	switch text[0] {
	case '\'':
		doubled, known := e.startsWith("''")
		switch {
		case !known:
			return false
		case !doubled:
			e.endQuoted()
		case e.current == nil && e.hiddenIn(2) != nil:
			e.mode = off // The first of the two may have been written.
		default:
			e.escaped(2)
		}
	case '\n':
		e.quotedLineEnd()
	default:
		e.content(singleStops.run(text))
	}
	return true
}

func (e *Editor) quotedLineEnd() {
	e.mayBeKey = false
	e.content(1)
	e.lineEnded()
}

func (e *Editor) endQuoted() {
	e.mode, e.complete = betweenScalars, true
	e.skip(1)
}
