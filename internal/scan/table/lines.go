package table

import (
	"bytes"
	"slices"

	"github.com/sluice-run/sluice/internal/scan/rules"
)

const (
	// maxTables is how many tables are followed at once. A row can look like a header, and must not end its table.
	maxTables = 4
	// maxMisses allows four lines of other output to interrupt a table.
	maxMisses = 5
)

// lineReader cuts the stream into lines.
type lineReader struct {
	pos int // where the line that has not been read starts
	// inside says that pos is inside a line that is too long to be read at once.
	inside bool
	// earlier is how much of the line came before a break.
	earlier int
	line    line // the one that is being read
	rows    rows
	series  series
}

func (r *lineReader) read(in *input) {
	text, stems := in.text, in.stems
	var newline, carriage seeker
	for r.pos < len(text) {
		cue := in.nextOf(&stems, r.pos)
		if len(r.rows.tables) == 0 && len(r.series.values) == 0 && r.earlier == 0 {
			if start := lineStart(text, r.pos, cue); start > r.pos {
				r.pos, r.inside = start, false
			}
			if r.pos == len(text) {
				break
			}
		}
		// On Windows, Python's csv module can end a line with two carriage returns.
		if b := text[r.pos]; (b == '\n' || b == '\r') && at(text, r.pos-1) == '\r' {
			r.pos++
			continue
		}
		end := min(newline.find(text, r.pos, '\n'), carriage.find(text, r.pos, '\r'))
		r.line = line{in: in, start: r.pos, inside: r.inside}
		l, next := &r.line, end+1
		switch {
		case end-r.pos > maxLine:
			end = r.pos + pieceLength(text[r.pos:r.pos+maxLine])
			next, l.cut = end, true
		case end == len(text):
			next, l.open = end, !in.final
		}
		if l.text = text[r.pos:end]; bytes.IndexByte(l.text, 0x1B) >= 0 {
			l.clean(false)
		}
		r.take(l, cue-r.pos, cue < end)
		if l.open {
			break
		}
		if 0 < r.earlier && r.earlier < end-r.pos && !l.cut && cue < end {
			r.rows.headerOf(text[r.pos+r.earlier : end])
		}
		r.pos, r.inside, r.earlier = next, l.cut, 0
	}
	r.series.wait(in)
}

// take reads a line. If it has a cue, that is the place of the first.
func (r *lineReader) take(l *line, cue int, cued bool) {
	if len(r.rows.tables) > 0 {
		r.rows.row(l)
	}
	// Until a line ends, a cue may yet come.
	cued = (cued || l.open) && !l.inside && !l.cut
	if cued && isDigit(at(l.text, 0)) || len(r.series.values) > 0 {
		r.series.take(l)
	}
	if !cued {
		return
	}
	indent := span{0, len(l.text)}.trim(l.text).from
	// Source code is indented with tabs. A table has one only for an index with no name.
	if indent == len(l.text) || l.text[0] == '\t' && (indent > 1 || bytes.IndexByte(l.text[1:], '\t') < 0) {
		return
	}
	if l.open || cue-indent < maxLabel/2 {
		readField(l, indent)
	}
	if !l.open {
		r.rows.header(l.text, indent, l.in.text[max(0, l.start-lookback):l.start])
	}
}

// pieceLength ends a piece of a long line between two cells, if it can.
func pieceLength(text []byte) int {
	const near = 512
	if i := bytes.LastIndexAny(text[len(text)-near:], ",;\t|"); i >= 0 {
		return len(text) - near + i + 1
	}
	return len(text)
}

// A line is a row, or a piece of a long one, without its colour codes and escapes.
type line struct {
	in    *input
	start int
	text  []byte
	// offsets holds the raw span of each byte of text, unless they are the same.
	offsets []span
	open    bool // more of it is to come, and then it will be read again
	cut     bool // the next piece goes on with it
	inside  bool // it goes on from the last piece
	// found counts the values that have been added.
	found int
}

// raw returns where a part of the line lies in the input.
func (l *line) raw(s span) span {
	switch {
	case l.offsets == nil:
	case s.empty():
		s.from = l.offsets[s.from].from
	default:
		s = span{l.offsets[s.from].from, l.offsets[s.to-1].to}
	}
	return span{l.start + s.from, l.start + s.to}
}

// add reports a part of the line if it is what its column promises, and whether it was.
func (l *line) add(s span, kind Kind, t trust) bool {
	if kind = kind.match(s.of(l.text), t); kind == none {
		return false
	}
	l.report(s, kind)
	return true
}

func (l *line) report(s span, kind Kind) {
	s = l.raw(s)
	l.in.add(s.from, s.to, kind)
	l.found++
}

// wait notes that values of these kinds may be found from pos on, when the line has ended.
func (l *line) wait(pos int, kinds ...Kind) {
	var noted uint32
	for _, kind := range kinds {
		if bit := uint32(1) << (kind &^ vague); kind.wanted() && noted&bit == 0 {
			noted |= bit
			l.in.wait(l.raw(span{pos, pos}).from, kind)
		}
	}
}

// clean drops colour codes and, in a string, undoes escapes. The last offset is where the text that is understood ends.
func (l *line) clean(escaped bool) {
	raw := l.text
	l.text, l.offsets = make([]byte, 0, len(raw)), make([]span, 0, len(raw)+1)
	i := 0
	for i < len(raw) {
		b, size := raw[i], 1
		switch {
		case b == 0x1B && (at(raw, i+1) == '[' || i+1 == len(raw)):
			size = len(raw[i:]) - len(bytes.TrimLeft(raw[min(i+2, len(raw)):], "0123456789;")) + 1
		case b == '\\' && escaped:
			b, size = unescape(at(raw, i+1))
		}
		if i+size > len(raw) {
			break
		}
		if size == 1 || b != 0x1B && b != '\r' {
			l.text, l.offsets = append(l.text, b), append(l.offsets, span{i, i + size})
		}
		i += size
	}
	l.offsets = append(l.offsets, span{i, i})
}

// unescape returns what a backslash and the next byte stand for, and how many of the two that takes.
func unescape(next byte) (b byte, size int) {
	switch next {
	case 't':
		return '\t', 2
	case 'r':
		return '\r', 2
	case '"', '\'', '\\', '/', 0:
		return next, 2
	default:
		return '\\', 1
	}
}

// afterPrompt returns where the values of a row can start. A prompt after a table must show at
// once, so the plain words before a sign such as ": " are none. More text never moves it back.
func afterPrompt(text []byte) int {
	start := 0
	for i, b := range text {
		plain := isLower(b) || b == ' ' && at(text, i-1) != ' ' || isUpper(b) && !isLower(at(text, i-1))
		switch {
		case b == ' ' && i > 0 && bytes.IndexByte([]byte(":?>$#]"), text[i-1]) >= 0:
			start = i + 1
		case plain:
		case b == '[' || b == '/' || b == 'N' || b == '>' && !isWord(at(text, i-1)):
		case bytes.IndexByte([]byte(":?>$#]"), b) < 0 || i+1 < len(text) && text[i+1] != ' ':
			return start
		}
	}
	return start
}

// rows holds the tables whose rows may follow.
type rows struct{ tables []*table }

// A table is a header, and how far its rows have got.
type table struct {
	header []byte
	// style is the delimiter, or one of the styles below.
	style byte
	// certain says that the header is beyond doubt.
	certain bool
	// proven says that a value has been found under it. One that is neither ends at the first line that is no row.
	proven bool
	// misses counts the lines since the last row. It is 1 only after one empty line.
	misses int
	// broken is the column in which the last line stopped short, perhaps at a line end that has no quotes around it.
	broken int
	layout layout
}

const (
	styleAligned = ' '
	styleSingle  = '\n'
	styleRuled   = '|'
)

// A layout finds the cells of a table.
type layout interface {
	// row reports the values of a line, and whether it is a row. For an open line it only waits.
	row(l *line, t *table) bool
	// code writes or reads what rows have changed.
	code(c *codec)
}

// parse makes the layout, and reports whether the header has a column that is wanted.
func (t *table) parse() bool {
	switch t.style {
	case styleAligned:
		t.layout = newAligned(t.header)
	case styleRuled:
		t.layout = newRuled(t.header)
	default:
		t.layout = newDelimited(t.header, t.style)
	}
	return t.layout != nil
}

func (r *rows) row(l *line) {
	owned := r.newestOwns(l)
	r.tables = slices.DeleteFunc(r.tables, func(t *table) bool {
		before := l.found
		mayRead := !owned || t.hasColumnsOf(l)
		isRow := mayRead && !isJSON(l) && t.layout.row(l, t)
		switch {
		case l.open:
		case l.found > before:
			t.misses, t.proven = 0, true
		case isRow:
			// After other output, it may be a row of another table, until a value looks the part.
			t.misses = min(t.misses*2, 2)
		case len(l.text) == 0:
			t.misses++
		case isRule(l.text):
		default:
			t.misses = max(t.misses+1, 2)
		}
		return t.misses > maxMisses || t.misses > 0 && !t.certain && !t.proven
	})
}

// newestOwns reports whether a line is plainly a row of the newest table. Tables above it then make no guesses about the line.
func (r *rows) newestOwns(l *line) bool {
	newest := r.tables[len(r.tables)-1]
	return len(r.tables) > 1 && newest.certain && newest.misses == 0 && newest.hasColumnsOf(l)
}

// hasColumnsOf reports whether a whole line has one cell for each of a delimited table's columns.
func (t *table) hasColumnsOf(l *line) bool {
	d, ok := t.layout.(*delimited)
	if !ok || l.open || l.cut || l.inside || len(d.kinds) == 1 {
		return false
	}
	var buffer [32]span
	cells, open := splitDelimited(buffer[:0], l.text, d.delimiter, d.quoted)
	return d.quoted || !open && len(cells) == len(d.kinds)
}

// isJSON reports whether a whole line is an object or a list of them, which is no row of a table above it.
func isJSON(l *line) bool {
	text := bytes.TrimSuffix(bytes.TrimPrefix(l.text, []byte("[")), []byte("]"))
	return !l.open && !l.inside && bytes.HasPrefix(text, []byte(`{"`)) && bytes.HasSuffix(text, []byte("}")) && !bytes.ContainsAny(text, "\t|")
}

// trust is that of a row that fits. After an empty line, a row of plain words may be the header of another table.
func (t *table) trust(l *line) trust {
	return trustIf(t.certain && (t.misses == 0 || t.misses == 1 && bytes.ContainsAny(l.text, "0123456789")))
}

// readShort reads a line that has too few cells, as the start of a row or as the rest of the last one.
func (t *table) readShort(l *line, cells []span, kinds []Kind, broken int) {
	if !t.certain && !t.proven {
		return
	}
	if broken+len(cells) > len(kinds) {
		broken = 0
	}
	start := afterPrompt(l.text)
	for i, cell := range cells {
		if cell.from >= start {
			l.add(cell, kinds[broken+i], doubtful)
		}
	}
	if len(cells) > 1 && broken+len(cells) < len(kinds) {
		t.broken = broken + len(cells) - 1
	}
}

// isRule reports whether a line is only drawn.
func isRule(text []byte) bool {
	return !bytes.ContainsFunc(text, func(r rune) bool {
		return (r < '─' || r > '╿') && !bytes.ContainsRune([]byte("-=+|:. \t"), r)
	})
}

func (r *rows) add(t table) {
	if !t.parse() || rules.IsBinary(t.header) {
		return
	}
	kept := t
	kept.header = bytes.Clone(t.header)
	r.tables = slices.DeleteFunc(r.tables, func(old *table) bool {
		return old.style == t.style && (bytes.Equal(old.header, t.header) || old.misses > 0 && t.certain)
	})
	if len(r.tables) == maxTables {
		// The oldest is the likeliest to be the real one.
		r.tables = slices.Delete(r.tables, 1, 2)
	}
	r.tables = append(r.tables, &kept)
}
