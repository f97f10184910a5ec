package table

import (
	"bytes"

	"github.com/sluice-run/sluice/internal/scan/rules"
)

// readField reads a line that has its label at the start: a row of a transposed table, or a field
// of a record as pandas, psql, mysql and sqlite3 print one.
func readField(l *line, indent int) {
	text := l.text
	start := indent
	if size := barAt(text, start); size > 0 && at(text, start+size) == ' ' {
		start = min(start+size+1, len(text))
	}
	end := start
	for end < len(text) && (isWord(text[end]) || (text[end] == ' ' || text[end] == '.') && end > start && continuesLabel(text, end)) {
		end++
	}
	rest := span{end, len(text)}
	for rest.from < rest.to && text[rest.from] == ' ' {
		rest.from++
	}
	if end == start || rest.empty() {
		return
	}
	assigned, trust := false, doubtful
	switch size := barAt(text, rest.from); {
	case size > 0 && at(text, rest.from+size) == ' ':
		rest.from += size
		// This is a field of psql's, with one word as its value.
		trust = trustIf(start == 0 && bytes.IndexByte(rest.trim(text).of(text), ' ') < 0)
	case (text[rest.from] == ':' || text[rest.from] == '=') && at(text, rest.from+1) == ' ':
		rest.from++
		assigned = true
	case rest.from-end < 2:
		return
	}
	kind := kindOf(text[start:end])
	if !kind.wanted() || kind&vague != 0 {
		return
	}
	if l.open {
		l.wait(rest.trim(text).from, kind)
		return
	}
	if assigned {
		// In source code the value would have quotes, or be an expression. One number alone must have its checksum.
		value := rest.trim(text)
		invalid := kind == iban || kind == routing || kind == card && !rules.Validators["card"](rules.Digits(value.of(text)))
		if !value.empty() && !hasString(value.of(text)) && !invalid {
			l.add(value, kind, doubtful)
		}
		return
	}
	for _, cell := range splitRuled(nil, rest.of(text), true) {
		pos := rest.from + cell.from
		for part := range bytes.SplitSeq(cell.of(rest.of(text)), []byte("  ")) {
			l.add(span{pos, pos + len(part)}.trim(text), kind, trust)
			pos += len(part) + 2
		}
	}
}

// hasString reports whether a value opens with a quote, or with a prefix and a quote, and has another later.
func hasString(value []byte) bool {
	i := bytes.IndexAny(value[:min(len(value), 3)], `"'`)
	return i == 0 || i > 0 && isLetter(value[0]) && bytes.IndexByte(value[i+1:], value[i]) >= 0
}

// continuesLabel reports whether a space or a dot is inside a label, such as "Card No.".
func continuesLabel(text []byte, i int) bool {
	if text[i] == '.' {
		return at(text, i+1) == ' '
	}
	return i < maxLabel/2 && isLetter(at(text, i+1)) && text[i+1] != 0xE2
}
