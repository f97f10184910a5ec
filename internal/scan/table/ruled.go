package table

import (
	"bytes"
	"slices"
)

// polarsBar parts the columns of the one printer that wraps labels inside words.
const polarsBar = "┆"

// ruled is the layout of a table with bars between its columns: Markdown, and the prints of most databases.
type ruled struct {
	kinds []Kind
	// padded says that the header has a space beside each bar, so that any other bar is part of a value.
	padded bool
	// underlined says that a rule has followed the header.
	underlined bool
	// wraps holds, for each column, whether the last row had a value in it.
	wraps []bool
}

func newRuled(header []byte) layout {
	kinds := kindsOf(header, styleRuled)
	cells := splitRuled(nil, header, false)
	if kinds == nil && !bytes.Contains(header, []byte(polarsBar)) {
		return nil
	}
	if kinds == nil {
		kinds = make([]Kind, len(cells))
	}
	return &ruled{kinds: kinds, padded: len(splitRuled(nil, header, true)) == len(cells), wraps: make([]bool, len(cells))}
}

// barAt returns the length of the bar at text[i], or 0.
func barAt(text []byte, i int) int {
	if text[i] == '|' {
		return 1
	}
	if text[i] == 0xE2 && i+3 <= len(text) {
		switch string(text[i : i+3]) {
		case "│", "┃", "║", polarsBar:
			return 3
		}
	}
	return 0
}

// splitRuled appends the cells of a line with their padding. A bar at either end has an empty cell beyond it.
func splitRuled(cells []span, text []byte, padded bool) []span {
	start := 0
	for i := range text {
		size := barAt(text, i)
		if size == 1 && padded && (i > 0 && text[i-1] != ' ' || i+1 < len(text) && text[i+1] != ' ') {
			continue
		}
		if size > 0 {
			cells = append(cells, span{start, i})
			start = i + size
		}
	}
	return append(cells, span{start, len(text)})
}

func (r *ruled) row(l *line, t *table) bool {
	if l.open {
		r.wait(l, t)
		return false
	}
	broken := t.broken
	t.broken = 0
	var buffer [32]span
	cells := splitRuled(buffer[:0], l.text, r.padded)
	if len(cells) < len(r.kinds) {
		cells = splitRuled(buffer[:0], l.text, false)
	}
	polars := bytes.Contains(t.header, []byte(polarsBar))
	switch {
	case len(l.text) > 0 && isRule(l.text) && (!polars || !bytes.Contains(l.text, []byte(polarsBar))):
		r.underlined = true
		clear(r.wraps)
		return false
	case polars && !r.underlined && len(cells) == len(r.kinds):
		r.joinLabels(l, cells, t)
		return true
	}
	values := make([]span, len(cells))
	for i, cell := range cells {
		values[i] = unwrap(l.text, cell.trim(l.text))
	}
	// A Markdown table in a manual has rows that look like headers, but no rule under them.
	trust := trustIf(t.certain && t.misses == 0 && (r.underlined || !r.padded))
	before := l.found
	switch {
	case len(cells) == len(r.kinds):
		r.values(l, cells, values, trust)
	case !t.certain:
	case len(cells) > len(r.kinds):
		readSurplus(l, values, r.kinds, trust)
	case len(cells) > 1 || broken > 0:
		t.readShort(l, values, r.kinds, broken)
	}
	return len(cells) == len(r.kinds) || l.found > before
}

func (r *ruled) values(l *line, cells, values []span, t trust) {
	// The later lines of a wrapped row leave its short cells empty.
	wrapped := t == sure && len(values) > 2 && slices.ContainsFunc(values[1:len(values)-1], span.empty) && at(l.text, 0) == 0xE2
	start := afterPrompt(l.text)
	for i, value := range values {
		kind, trust := r.kinds[i], t
		text := value.of(l.text)
		full := cells[i].to-value.to == 1 && value.from-cells[i].from == 1
		switch {
		case t == sure && at(l.text, 0) == 0xE2 && (full || !kind.secret() && bytes.IndexByte(text, ' ') >= 0):
			trust = partial
		case kind == password && bytes.IndexByte(text, ' ') >= 0:
			trust = doubtful
		}
		switch {
		case !kind.wanted() || value.empty() || value.from < start:
			r.wraps[i] = false
		case l.add(value, kind, trust):
			r.wraps[i] = true
		case r.wraps[i] && wrapped && !isAbsent(text):
			l.report(value, kind)
		default:
			r.wraps[i] = false
		}
	}
}

// joinLabels adds a line to the labels above it, each of which ends at a "---".
func (r *ruled) joinLabels(l *line, cells []span, t *table) {
	var header []byte
	for i, old := range labelsOf(nil, t.header, styleRuled) {
		label, more := old.of(t.header), cells[i].trim(l.text).of(l.text)
		if i > 0 {
			header = append(header, polarsBar...)
		}
		header = append(append(header, ' '), label...)
		if !bytes.HasSuffix(label, []byte("-")) && len(label) < maxLabel {
			header = append(header, more...)
		}
		header = append(header, ' ')
	}
	if len(header) > 2*maxLine || len(splitRuled(nil, header, false)) != len(r.kinds) {
		return
	}
	// A label that was broken at a space reads worse when it is joined.
	for i, kind := range kindsOf(header, styleRuled) {
		if kind.wanted() {
			r.kinds[i] = kind
		}
	}
	t.header = header
}

// unwrap takes Markdown's marks of code and emphasis off a value.
func unwrap(text []byte, s span) span {
	for _, mark := range []string{"`", "**"} {
		if value := s.of(text); len(value) > 2*len(mark) && bytes.HasPrefix(value, []byte(mark)) && bytes.HasSuffix(value, []byte(mark)) {
			return span{s.from + len(mark), s.to - len(mark)}
		}
	}
	return s
}

// wait holds a row back from its first column that is wanted.
func (r *ruled) wait(l *line, t *table) {
	first := firstWanted(r.kinds, t.broken)
	if cells := splitRuled(nil, l.text, false); first >= 0 && first < len(cells) {
		l.wait(max(cells[first].from, afterPrompt(l.text)), r.kinds...)
	}
}
