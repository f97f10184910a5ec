package table

import (
	"bytes"
	entities "html"
	"strconv"
)

// maxBetweenTags is how much text ends a table whose end tag never came.
const maxBetweenTags = 1 << 20

// html parses the rows of a table.
type html struct {
	kinds []Kind
	// labels holds what the cells of this row would be as a header.
	labels []Kind
	// spans holds, for each column, how many rows a cell from above still covers.
	spans []int
	// column is where this cell starts, and next where the one after it does.
	column, next int
	inCell       bool
	// inHeading says that the cell is a th, and hasData that the row has had a td.
	inHeading, hasData bool
	rows               int
	idle               int // the length of the text since the last tag
}

// tagName returns the name of the tag with which text opens, in lower case, if it is short.
func tagName(text []byte) string {
	end := 1
	for end < len("</table") && (isLetter(at(text, end)) || end == 1 && at(text, 1) == '/') {
		end++
	}
	if after := at(text, end); at(text, 1)|0x20 != 't' && at(text, 2)|0x20 != 't' || after != '>' && !isSpace(after) {
		return ""
	}
	return string(bytes.ToLower(text[1:end]))
}

// step reads a tag, or up to one line of text.
func (p *html) step(in *input, pos int) (int, outcome) {
	text := in.text
	stops := "<\n"
	if text[pos] == '<' {
		stops = ">"
	}
	limit := min(len(text), pos+maxValue)
	end := limit
	if i := bytes.IndexAny(text[pos:limit], stops); i >= 0 {
		end = pos + i
	} else if limit < pos+maxValue && !in.final {
		if stops == ">" {
			return p.unfinishedTag(in, pos)
		}
		return in.needMore(pos, p.kind())
	}
	if stops == ">" {
		if i := bytes.IndexByte(text[pos:end], '\n'); i >= 0 {
			end = pos + i
		}
		end = min(end+1, limit)
		p.idle = 0
		return end, p.tag(text[pos:end])
	}
	p.text(in, span{pos, end})
	end = max(end, pos+1)
	if p.idle += end - pos; p.idle > maxBetweenTags || !p.inCell && p.idle > maxValue {
		return end, ended
	}
	return end, goOn
}

// unfinishedTag ends a tag with its line, so that no finished line waits.
func (p *html) unfinishedTag(in *input, pos int) (int, outcome) {
	i := bytes.IndexByte(in.text[pos:], '\n')
	if i < 0 {
		return pos, needMore
	}
	p.idle = 0
	return pos + i + 1, p.tag(in.text[pos : pos+i+1])
}

// kind is that of the cell's column, or else of the label with which its row starts.
func (p *html) kind() Kind {
	switch {
	case !p.inCell:
		return none
	case kindAt(p.kinds, p.column).wanted():
		return p.kinds[p.column]
	case p.column > 0 && kindAt(p.labels, 0)&vague == 0:
		return kindAt(p.labels, 0)
	default:
		return none
	}
}

func (p *html) text(in *input, s span) {
	s.to = s.from + len(bytes.TrimRight(s.of(in.text), "\r"))
	if s = s.trim(in.text); s.empty() || !p.inCell {
		return
	}
	value := s.of(in.text)
	if bytes.IndexByte(value, '&') >= 0 {
		value = []byte(entities.UnescapeString(string(value)))
	}
	if p.column < len(p.labels) && p.labels[p.column] == none {
		p.labels[p.column] = kindOf(bytes.TrimSuffix(value, []byte(":")))
	}
	kind := p.kind()
	if p.inHeading && !p.hasData && (p.rows == 0 || kindOf(value) != none) {
		return
	}
	underHeader := kindAt(p.kinds, p.column).wanted()
	if kind = kind.match(value, trustIf(underHeader && (kind != password || bytes.IndexByte(value, ' ') < 0))); kind != none {
		in.add(s.from, s.to, kind)
	}
}

func (p *html) tag(tag []byte) outcome {
	switch name := tagName(tag); name {
	case "table":
		*p = html{}
	case "/table":
		return ended
	case "tr", "/tr":
		p.endRow()
	case "td", "th":
		p.startCell(tag)
		p.inHeading, p.hasData = name == "th", p.hasData || name == "td"
	case "/td", "/th":
		p.inCell = false
	}
	return goOn
}

func (p *html) startCell(tag []byte) {
	for p.next < len(p.spans) && p.spans[p.next] > 0 {
		p.next++
	}
	p.column, p.inCell = p.next, true
	p.next = min(p.next+attribute(tag, "colspan="), maxColumns)
	for len(p.labels) < p.next {
		p.labels = append(p.labels, none)
	}
	if rows := attribute(tag, "rowspan="); rows > 1 {
		for len(p.spans) < p.next {
			p.spans = append(p.spans, 0)
		}
		for i := p.column; i < p.next; i++ {
			p.spans[i] = rows
		}
	}
}

// attribute returns the number that a tag gives an attribute, or 1.
func attribute(tag []byte, name string) int {
	_, value, _ := bytes.Cut(tag, []byte(name))
	value = bytes.TrimLeft(value, `"'\`)
	n, _ := strconv.Atoi(string(value[:len(value)-len(bytes.TrimLeft(value, "0123456789"))]))
	return min(max(n, 1), 1<<16)
}

func (p *html) endRow() {
	if len(p.labels) == 0 {
		return
	}
	// The first row is a header unless it reads as a label and its value.
	pair := len(p.labels) == 2 && p.labels[1] == none
	if (!p.hasData || p.rows == 0 && !pair) && settle(p.labels) {
		for i, kind := range p.labels {
			if i == len(p.kinds) {
				p.kinds = append(p.kinds, none)
			}
			if kind != none {
				p.kinds[i] = kind
			}
		}
	}
	for i := range p.spans {
		p.spans[i] = max(0, p.spans[i]-1)
	}
	p.labels, p.column, p.next, p.inCell, p.hasData = p.labels[:0], 0, 0, false, false
	p.rows++
}
