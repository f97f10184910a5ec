package mask

import "fmt"

// maxUnquoted is how much of an unquoted scalar in brackets is held back, in
// case a span in it calls for a quote at its start.
const maxUnquoted = 1024

// A scalar is the value, key or comment that the lexer is in, or has just left.
// A marker replaces only the content of scalars. What stands between them stays,
// so a span that crosses several gets a marker in each.
type scalar struct {
	style style
	// start and end bound the content so far, without quotes and trailing blanks.
	start, end int64
	// held says that an unquoted scalar in brackets has been held back from its start.
	held bool
	// masked says that some of it is hidden.
	masked bool
	// marked says that its last content was hidden, and no byte has been kept since.
	marked bool
	// quoting says that an opening quote was added, and the closing one is due.
	quoting bool
	// closed says that the added quotes were closed at the end of a live line.
	closed bool
}

type style uint8

const (
	_ style = iota // between scalars
	// unquoted is a YAML plain scalar, or a JSON number or literal.
	unquoted
	// delimited is any scalar that can hold a marker as it is.
	delimited
	comment
)

func (e *Editor) beginScalar(s style) {
	e.scalar = scalar{style: s, start: e.lexed, end: e.lexed}
}

// skip reads n bytes that are not the content of a scalar.
func (e *Editor) skip(n int) {
	switch {
	case e.current == nil:
		e.scalar.marked = false
	case e.atSpanStart():
		e.mode = off // There is no place for the marker.
	default:
		e.doubt(e.lexed)
	}
	e.advance(n)
}

func (e *Editor) atSpanStart() bool { return e.current != nil && e.current.from == e.lexed }

// content reads n bytes of a scalar, which are all hidden or all kept.
func (e *Editor) content(n int) {
	if e.current != nil {
		e.hide(n, e.current)
	} else {
		e.scalar.marked = false
		if e.scalar.quoting {
			e.escape(e.lexed, e.lexed+int64(n))
		}
	}
	e.advance(n)
	e.scalar.end = e.lexed
}

// escaped reads an escape of n bytes. A span that touches it hides all of it.
func (e *Editor) escaped(n int) {
	s := e.hiddenIn(n)
	if s != nil && (s.from > e.lexed || s.to < e.lexed+int64(n)) {
		e.doubt(e.lexed)
	}
	outer := e.current
	e.current = s
	e.content(n)
	e.current = outer
}

func (e *Editor) hide(n int, by *span) {
	s, to := &e.scalar, e.lexed+int64(n)
	if s.marked && by.from < e.lexed {
		// The marker also covers the blanks since the last content, so they are in doubt no more.
		if e.unsure && e.since == s.end && s.end < e.lexed && !s.quoting && !e.mayNumberKey() {
			e.unsure = false
		}
		e.edit(s.end, to, "")
		return
	}
	// YAML reads a leading "[" as a sequence, and allows no bracket in an unquoted scalar inside brackets.
	if s.style == unquoted && !s.quoting && !s.closed && (e.lexed == s.start || e.inBrackets()) {
		switch {
		case e.inBrackets():
			e.openQuote()
		case e.YAML == NoYAML:
		case e.YAML == YAMLAfterFirstLine && !e.pastFirstLine:
			e.mode = off
		default:
			e.openQuote()
		}
	}
	s.masked, s.marked = true, true
	if e.mayNumberKey() {
		e.doubt(e.lexed)
	}
	e.edit(e.lexed, to, by.marker)
}

func (e *Editor) openQuote() {
	s := &e.scalar
	if e.lexed > s.start && !e.mayQuoteLater() {
		e.mode = off // Its start has been written.
		return
	}
	s.quoting = true
	e.doubt(s.start)
	e.edit(s.start, s.start, `"`)
	e.escape(s.start, e.lexed)
}

// escape makes a range of an unquoted scalar fit to stand in double quotes.
func (e *Editor) escape(from, to int64) {
	for i, b := range e.buf[from-e.base : to-e.base] {
		if b == '"' || b == '\\' {
			e.edit(from+int64(i), from+int64(i), `\`)
		}
	}
}

func (e *Editor) closeQuote() {
	if s := &e.scalar; s.quoting {
		s.quoting, s.closed = false, true
		e.edit(s.end, s.end, `"`)
	}
}

func (e *Editor) endScalar() {
	e.closeQuote()
	e.scalar = scalar{}
}

// endKey ends a scalar that is a key of the innermost mapping. Keys that differ
// only in what is hidden would now be equal, so masked keys are numbered.
func (e *Editor) endKey() {
	if mapping := e.top(); e.scalar.masked && e.scalar.style != comment && mapping.kind != flowSequence {
		if mapping.maskedKeys++; mapping.maskedKeys > 1 {
			e.edit(e.scalar.end, e.scalar.end, fmt.Sprintf(" (%d)", mapping.maskedKeys))
		}
		e.anyMaskedKey = true
	}
	e.endScalar()
}

func (e *Editor) mayNumberKey() bool {
	return e.anyMaskedKey && e.mayBeKey && e.scalar.masked && e.scalar.style != comment
}

// mayEditAtEnd reports whether an edit may yet start where the scalar's content ends.
func (e *Editor) mayEditAtEnd() bool { return e.scalar.quoting || e.scalar.marked || e.mayNumberKey() }

// mayQuoteLater reports whether a span that is still to come could put a quote at the scalar's start.
func (e *Editor) mayQuoteLater() bool {
	s := &e.scalar
	return s.held && !s.quoting && e.lexed-s.start <= maxUnquoted
}
