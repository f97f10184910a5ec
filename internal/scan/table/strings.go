package table

import "bytes"

// stringReader reads the tables inside a string whose line ends are written "\n": the repr of a
// CSV text, a tool's output in JSON, or the lines of a notebook's output.
type stringReader struct {
	// pos is where the search for a header goes on, or where the next row starts.
	pos int
	// quote is what opened the string.
	quote byte
	// between says that the string has ended, and that the next may go on with the table.
	between bool
	rows    rows
}

func (r *stringReader) read(in *input) {
	stems := in.stems
	for more := true; more && r.pos < len(in.text); {
		switch {
		case len(r.rows.tables) == 0:
			more = r.findHeader(in, &stems)
		case r.between:
			r.skipToString(in.text)
		default:
			more = r.readRow(in)
		}
	}
}

// findHeader goes on to the next line end in a string. If the line has a cue, it may be a header.
func (r *stringReader) findHeader(in *input, stems *[]int) bool {
	text := in.text
	i := bytes.Index(text[r.pos:], []byte(`\n`))
	if i < 0 {
		r.pos = max(r.pos, len(text)-1)
		return false
	}
	end := r.pos + i
	r.pos, r.between = end+2, false
	for len(*stems) > 1 && (*stems)[1] < end {
		*stems = (*stems)[1:]
	}
	limit := max(0, end-lookback+2)
	if len(*stems) == 0 || (*stems)[0] < limit || (*stems)[0] > end || bytes.IndexByte(text[(*stems)[0]:end], '\n') >= 0 {
		return true
	}
	start := lineStart(text, limit, end)
	r.quote = '"' // unless a string is seen to open
	for i := end - 1; i >= start; i-- {
		if before := at(text, i-1); isQuote(text[i]) && (i == 0 || isSpace(before) || bytes.IndexByte([]byte(":=([b"), before) >= 0) {
			r.quote, start = text[i], i+1
		}
	}
	if i := bytes.LastIndex(text[start:end], []byte(`\n`)); i >= 0 {
		start += i + len(`\n`)
	}
	r.header(&line{in: in, start: start, text: text[start:end]})
	return true
}

func (r *stringReader) header(l *line) {
	if !hasStem(l.text, span{0, len(l.text)}) {
		return
	}
	if l.offsets == nil && bytes.IndexByte(l.text, '\\') >= 0 {
		l.clean(true)
	}
	r.rows.headerOf(l.text)
}

func (r *stringReader) skipToString(text []byte) {
	switch b := text[r.pos]; {
	case b == r.quote:
		r.between = false
	case !isSpace(b) && b != ',':
		r.rows.tables = nil
		return
	}
	r.pos++
}

func (r *stringReader) readRow(in *input) bool {
	text := in.text
	end := r.pos
	for ; end < len(text) && end-r.pos < maxLine; end++ {
		b := text[end]
		if b == r.quote || b == '\n' || b == '\\' && at(text, end+1) == 'n' {
			break
		}
		if b == '\\' {
			end++
		}
	}
	l := line{in: in, start: r.pos, text: text[r.pos:min(end, len(text))], open: end >= len(text) && !in.final}
	l.clean(true)
	if len(l.text) > 0 || l.open || at(text, end) == '\\' {
		r.rows.row(&l)
	}
	if l.open {
		return false
	}
	switch b := at(text, end); {
	case end-r.pos >= maxLine || end >= len(text) || b == '\n':
		r.rows.tables = nil
		r.pos = min(end, len(text))
	case b == '\\':
		r.header(&l)
		r.pos = end + 2
	default:
		r.pos, r.between = end+1, true
	}
	return true
}
