package table

import (
	"bytes"
	"hash/crc32"
	"slices"
)

// maxSchemas is how many tables with a wanted column are remembered, for inserts that name no columns.
const maxSchemas = 256

// sql parses one CREATE TABLE or INSERT statement.
type sql struct {
	schemas []schema
	statement
}

type schema struct {
	name  uint32
	kinds []Kind
}

type statement struct {
	stage  stage
	create bool
	// atLineStart says that the statement starts a line, as it does in a dump and not in source code.
	atLineStart bool
	// backticks shows MySQL, in which a backslash always escapes.
	backticks bool
	table     uint32 // a hash of its name
	words     int    // how many have come since the last bracket
	kinds     []Kind
	column    int
	depth     int
	// quote is that of a string that goes on, and inValue says that its start was a value.
	quote   byte
	inValue bool
}

type stage uint8

const (
	inName stage = iota
	inColumns
	beforeValues
	inValues
)

// step reads one token.
func (p *sql) step(in *input, pos int) (int, outcome) {
	text := in.text
	b := text[pos]
	switch {
	case p.quote != 0:
		return p.string(in, pos, pos)
	case isSpace(b):
		return pos + 1, goOn
	case b == ';':
		return pos + 1, ended
	case b == '(' || b == ')' || b == ',':
		return pos + 1, p.punctuation(b)
	case isQuote(b) || b == '`' || b == '[' && p.stage < inValues && p.words == 0:
		p.backticks = p.backticks || b == '`'
		return p.string(in, pos, pos+1)
	}
	end := wordEnd(text, pos)
	switch {
	case end == len(text) && !in.final:
		return in.needMore(pos, p.kind())
	case end == pos && p.depth == 0:
		return pos, ended
	case end == pos:
		return pos + 1, goOn
	case p.stage == inValues && p.depth > 0:
		if isDigit(b) && at(text, pos-1) != '$' {
			in.addValue(span{pos, end}, p.kind(), trustIf(p.atLineStart))
		}
		return end, goOn
	default:
		return end, p.name(text[pos:end])
	}
}

func (p *sql) kind() Kind {
	if p.stage != inValues || p.depth == 0 {
		return none
	}
	return kindAt(p.kinds, p.column)
}

// name takes a word or a quoted name outside the values.
func (p *sql) name(word []byte) outcome {
	p.words++
	switch {
	case p.stage == inColumns:
		if p.words == 1 && p.depth == 1 && len(p.kinds) < maxColumns {
			p.kinds = append(p.kinds, kindOf(word))
		}
		// Without a comma, this is prose.
		if p.words > 64 {
			return ended
		}
	case p.stage != inValues && !p.create && hasPrefixFold(word, "value") && len(word) <= len("values"):
		if p.stage == inName {
			p.kinds = p.recall()
		}
		if p.stage = inValues; !slices.ContainsFunc(p.kinds, Kind.wanted) {
			return ended
		}
	case p.stage == inValues || p.words > 8:
		return ended
	case p.stage == inName:
		p.table = crc32.ChecksumIEEE(bytes.ToLower(word[bytes.LastIndexByte(word, '.')+1:]))
	}
	return goOn
}

func (p *sql) recall() []Kind {
	if i := slices.IndexFunc(p.schemas, func(s schema) bool { return s.name == p.table }); i >= 0 {
		return slices.Clone(p.schemas[i].kinds)
	}
	return nil
}

func (p *sql) punctuation(b byte) outcome {
	switch {
	case b == '(' && p.depth < maxDepth && p.stage != beforeValues:
		if p.depth++; p.depth == 1 {
			p.stage, p.column, p.words = max(p.stage, inColumns), 0, 0
		}
	case b == ',' && p.depth == 1:
		p.column, p.words = p.column+1, 0
	case b == ',' && (p.depth > 1 || p.stage == inValues):
	case b == ')' && p.depth > 0:
		if p.depth--; p.depth == 0 && p.stage == inColumns {
			return p.endColumns()
		}
	default:
		return ended
	}
	return goOn
}

func (p *sql) endColumns() outcome {
	wanted := settle(p.kinds)
	p.stage, p.words = beforeValues, 0
	if !p.create {
		return goOn
	}
	p.schemas = slices.DeleteFunc(p.schemas, func(s schema) bool { return s.name == p.table })
	if wanted {
		for !p.kinds[len(p.kinds)-1].wanted() {
			p.kinds = p.kinds[:len(p.kinds)-1]
		}
		p.schemas = append(p.schemas, schema{p.table, p.kinds})
	}
	for p.overflows() {
		p.schemas = slices.Delete(p.schemas, 0, 1)
	}
	return ended
}

func (p *sql) overflows() bool {
	columns := 0
	for _, s := range p.schemas {
		columns += len(s.kinds)
	}
	return len(p.schemas) > maxSchemas || columns > 2*maxColumns
}

// string reads a string from its first byte at start, or up to one line of it.
func (p *sql) string(in *input, pos, start int) (int, outcome) {
	text, quote := in.text, p.quote
	if quote == 0 {
		if quote = text[pos]; quote == '[' {
			quote = ']'
		}
	}
	end := start
	for ; end < start+maxValue && at(text, end) != '\n'; end++ {
		b, next := at(text, end), at(text, end+1)
		if end >= len(text) && in.final {
			break
		}
		if !in.final && (end >= len(text) || b == quote && end+1 == len(text) || b == '\\' && end+2 >= len(text) && next != '\n') {
			return in.needMore(pos, p.kind())
		}
		// Standard SQL has no escapes, so there a string can end in a backslash.
		ends := next == quote && !p.backticks && bytes.IndexByte([]byte(",)'"), at(text, end+2)) >= 0
		if b == quote && next == quote || b == '\\' && (next == quote && !ends || next == '\\' && p.backticks) {
			end++
		} else if b == quote {
			break
		}
	}
	end = min(end, len(text))
	closed, first := end < start+maxValue && at(text, end) == quote, p.quote == 0
	value := span{start, end}
	switch {
	case p.stage != inValues || p.depth == 0:
		if !closed {
			return end, ended
		}
		return end + 1, p.name(value.of(text))
	case first:
		p.inValue = in.addValue(value, p.kind(), trustIf(p.atLineStart))
	case p.inValue && !value.empty():
		in.add(value.from, value.to, p.kind())
	}
	if p.quote = quote; closed {
		p.quote = 0
	}
	if closed || at(text, end) == '\n' {
		end++
	}
	return end, goOn
}
