package table

import (
	"bytes"
	"slices"
	"strings"
)

// maxDepth is how deep a literal may nest. One that is deeper is read as several.
const maxDepth = 64

// literal parses JSON, and Python's repr of dicts, lists and tuples. A value's label is its key,
// the key of the list or the index that holds it, or its place under a list of labels.
type literal struct {
	stack []frame
	// labels holds the last list of labels, and reading the one that is being read.
	labels, reading []Kind
	// atLineStart says that the document starts a line, as output does and a literal in source code does not.
	atLineStart bool
	multiline   bool
	// aboutThings says that some key has shown that a "name" is not a person's.
	aboutThings bool
	// afterValue says that a comma or a bracket must come next.
	afterValue bool
	// call is what the last word means if a bracket follows it.
	call call
	// long is the quote of a string that is too long to be a value.
	long byte
}

// A frame is an open bracket.
type frame struct {
	closer byte
	// inherited is the kind of the whole, and kind that of the member that is being read.
	inherited, kind Kind
	index           int
	// inValue says that a key has had its colon.
	inValue bool
	// isLabels says that a list could be a header, so far.
	isLabels bool
	// namesLabels says that the member's key is such as "columns".
	namesLabels bool
	// isRow says that the labels apply to a list.
	isRow bool
}

type call uint8

const (
	noCall call = iota
	otherCall
	wrapper // such as Decimal('1') or np.int64(1)
	dateCall
)

// opensLiteral tells a literal from a block or a subscript by the first thing in it.
func opensLiteral(in *input, pos int) (bool, outcome) {
	text := in.text
	if before := at(text, pos-1); (isWord(before) || before == ')' || before == ']') && !startsLine(text, pos) {
		return false, goOn
	}
	next := pos + 1
	for next < len(text) && next < pos+maxLabel && isSpace(text[next]) {
		next++
	}
	if next == len(text) && !in.final {
		return false, needMore
	}
	first := at(text, next)
	return isQuote(first) || text[pos] == '[' && (first == '[' || first == '{' || first == '('), goOn
}

func (p *literal) start(atLineStart bool) {
	*p = literal{stack: p.stack[:0], labels: p.labels[:0], reading: p.reading[:0], atLineStart: atLineStart}
}

// step reads one token.
func (p *literal) step(in *input, pos int) (int, outcome) {
	text := in.text
	if p.long != 0 {
		return p.skipString(in, pos)
	}
	for ; isSpace(text[pos]); pos++ {
		p.multiline = p.multiline || text[pos] == '\n'
		if pos+1 == len(text) {
			return pos + 1, goOn
		}
	}
	b := text[pos]
	if b == '[' || b == '{' || b == '(' {
		return p.push(in, pos)
	}
	if len(p.stack) == 0 {
		return pos, ended
	}
	top := &p.stack[len(p.stack)-1]
	switch {
	case b == top.closer:
		return pos + 1, p.pop()
	case b == ',':
		top.index++
		top.inValue, top.namesLabels = false, false
		top.kind = p.kindOfMember(top)
	case b == ':' && top.closer == '}' && !top.inValue, b == '=' && top.closer == ')':
		top.inValue = true
	case p.afterValue && (p.call == noCall || !isQuote(b)): // but b'…' is one value
		return pos, ended
	case isQuote(b):
		return p.string(in, pos, top)
	default:
		return p.word(in, pos, top)
	}
	p.afterValue, p.call = false, noCall
	return pos + 1, goOn
}

func (p *literal) kindOfMember(f *frame) Kind {
	switch {
	case f.closer == '}':
		return none
	case f.isRow:
		return kindAt(p.labels, f.index)
	default:
		return f.inherited
	}
}

func (p *literal) push(in *input, pos int) (int, outcome) {
	opener := in.text[pos]
	if len(p.stack) == maxDepth || p.afterValue && (p.call == noCall || opener != '(') {
		return pos, ended
	}
	f := frame{closer: "]})"[strings.IndexByte("[{(", opener)]}
	inList, first := true, len(p.labels) == 0
	if len(p.stack) > 0 {
		parent := &p.stack[len(p.stack)-1]
		parent.isLabels = false
		inList, first = parent.closer != '}', parent.closer != '}' && parent.index == 0 && len(p.labels) == 0 || parent.namesLabels
		if p.call != otherCall {
			f.inherited = parent.kind
		}
	}
	if p.call == dateCall {
		return p.date(in, pos, f.inherited)
	}
	if opener != '{' && p.call == noCall && !f.inherited.wanted() {
		f.isLabels, f.isRow = first, inList && !first && len(p.labels) > 0
		p.reading = p.reading[:0]
	}
	f.kind = p.kindOfMember(&f)
	p.stack = append(p.stack, f)
	p.afterValue, p.call = false, noCall
	return pos + 1, goOn
}

// date reads the arguments of datetime.date as one value.
func (p *literal) date(in *input, pos int, kind Kind) (int, outcome) {
	end := pos + 1
	for end < len(in.text) && end < pos+maxLabel && (isDigit(in.text[end]) || in.text[end] == ',' || in.text[end] == ' ') {
		end++
	}
	if end == len(in.text) && !in.final {
		return in.needMore(pos, kind)
	}
	p.call = otherCall
	if at(in.text, end) != ')' {
		return pos, goOn
	}
	if kind == birthDate {
		in.addValue(span{pos + 1, end}, kind, sure)
	}
	p.call = noCall
	return end + 1, goOn
}

func (p *literal) pop() outcome {
	top := p.stack[len(p.stack)-1]
	p.stack = p.stack[:len(p.stack)-1]
	if top.isLabels && settle(p.reading) {
		p.labels = append(p.labels[:0], p.reading...)
	}
	p.afterValue, p.call = len(p.stack) > 0, noCall
	// The rows under a list of labels may each be printed on their own.
	if len(p.stack) == 0 && len(p.labels) == 0 {
		return ended
	}
	return goOn
}

// stringEnd returns the position of the closing quote, or of what stopped the search for it.
func stringEnd(text []byte, pos int, quote byte) int {
	limit := min(len(text), pos+maxValue)
	for pos < limit && text[pos] != quote && text[pos] != '\n' {
		if text[pos] == '\\' {
			if pos+1 == len(text) {
				break
			}
			pos++
		}
		pos++
	}
	return pos
}

func (p *literal) string(in *input, pos int, top *frame) (int, outcome) {
	text, quote := in.text, in.text[pos]
	end := stringEnd(text, pos+1, quote)
	switch {
	case end > pos+maxValue:
		p.long, top.isLabels = quote, false
		return end, goOn
	case end < len(text) && text[end] == quote:
		p.scalar(in, span{pos + 1, end}, top, true)
		return end + 1, goOn
	case at(text, end) == '\n' || in.final:
		in.addValue(span{pos + 1, end}, top.kind, doubtful) // The output may have been cut short.
		return end, ended
	default:
		return in.needMore(pos, top.kind)
	}
}

func (p *literal) skipString(in *input, pos int) (int, outcome) {
	end := stringEnd(in.text, pos, p.long)
	switch at(in.text, end) {
	case p.long:
		p.long, p.afterValue, p.call = 0, true, noCall
		return end + 1, goOn
	case '\n':
		return end, ended
	}
	if end == pos {
		return pos, needMore
	}
	return end, goOn
}

func (p *literal) word(in *input, pos int, top *frame) (int, outcome) {
	text := in.text
	end := wordEnd(text, pos)
	if text[pos] == '<' { // as in <NA>
		end = wordEnd(text, pos+1)
		if at(text, end) == '>' {
			end++
		}
	}
	switch {
	case end == len(text) && !in.final:
		return in.needMore(pos, top.kind)
	case end == pos || end == pos+1 && text[pos] == '<':
		return pos, ended
	case isDigit(text[pos]) || text[pos] == '-':
		p.scalar(in, span{pos, end}, top, false)
		return end, goOn
	}
	p.afterValue, p.call, top.isLabels = true, otherCall, false
	switch word := text[pos:end]; {
	case bytes.HasPrefix(word, []byte("datetime.date")):
		p.call = dateCall
	case bytes.HasPrefix(word, []byte("np.")), slices.Contains([]string{"Decimal", "Timestamp", "array"}, string(word)):
		p.call = wrapper
	}
	return end, goOn
}

func (p *literal) scalar(in *input, s span, top *frame, isString bool) {
	p.afterValue, p.call = true, noCall
	value := s.of(in.text)
	if top.closer == '}' && !top.inValue {
		p.key(in, s, top)
		return
	}
	if top.isLabels {
		top.isLabels = isString && len(p.reading) < maxColumns && len(p.reading) == top.index && (len(value) <= 4 || isLetter(value[0]))
		kind := none
		if hasStem(in.text, s) {
			kind = kindOf(value)
		}
		p.reading = append(p.reading, kind)
	}
	if top.kind.wanted() && (isString || !top.kind.secret() || p.trust(value, top.kind) == sure && len(value) >= 6) {
		in.addValue(s, top.kind, p.trust(value, top.kind))
	}
}

func (p *literal) key(in *input, s span, top *frame) {
	label := s.of(in.text)
	if top.kind = kindOf(label); top.kind.wanted() && !hasStem(in.text, s) {
		top.kind = none
	}
	p.aboutThings = p.aboutThings || top.kind == aboutThings
	if top.kind == password|vague || top.kind == name|vague && p.aboutThings {
		top.kind = none
	}
	// Under a secret's name, a word is more likely a part of its description than the name of a row.
	if !top.kind.wanted() && (isDigit(at(label, 0)) || isUpper(at(label, 0)) || top.inherited < phone && !top.inherited.secret()) {
		top.kind = top.inherited
	}
	switch string(label) {
	case "columns", "header", "headers", "cols", "fields", "column_names", "columnNames":
		top.namesLabels = true
	}
}

// trust is sure of records that a program printed, and not of a settings file or a literal in source code.
func (p *literal) trust(value []byte, kind Kind) trust {
	inRecords := slices.ContainsFunc(p.stack, func(f frame) bool { return f.closer != '}' || f.inherited.wanted() })
	return trustIf(p.atLineStart && (inRecords || !p.multiline) && (kind != password || bytes.IndexByte(value, ' ') < 0))
}
