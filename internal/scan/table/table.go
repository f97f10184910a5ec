// Package table finds the values that a column's name marks as secret or personal, in a
// stream that may hold tables anywhere. What it finds does not depend on how the stream is
// cut, and its state is small enough to pass from one process to another.
//
// Three readers go over the same text, each at its own pace:
//
//   - lineReader reads tables that have a row on each line,
//   - stringReader reads such tables inside a quoted string,
//   - documentReader reads JSON, Python literals, SQL and HTML.
//
// Nothing is validated. A reader takes what it can use, and drops a table that stops making sense.
package table

import "bytes"

const (
	// maxLine is the longest header, and the most of a row that is read at once.
	maxLine = 16 << 10
	// maxValue is the longest value in a document, and the longest token that is read at once.
	maxValue = 4 << 10
	// maxColumns is how many columns of a document are told apart.
	maxColumns = 4096
	// lookback is how much text before its position a reader may use.
	lookback = 1 << 10
)

// Cell is the place of a value in the stream.
type Cell struct {
	From, To int64
	Kind     Kind
}

// Reader follows one stream. The zero value is at its start.
type Reader struct {
	input
	lines     lineReader
	strings   stringReader
	documents documentReader
}

// input is the text at hand, and what the readers make of it. Their positions are indexes of text.
type input struct {
	text  []byte
	base  int64 // where text starts in the stream
	final bool

	found, open []Cell
	// stems holds the places of the cues that make a line worth reading, and starts of those that could start a document.
	stems, starts []int
}

func (in *input) add(from, to int, kind Kind) {
	in.found = append(in.found, Cell{in.base + int64(from), in.base + int64(to), kind &^ vague})
}

// wait notes that a value of this kind may yet be found, from pos on.
func (in *input) wait(pos int, kind Kind) {
	in.open = append(in.open, Cell{in.base + int64(pos), in.base + int64(len(in.text)), kind &^ vague})
}

// Offset returns how much of the stream has been read.
func (r *Reader) Offset() int64 { return r.base + int64(len(r.text)) }

// StartAt makes a reader that has read nothing start at an offset.
func (r *Reader) StartAt(offset int64) { r.base = offset }

// Break says that what comes next may be another program's output, and so may be a header though no line has ended.
func (r *Reader) Break() { r.lines.earlier = len(r.text) - r.lines.pos }

// Read takes the next part of the stream, and returns the values that it completes, in no order.
// Places holds, in order, at least every index of more at which one of the [Cues] starts or is cut short.
//
// A later call finds no value of a kind that starts before the open cells of that kind, or, if
// there is none, before Offset. An open cell is less than 32 KiB long. Both lists hold until the next call.
func (r *Reader) Read(more []byte, places []int, final bool) (found, open []Cell) {
	in := &r.input
	kept := len(in.text)
	in.text, in.final = append(in.text, more...), final
	in.found, in.open = in.found[:0], in.open[:0]
	// What came before this line matters only if the line is too long to be kept whole.
	from := min(r.lines.pos, r.documents.pos)
	if r.lines.inside {
		from = 0
	}
	in.setCues(from, kept, places)
	r.lines.read(in)
	r.strings.read(in)
	r.documents.read(in)

	if done := min(r.lines.pos, r.strings.pos, r.documents.pos) - lookback; done > 0 {
		in.text = in.text[:copy(in.text, in.text[done:])]
		in.base += int64(done)
		r.lines.pos -= done
		r.strings.pos -= done
		r.documents.pos -= done
	}
	return in.found, in.open
}

// A seeker finds one byte again and again, and never reads a part of the text twice.
type seeker struct {
	next  int
	known bool
}

// find returns the first position of b from pos on, or the length of the text.
func (s *seeker) find(text []byte, pos int, b byte) int {
	if !s.known || s.next < pos {
		s.seek(text, pos, b)
	}
	return s.next
}

func (s *seeker) seek(text []byte, pos int, b byte) {
	s.next, s.known = len(text), true
	if i := bytes.IndexByte(text[pos:], b); i >= 0 {
		s.next = pos + i
	}
}

// A span is a part of a line.
type span struct{ from, to int }

func (s span) of(text []byte) []byte { return text[s.from:s.to] }
func (s span) empty() bool           { return s.from >= s.to }

// trim takes the spaces and tabs off both ends.
func (s span) trim(text []byte) span {
	for s.from < s.to && isBlank(text[s.from]) {
		s.from++
	}
	for s.from < s.to && isBlank(text[s.to-1]) {
		s.to--
	}
	return s
}

// at returns text[i], or 0 if there is none.
func at(text []byte, i int) byte {
	if i < 0 || i >= len(text) {
		return 0
	}
	return text[i]
}

func hasPrefixFold(text []byte, prefix string) bool {
	return len(text) >= len(prefix) && bytes.EqualFold(text[:len(prefix)], []byte(prefix))
}

func isBlank(b byte) bool  { return b == ' ' || b == '\t' }
func isSpace(b byte) bool  { return isBlank(b) || b == '\n' || b == '\r' }
func isQuote(b byte) bool  { return b == '"' || b == '\'' }
func isDigit(b byte) bool  { return b-'0' < 10 }
func isLower(b byte) bool  { return b-'a' < 26 }
func isUpper(b byte) bool  { return b-'A' < 26 }
func isLetter(b byte) bool { return isLower(b|0x20) || b >= 0x80 }
func isWord(b byte) bool   { return isLetter(b) || isDigit(b) || b == '_' }
