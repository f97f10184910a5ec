package table

import (
	"bytes"
	"slices"
)

// maxCellLines is how many lines one quoted cell may take.
const maxCellLines = 1000

// delimited is the layout of CSV and its kin, and of a single column.
type delimited struct {
	delimiter byte
	kinds     []Kind
	spaced    bool // the header has a space after a delimiter
	added     bool // the header is an added line of a diff
	// prefixes holds how many words come before each of the first two labels. The rows may have as many.
	prefixes [2]int

	// A row that goes on in the next line does so in this column.
	column int
	quoted bool // inside quotes
	inside bool // in a cell whose start was a value
	lines  int
}

func newDelimited(header []byte, delimiter byte) layout {
	kinds := kindsOf(header, delimiter)
	if kinds == nil {
		return nil
	}
	d := &delimited{delimiter: delimiter, kinds: kinds, spaced: bytes.Contains(header, []byte{delimiter, ' '}), added: header[0] == '+'}
	for i, cell := range labelsOf(nil, header, delimiter)[:min(len(kinds), 2)] {
		d.prefixes[i] = len(bytes.Fields(cell.of(header)[:afterPrefix(cell.of(header))]))
	}
	return d
}

// splitDelimited appends the cells of a line, without their quotes and padding. Quoted says that
// the line starts inside quotes, and open that it ends inside them.
func splitDelimited(cells []span, text []byte, delimiter byte, quoted bool) (_ []span, open bool) {
	for pos := 0; ; quoted = false {
		start := pos
		for !quoted && at(text, pos) == ' ' {
			pos++
		}
		if start == 0 && bytes.HasPrefix(text, byteOrderMark) && !quoted {
			pos = len(byteOrderMark)
			start = pos
		}
		if quoted || at(text, pos) == '"' {
			if !quoted {
				pos++
			}
			end := closingQuote(text, pos)
			if end == len(text) {
				return append(cells, span{pos, end}), true
			}
			// A quote that ends no cell is part of an unquoted one.
			if after := (span{end + 1, cellEnd(text, end, delimiter)}); after.trim(text).empty() || quoted {
				cells = append(cells, span{pos, end})
				if pos = after.to + 1; pos > len(text) {
					return cells, false
				}
				continue
			}
		}
		end := cellEnd(text, start, delimiter)
		cells = append(cells, span{start, end}.trim(text))
		if pos = end + 1; pos > len(text) {
			return cells, false
		}
	}
}

func cellEnd(text []byte, pos int, delimiter byte) int {
	if i := bytes.IndexByte(text[pos:], delimiter); i >= 0 {
		return pos + i
	}
	return len(text)
}

func closingQuote(text []byte, pos int) int {
	for {
		if pos = cellEnd(text, pos, '"'); at(text, pos+1) != '"' {
			return pos
		}
		pos += 2
	}
}

// splitPlainly takes no notice of quotes.
func splitPlainly(text []byte, delimiter byte) (cells []span) {
	for pos := 0; pos <= len(text); {
		end := cellEnd(text, pos, delimiter)
		cells = append(cells, span{pos, end}.trim(text))
		pos = end + 1
	}
	return cells
}

func (d *delimited) row(l *line, t *table) bool {
	if l.open {
		d.wait(l, t)
		return false
	}
	broken := t.broken
	t.broken = 0
	var buffer [32]span
	cells, open := splitDelimited(buffer[:0], l.text, d.delimiter, d.quoted)
	goesOn := d.quoted || l.inside
	if open && !l.cut && d.strayQuote(l, cells[len(cells)-1], t) {
		d.endRow()
		return true
	}
	count := d.column + len(cells)
	fits := count == len(d.kinds) || count < len(d.kinds) && (open || l.cut)
	if d.delimiter == styleSingle && len(cells) == 1 {
		return d.single(l, cells[0], t)
	}
	if !d.spaced && !goesOn && len(cells) > 1 && at(l.text, cells[1].from-1) == ' ' && at(l.text, cells[1].from) != 0 {
		fits = false // a sentence with a comma
	}
	trust := t.trust(l)
	before := l.found
	switch {
	case fits:
		if d.inside && !cells[0].empty() {
			l.report(cells[0], d.kinds[d.column])
		}
		d.values(l, cells, d.column, trust)
	case !t.certain && !t.proven:
	case count > len(d.kinds) && !goesOn:
		readSurplus(l, cells, d.kinds, trust)
	case !goesOn && (count > 1 || broken > 0) && count < len(d.kinds):
		t.readShort(l, cells, d.kinds, broken)
	case count > 1:
		d.values(l, cells, d.column, doubtful)
	}
	if (open || l.cut) && fits && d.lines < maxCellLines {
		last := cells[len(cells)-1]
		d.inside = open && (d.inside && len(cells) == 1 || d.kinds[count-1].match(last.of(l.text), trust) != none)
		d.column, d.quoted = count-1, open
		d.lines++
	} else {
		d.endRow()
	}
	return fits || l.found > before
}

// strayQuote reads a line that ends inside quotes as if it had none, since a quote that is never
// closed must not hide the rows after it. It reports whether the quote is surely such a one.
func (d *delimited) strayQuote(l *line, quoted span, t *table) bool {
	cells := splitPlainly(l.text, d.delimiter)
	if len(cells) != len(d.kinds) || len(cells) == 1 {
		return false
	}
	// What writes tabs seldom writes quotes.
	if d.delimiter == '\t' && !d.quoted && bytes.IndexByte(quoted.of(l.text), '\t') >= 0 && !bytes.Contains(l.text, []byte(`""`)) {
		d.values(l, cells, 0, t.trust(l))
		return true
	}
	before := l.found
	for i, cell := range cells {
		if cell.from >= max(quoted.from, afterPrompt(l.text)) && bytes.IndexByte(cell.of(l.text), '"') < 0 {
			l.add(cell, d.kinds[i], doubtful)
		}
	}
	return l.found > before && d.inside && len(cells) > 2
}

func (d *delimited) endRow() { d.column, d.quoted, d.inside, d.lines = 0, false, false, 0 }

func (d *delimited) single(l *line, cell span, t *table) bool {
	if text := cell.of(l.text); len(text) >= 2 && text[0] == '"' && text[len(text)-1] == '"' {
		cell = span{cell.from + 1, cell.to - 1}
	}
	if string(l.text) == "]" {
		t.misses = maxMisses
	}
	if gap := bytes.Index(cell.of(l.text), []byte("    ")); gap > 0 && !t.certain {
		cell.to = cell.from + gap // The counts of a column's values, as pandas prints them.
	}
	oneWord := t.proven && t.misses == 0 && isLower(at(l.text, 0)) && bytes.IndexByte(l.text, ' ') < 0
	trust := trustIf(t.certain && at(l.text, 0) == '\t' || oneWord)
	return cell.from >= afterPrompt(l.text) && l.add(cell, d.kinds[0], trust) || !cell.empty() && isAbsent(cell.of(l.text))
}

func (d *delimited) values(l *line, cells []span, column int, t trust) {
	for i, cell := range cells[:min(len(cells), len(d.kinds)-column)] {
		kind := d.kinds[column+i]
		if !kind.wanted() {
			continue
		}
		if !d.quoted && !l.inside {
			cell = d.withoutPrefix(l.text, cell, i)
		}
		if !l.add(cell, kind, t) && card <= kind && kind < phone {
			l.addWords(cell, kind)
		}
	}
}

// addWords looks for a number in a cell that has a remark beside it, as in "536221847 (old)".
func (l *line) addWords(cell span, kind Kind) {
	text := cell.of(l.text)
	if bytes.IndexByte(text, ' ') < 0 {
		return
	}
	for _, w := range wordsAt(nil, text, false) {
		if countOf(w.of(text)).digits >= 9 {
			l.add(span{cell.from + w.from, cell.from + w.to}, kind, doubtful)
		}
	}
}

func (d *delimited) withoutPrefix(text []byte, cell span, column int) span {
	if column < len(d.prefixes) && len(bytes.Fields(cell.of(text))) > d.prefixes[column] {
		for range d.prefixes[column] {
			cell.from += max(0, bytes.IndexAny(cell.of(text), " \t"))
			cell = cell.trim(text)
		}
	}
	if d.added && cell.from == 0 && at(text, 0) == '+' {
		cell.from++
	}
	if column == 0 {
		cell.from = min(max(cell.from, afterPrompt(text)), cell.to)
	}
	return cell
}

// wait holds a row back from its first column that is wanted.
func (d *delimited) wait(l *line, t *table) {
	pos := 0
	if !d.quoted && !l.inside {
		// Quotes can only move a column to the right.
		for range firstWanted(d.kinds, t.broken) {
			if pos = cellEnd(l.text, pos, d.delimiter) + 1; pos > len(l.text) {
				return
			}
		}
		pos = max(pos, afterPrompt(l.text))
	}
	l.wait(pos, d.kinds...)
}

// firstWanted returns the first cell of a line that could be a value, or a negative number.
func firstWanted(kinds []Kind, broken int) int {
	first := slices.IndexFunc(kinds, Kind.wanted)
	if later := slices.IndexFunc(kinds[min(broken, len(kinds)):], Kind.wanted); later >= 0 {
		return min(first, later)
	}
	return first
}

// readSurplus reads a row that has too many cells, because some value holds the delimiter. That
// value may be the password. Any other column is counted from both ends.
func readSurplus(l *line, cells []span, kinds []Kind, t trust) {
	surplus, start := len(cells)-len(kinds), afterPrompt(l.text)
	for i, kind := range kinds {
		left, right := cells[i], cells[i+surplus]
		joined := span{left.from, right.to}
		if left.from < start {
			continue
		}
		isLabel := func(cell span) bool { return bytes.EqualFold(cell.of(l.text), []byte("password")) }
		if kind == password && slices.ContainsFunc(cells[i:i+surplus+1], isLabel) {
			continue // The line is the header of another table.
		}
		if kind == password && !bytes.ContainsAny(joined.of(l.text), ` `) && (joined.from == 0 || l.text[joined.from-1] != '"') {
			if l.add(joined, kind, t) {
				continue
			}
		}
		if !l.add(left, kind, doubtful) {
			l.add(right, kind, doubtful)
		}
	}
}
