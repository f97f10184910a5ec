package mask

// This file follows the part of YAML's structure that is given by indentation.

const byteOrderMark = "\xef\xbb\xbf"

// place reads the first token of a line, or the first after "- ".
func (e *Editor) place(b byte) bool {
	column := e.lexed - e.lineStart
	if column == 0 && e.current == nil {
		if read, known := e.documentMark(b); read || !known {
			return known
		}
	}
	entry := false
	if (b == '-' || b == '?' || b == ':') && !e.atSpanStart() {
		var known bool
		if entry, known = e.spaceAt(1); !known {
			return false
		}
	}
	e.locate(column)
	atRoot := len(e.levels) == 0
	e.mayBeKey, e.mustBeKey = true, atRoot || !e.nested
	switch {
	case entry:
		e.endScalar()
		if b == '-' {
			e.enter(blockSequence)
		} else {
			e.enter(blockMapping)
		}
		e.skip(1)
	case b == '<' && atRoot && !e.filled && e.current == nil:
		e.mode, e.mayBeKey = inMarkup, false
		e.beginScalar(delimited)
	default:
		e.placed = true
	}
	return true
}

// locate closes the collections that are indented further than a node at column.
func (e *Editor) locate(column int64) {
	for len(e.levels) > 0 && e.top().column > column {
		e.levels, e.filled = e.levels[:len(e.levels)-1], true
	}
	e.column = column
	e.nested = !e.filled && (len(e.levels) == 0 || column > e.top().column)
}

// documentMark reads what can stand only at the start of a line: "---", "...",
// a directive or a byte order mark.
func (e *Editor) documentMark(b byte) (read, known bool) {
	var mark string
	switch {
	case b == '-':
		mark = "---"
	case b == '.':
		mark = "..."
	case b == byteOrderMark[0] && e.previous == 0:
		mark = byteOrderMark
	case b == '%' && len(e.levels) == 0:
		e.beginComment()
		return true, true
	default:
		return false, true
	}
	if read, known = e.startsWith(mark); read && mark != byteOrderMark {
		read, known = e.spaceAt(len(mark))
	}
	if !read || e.hiddenIn(len(mark)) != nil {
		return false, known
	}
	e.endScalar()
	e.levels, e.filled = e.levels[:0], false
	e.skip(len(mark))
	if mark == byteOrderMark {
		e.lineStart, e.previous = e.lexed, ' '
	}
	return true, true
}

// enter starts the next entry of a collection, which it opens if need be.
func (e *Editor) enter(k kind) {
	// A sequence may stand at the same column as the mapping that holds it.
	if n := len(e.levels); k == blockMapping && n > 1 && e.top().kind == blockSequence && e.levels[n-2].column == e.column {
		e.levels = e.levels[:n-1]
	}
	aligned := len(e.levels) > 0 && e.top().column == e.column
	if !aligned || e.top().kind != k {
		e.require(e.nested || aligned && k == blockSequence && !e.filled)
		e.push(k)
	}
	e.filled = false
}

// colon reads what follows a node on its line, which makes the node a key.
func (e *Editor) colon(b byte) bool {
	if b != ':' || !e.mayBeKey {
		e.mode = off
		return true
	}
	alone, known := e.spaceAt(1)
	if !known {
		return false
	}
	e.require(alone)
	e.enter(blockMapping)
	e.endKey()
	e.complete, e.mayBeKey, e.mustBeKey = false, false, false
	e.skip(1)
	return true
}

// endBlockLine is called at a line end that is in no scalar and no brackets.
func (e *Editor) endBlockLine() {
	if e.scalar.style != comment {
		e.endScalar()
	}
	if e.blockFollows {
		e.mode = inBlockIndent
		e.beginScalar(delimited)
	}
	if e.complete {
		e.require(!e.mustBeKey)
		e.filled = true
	}
	e.placed, e.complete, e.mayBeKey, e.blockFollows = false, false, false, false
}

// blockIndent reads the space before a line that may belong to a "|" or ">" scalar.
func (e *Editor) blockIndent(b byte) {
	switch {
	case b == '\n':
		e.skip(1)
		e.lineEnded()
	case isBlank(b):
		e.skip(1)
	case e.indented():
		e.mode = inBlockLine
	default:
		e.mode = betweenScalars
		e.endScalar()
	}
}
