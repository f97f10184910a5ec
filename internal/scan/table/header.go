package table

import (
	"bytes"
	"regexp"
	"slices"
	"sync"
)

// header starts a table for each way in which a line could be a header. Before is the text above it.
func (r *rows) header(text []byte, indent int, before []byte) {
	body := text[indent:]
	switch first, last := body[0], body[len(body)-1]; {
	case first == '/' || first == '*' || first == '}' || last == '{' || last == '(':
		return
	case last == ':':
		r.oddHeader(text, indent)
		return
	case first == 'C' && bytes.HasPrefix(body, []byte("COPY ")) && bytes.HasSuffix(body, []byte(") FROM stdin;")):
		if _, labels, ok := bytes.Cut(body[:len(body)-len(") FROM stdin;")], []byte(" (")); ok {
			r.add(table{header: bytes.ReplaceAll(labels, []byte(", "), []byte("\t")), style: '\t', certain: true})
		}
		return
	case first == 'S' && bytes.HasPrefix(body, []byte("Series: '")): // as polars prints one
		label, _, _ := bytes.Cut(body[len("Series: '"):], []byte("'"))
		r.add(table{header: label, style: styleSingle, certain: true})
		return
	}
	if body[0] == 'N' && bytes.Contains(body, []byte(", dtype: ")) {
		return
	}
	switch signs, ok := signsOf(body); {
	case !ok:
		r.oddHeader(text, indent)
	case signs&^hasSpace == 0 && text[0] != '\t':
		r.narrowHeader(text, indent)
	default:
		r.wideHeader(text, indent, signs, before)
	}
	// What is printed before a table, or what a log puts before a message, stands on its first line alone.
	if indent > 0 {
		return
	}
	if rest := text[afterIntroduction(text):]; len(rest) < len(text) {
		body = bytes.TrimLeft(rest, " ")
		if signs, ok := signsOf(body); ok && signs&^hasSpace != 0 && !bytes.Contains(rest, []byte(", ")) {
			r.wideHeader(rest, len(rest)-len(body), signs, nil)
		}
	}
}

// oddHeader is for a line that reads as prose or source code, as a header does if one of its labels is a question or a formula.
func (r *rows) oddHeader(text []byte, indent int) {
	for _, delimiter := range []byte(",;\t") {
		if i := bytes.IndexByte(text, delimiter); indent == 0 && i >= 0 && (at(text, i+1) != ' ' || text[0] == '"') {
			r.add(table{header: text, style: delimiter})
		}
	}
	if barAt(text, indent) > 0 || indent <= 1 && bytes.Contains(text, []byte(" | ")) {
		r.add(table{header: text, style: styleRuled})
	}
}

// afterIntroduction returns the end of words such as "Here is the data: ", or of a log's time and level.
func afterIntroduction(text []byte) int {
	start := text[:min(len(text), 2*maxLabel)]
	if i := bytes.LastIndexByte(start, ':'); i >= 0 && at(start, i+1) == ' ' {
		return i + len(": ")
	}
	if isDigit(text[0]) || text[0] == '[' {
		return len(logPrefix().Find(text))
	}
	return 0
}

var logPrefix = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^\[?\d{4}-\d\d-\d\d.{0,80}?\b(?:DEBUG|INFO|WARN|WARNING|ERROR)\]?(?: -)? `)
})

// wideHeader is for a line with delimiters or gaps.
func (r *rows) wideHeader(text []byte, indent, signs int, before []byte) {
	// An indented list with a space after each comma is source code.
	if indent > 0 && signs&^hasSpace == hasComma && bytes.Contains(text, []byte(", ")) && !isDigit(text[indent]) {
		return
	}
	if signs&hasBar != 0 {
		r.delimitedHeader(text, styleRuled, before)
	}
	for i, delimiter := range []byte(",;\t") {
		if signs&(hasComma<<i) != 0 || delimiter == '\t' && text[0] == '\t' {
			r.delimitedHeader(text, delimiter, before)
		}
	}
	numbered := isDigit(text[0]) && !isStamped(text)
	if signs&(hasBar|hasTab) == 0 && signs&hasGap != 0 && !numbered && isLabels(text[indent:]) && namesColumn(text[indent:]) {
		r.add(table{header: text, style: styleAligned, certain: !isHelp(text[indent:])})
	}
}

// isHelp knows a line of a program's help: an option, or a command and then a sentence.
var isHelp = shape(`^--?[A-Za-z]|^[a-z]\S*(?: \S+)*  +[A-Z][a-z]+(?: [a-z]+){3,}$`)

// narrowHeader is for a line with no more than a space between its words: one label, or several in a tight print.
func (r *rows) narrowHeader(text []byte, indent int) {
	label := bytes.TrimPrefix(text[indent:], byteOrderMark)
	if len(label) > 2 && label[0] == '"' && label[len(label)-1] == '"' && indent == 0 {
		label = label[1 : len(label)-1]
	}
	if !isNames(label) {
		return
	}
	spaces := bytes.Count(label, []byte(" "))
	if indent == 0 && spaces <= 2 && kindOf(label).wanted() {
		r.add(table{header: text, style: styleSingle})
	}
	if (spaces > 0 || indent > 0) && namesColumn(label) {
		r.add(table{header: text, style: styleAligned})
	}
}

// headerOf is header for a line with none above it.
func (r *rows) headerOf(text []byte) {
	if body := bytes.TrimLeft(text, " \t"); len(body) > 0 {
		r.header(text, len(text)-len(body), nil)
	}
}

// isLabels reports whether a line has none of the signs of source code or markup.
func isLabels(text []byte) bool {
	for _, sign := range []string{"  # ", " :", " '"} {
		if bytes.Contains(text, []byte(sign)) {
			return false
		}
	}
	return !bytes.ContainsAny(text, "\"`;<>") && text[0] != '#' && text[0] != '\''
}

// The signs that can part the labels of a header.
const (
	hasComma = 1 << iota
	hasSemicolon
	hasTab
	hasBar
	hasSpace
	hasGap
)

var notable = func() (table [256]bool) {
	for _, b := range []byte(",;\t| ={(/\xE2\x00") {
		table[b] = true
	}
	return table
}()

// signsOf returns false for a line that reads as source code or prose.
func signsOf(text []byte) (signs int, ok bool) {
	word := 0
	for i := 0; i < len(text); i++ {
		if !notable[text[i]] {
			continue
		}
		switch text[i] {
		case ',':
			signs |= hasComma
		case ';':
			signs |= hasSemicolon
		case '\t':
			signs |= hasTab
		case '/':
			if at(text, i+1) == '/' {
				return 0, false
			}
			continue
		case '|', 0xE2:
			if at(text, i+1) == '|' && at(text, i+2) == ' ' && at(text, i-1) == ' ' {
				return 0, false
			}
			if barAt(text, i) > 0 {
				signs |= hasBar
			}
		case ' ':
			next := at(text, i+1)
			// A label of a delimited table may be a question in a survey.
			delimited := signs&(hasTab|hasBar) != 0 || signs&(hasComma|hasSemicolon) != 0 && !isBlank(at(text, word-1)) && word > 0
			if isWord(next) && !delimited && isProse(text[word:i]) {
				return 0, false
			}
			if signs |= hasSpace; next == ' ' {
				signs |= hasGap
			}
			if !delimited || !isWord(at(text, i-1)) {
				word = i + 1
			}
			continue
		case '(':
			// As in "count(*)", but not in a call with arguments.
			end := i + 1
			for isWord(at(text, end)) || at(text, end) == '*' || at(text, end) == '%' {
				end++
			}
			if isWord(at(text, i-1)) && (at(text, end) != ')' || end == i+1) {
				return 0, false
			}
			continue
		default:
			return 0, false
		}
		word = i + 1
	}
	return signs, true
}

func isProse(word []byte) bool {
	switch string(word) {
	case "the", "The", "an", "is", "are", "be", "to", "and", "or", "in", "if", "If", "that", "this", "This", "for", "with",
		"not", "as", "it", "return", "import", "def", "class", "raise", "func", "var", "const", "let", "elif", "while", "assert":
		return true
	default:
		return false
	}
}

// isNames reports whether a line is nothing but names, with a space between them.
func isNames(text []byte) bool {
	for _, b := range text {
		if !isWord(b) && b != ' ' && b != '.' {
			return false
		}
	}
	return true
}

// namesColumn reports whether one or two words of a line are a label that is wanted.
func namesColumn(text []byte) bool {
	before, start := 0, 0
	for i := 0; i <= len(text); i++ {
		if i < len(text) && text[i] != ' ' {
			continue
		}
		if start < i && (kindOf(text[start:i]).wanted() || before+1 < start && kindOf(text[before:i]).wanted()) {
			return true
		}
		before, start = start, i+1
	}
	return false
}

// delimitedHeader tells a header from a row of some other table, in which a word such as "password" may be a value.
func (r *rows) delimitedHeader(text []byte, style byte, before []byte) {
	var buffer [16]span
	cells := labelsOf(buffer[:0], text, style)
	var seen []Kind
	values, wanted := 0, false
	for i, cell := range cells {
		label := cell.of(text)
		kind := kindOf(labelOf(label, i))
		if kind != none && !slices.Contains(seen, kind) {
			seen = append(seen, kind)
		}
		wanted = wanted || kind.wanted()
		if c := countOf(label); c.digits > c.lower+c.upper+c.wide && (i == 0 || len(label) != 4) {
			values++
		}
	}
	if !wanted && !bytes.Contains(text, []byte(polarsBar)) {
		return
	}
	previous := bytes.TrimSuffix(bytes.TrimSuffix(before, []byte("\n")), []byte("\r"))
	previous = previous[lineStart(previous, 0, len(previous)):]
	var others [16]span
	above := slices.DeleteFunc(labelsOf(others[:0], previous, style), span.empty)
	amongRows := len(above) == len(cells) && len(cells) > 1 && !isRule(previous)
	if amongRows && len(seen) < 2 && (style == styleRuled || values > 0) {
		return
	}
	// A list in source code has a space after each comma.
	spaced := style != styleRuled && (text[0] == ' ' && len(seen) < 2 || bytes.Contains(text, []byte{style, ' '}))
	if spaced && !isStamped(text) && (text[0] == ' ' || text[len(text)-1] == style || bytes.ContainsAny(text, ":[(#")) {
		return
	}
	// A statement that ends in a semicolon has one cell with anything in it.
	statement := len(cells) == 2 && cells[1].empty()
	certain := values == 0 && !statement && (!amongRows || len(seen) > 1) && (!spaced || len(seen) > 1)
	r.add(table{header: text, style: style, certain: certain})
}

// isStamped reports whether a line opens with the time, or with its own number.
var isStamped = shape(`^(?:\[?(?:\d{4}-\d\d-\d\d|\d\d:\d\d:\d\d)| *\d+\t)`)

func labelsOf(cells []span, text []byte, style byte) []span {
	if style == styleRuled {
		cells = splitRuled(cells, text, false)
		for i := range cells {
			cells[i] = cells[i].trim(text)
		}
		return cells
	}
	cells, _ = splitDelimited(cells, text, style, false)
	return cells
}

// labelOf takes off a label what a log or a prompt has put before it. A log's time can hold a comma.
func labelOf(cell []byte, column int) []byte {
	if column <= 1 {
		cell = cell[afterPrefix(cell):]
	}
	return bytes.Trim(cell, "\"'`*")
}

// afterPrefix returns the end of a prefix such as "INFO: ", "[main] ", a time, or a line number and a tab.
func afterPrefix(cell []byte) int {
	for i := len(cell) - 1; i > 0; i-- {
		if cell[i] == '\t' || cell[i] == ' ' && (isDigit(cell[0]) || bytes.IndexByte([]byte(":]>|"), cell[i-1]) >= 0) {
			return i + 1
		}
	}
	return 0
}

// kindsOf returns nil if no column is wanted.
func kindsOf(header []byte, style byte) []Kind {
	cells := labelsOf(nil, header, style)
	kinds := make([]Kind, len(cells))
	for i, cell := range cells {
		kinds[i] = kindOf(labelOf(cell.of(header), i))
	}
	if !settle(kinds) {
		return nil
	}
	return kinds
}
