package mask

import (
	"bytes"
	"strings"
)

// maxDepth is the deepest nesting that is followed.
const maxDepth = 1000

// lexer is the position in the syntax of YAML, of which JSON is the part in
// brackets. It is strict enough to tell a document from a log or source code,
// and does not validate one.
type lexer struct {
	mode mode
	// levels holds the open collections, the innermost last.
	levels    []level
	lineStart int64
	previous  byte
	// pastFirstLine says that a line has ended since the start of the text.
	pastFirstLine bool

	// placed says that the current node's place among the levels is known. It is
	// false at the start of a line, and after "- ".
	placed bool
	// column is where the current node starts.
	column int64
	// nested says that the current node is indented under a key or "-" that has no value yet.
	nested bool
	// filled says that the last key or "-", or else the document, has its value.
	filled bool
	// complete says that a node has just ended.
	complete bool
	// mayBeKey and mustBeKey say whether a colon may and must follow the current node.
	mayBeKey, mustBeKey bool
	// blockFollows says that the lines after this one are a "|" or ">" scalar.
	blockFollows bool
	// blanksLeft is how many more blanks the first key of a document may hold.
	blanksLeft   int64
	anyMaskedKey bool

	// inTag says that markup is between "<" and ">", and quote opened the attribute that it is in.
	inTag bool
	quote byte
}

type mode uint8

const (
	betweenScalars mode = iota
	inUnquoted
	afterUnquotedLine // where the next line may continue the scalar
	inDoubleQuotes
	inSingleQuotes
	inComment
	inProperty // an anchor, an alias or a tag
	inBlockIndent
	inBlockLine
	inMarkup
	off
)

type level struct {
	kind       kind
	column     int64
	maskedKeys int64
}

type kind uint8

const (
	blockMapping kind = iota
	blockSequence
	flowMapping
	flowSequence
)

// token reads one token from the start of text, whose bytes are all hidden or
// all kept. It returns false if it cannot tell without more input.
func (e *Editor) token(text []byte) bool {
	if e.current == nil && !e.scalar.masked && e.skim(text) {
		return true
	}
	switch e.mode {
	case betweenScalars:
		return e.between(text)
	case inUnquoted:
		return e.unquoted(text)
	case afterUnquotedLine:
		e.afterUnquotedLine(text)
	case inDoubleQuotes:
		return e.doubleQuoted(text)
	case inSingleQuotes:
		return e.singleQuoted(text)
	case inComment, inBlockLine:
		e.restOfLine(text)
	case inProperty:
		e.property(text[0])
	case inBlockIndent:
		e.blockIndent(text[0])
	case inMarkup:
		return e.markup(text)
	}
	return true
}

func (e *Editor) advance(n int) {
	e.lexed += int64(n)
	e.previous = e.buf[e.lexed-e.base-1]
}

// ahead returns all the input that has not been lexed.
func (e *Editor) ahead() []byte { return e.buf[e.lexed-e.base:] }

// startsWith reports whether the input goes on with prefix, and whether that is known yet.
func (e *Editor) startsWith(prefix string) (yes, known bool) {
	ahead := e.ahead()
	n := min(len(ahead), len(prefix))
	if string(ahead[:n]) != prefix[:n] {
		return false, true
	}
	return n == len(prefix), n == len(prefix)
}

// spaceAt reports whether the byte n places ahead is white space, and whether that is known yet.
func (e *Editor) spaceAt(n int) (yes, known bool) {
	ahead := e.ahead()
	return n < len(ahead) && isSpace(ahead[n]), n < len(ahead)
}

func isBlank(b byte) bool { return b == ' ' || b == '\t' || b == '\r' }
func isSpace(b byte) bool { return isBlank(b) || b == '\n' }

func leadingSpaces(text []byte) (n int) {
	for n < len(text) && text[n] == ' ' {
		n++
	}
	return n
}

func (e *Editor) top() *level { return &e.levels[len(e.levels)-1] }

func (e *Editor) inBrackets() bool { return len(e.levels) > 0 && e.top().kind >= flowMapping }

// indented reports whether the next byte stands to the right of the innermost collection.
func (e *Editor) indented() bool { return len(e.levels) > 0 && e.lexed-e.lineStart > e.top().column }

func (e *Editor) unfinished() bool {
	return e.inBrackets() || e.mode == inDoubleQuotes || e.mode == inSingleQuotes
}

// unreadIsFinal reports whether the few bytes at which the lexer waits will be written as they are.
func (e *Editor) unreadIsFinal() bool {
	return e.mode == inSingleQuotes || !e.inBrackets() && e.mode != inDoubleQuotes && e.mode != inMarkup
}

func (e *Editor) require(ok bool) {
	if !ok {
		e.mode = off
	}
}

func (e *Editor) push(k kind) {
	e.levels = append(e.levels, level{kind: k, column: e.column})
	e.require(len(e.levels) <= maxDepth)
}

// lineEnded is called after a line end has been read. A live line is never held
// back for the sake of the next.
func (e *Editor) lineEnded() {
	e.lineStart, e.pastFirstLine = e.lexed, true
	if e.unsure && !e.Whole && e.current == nil && e.mode != off && e.lexed <= e.end {
		e.commit()
	}
}

// between reads blank space and punctuation, and starts scalars.
func (e *Editor) between(text []byte) bool {
	switch b := text[0]; {
	case b == ' ':
		e.skip(leadingSpaces(text))
	case isBlank(b):
		e.require(b != '\t' || e.placed || len(e.levels) == 0)
		e.skip(1)
	case b == '\n':
		if !e.inBrackets() {
			e.endBlockLine()
		}
		e.skip(1)
		e.lineEnded()
	case b == '#' && (e.previous == 0 || isSpace(e.previous)) && !e.atSpanStart():
		e.beginComment()
	case e.inBrackets():
		return e.inFlow(b)
	case e.complete:
		return e.colon(b)
	case !e.placed:
		return e.place(b)
	default:
		return e.node(b)
	}
	return true
}

func (e *Editor) beginComment() {
	e.mode = inComment
	// One marker serves for a span over several lines of comment.
	if e.scalar.style != comment {
		e.endScalar()
		e.beginScalar(comment)
	}
	e.skip(1)
}

// restOfLine reads a comment, or a line of a block scalar.
func (e *Editor) restOfLine(text []byte) {
	n := bytes.IndexByte(text, '\n')
	switch {
	case n == 0 && e.mode == inComment:
		e.mode = betweenScalars
	case n == 0:
		e.mode = inBlockIndent
	case e.current != nil && isBlank(text[0]):
		e.skip(1)
	case e.current != nil:
		e.content(spaces.run(text))
	case n < 0:
		e.content(len(text))
	default:
		e.content(n)
	}
}

// inFlow reads what is not blank between scalars in brackets.
func (e *Editor) inFlow(b byte) bool {
	switch {
	case b == ':' && e.complete:
		e.require(e.mayBeKey)
		e.endKey()
		e.complete, e.mayBeKey, e.mustBeKey = false, false, false
	case e.atSpanStart() && !e.complete:
		return e.node(b)
	case b == ',':
		e.endItem()
		e.expectItem()
	case b == '}' || b == ']':
		e.endItem()
		e.require(b == '}' == (e.top().kind == flowMapping))
		e.levels = e.levels[:len(e.levels)-1]
		e.complete, e.mayBeKey, e.mustBeKey = true, false, false
	case e.complete:
		e.mode = off
	default:
		return e.node(b)
	}
	e.skip(1)
	return true
}

func (e *Editor) expectItem() {
	e.complete, e.mayBeKey = false, true
	e.mustBeKey = e.needsKeys()
}

// needsKeys reports whether each item in the innermost brackets must have a key.
// YAML allows "{a b}", but a text that opens so is a printed struct or set.
func (e *Editor) needsKeys() bool {
	return e.top().kind == flowMapping && e.levels[0].kind >= flowMapping
}

func (e *Editor) endItem() {
	e.require(!e.complete || !e.mustBeKey)
	e.endScalar()
}

// node starts a scalar or a collection in brackets.
func (e *Editor) node(b byte) bool {
	atRoot := len(e.levels) == 0
	switch {
	case e.atSpanStart() || e.current != nil && strings.IndexByte("&*!", b) >= 0:
		// A secret may open with any character, and no part of it may stay as a tag or an anchor.
		return e.beginUnquoted(b)
	case b == '"' || b == '\'':
		e.mustBeKey = e.mustBeKey && !atRoot // A string alone is JSON.
		e.mode = inDoubleQuotes
		if b == '\'' {
			e.mode = inSingleQuotes
		}
		e.skip(1)
		e.beginScalar(delimited)
	case b == '{' || b == '[':
		e.require(atRoot || !e.mustBeKey)
		e.endScalar()
		e.push(flowMapping)
		if b == '[' {
			e.top().kind = flowSequence
		}
		e.expectItem()
		e.skip(1)
	case b == '&' || b == '*' || b == '!':
		e.mode, e.complete = inProperty, b == '*'
		e.endScalar()
		e.skip(1)
	case b == '|' || b == '>':
		e.mode, e.complete, e.blockFollows = inProperty, true, true
		e.require(!e.inBrackets())
		e.endScalar()
		e.skip(1)
	case b == '-' || b == '?' || b == ':':
		alone, known := e.spaceAt(1)
		if !known {
			return false
		}
		if !alone {
			return e.beginUnquoted(b)
		}
		e.require(b == '?' && e.inBrackets())
		e.skip(1)
	case strings.IndexByte(",]}#%@`", b) >= 0:
		e.mode = off
	default:
		return e.beginUnquoted(b)
	}
	return true
}

// property reads the rest of an anchor, an alias, a tag or the header of a block scalar.
func (e *Editor) property(b byte) {
	if isSpace(b) || e.inBrackets() && (b == ',' || b == ']' || b == '}') {
		e.require(e.previous != '*' && e.previous != '&')
		if e.mode != off {
			e.mode = betweenScalars
		}
		return
	}
	e.require(e.current == nil && (!e.blockFollows || strings.IndexByte("+-123456789", b) >= 0))
	e.skip(1)
}
