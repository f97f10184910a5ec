package table

import (
	"encoding/binary"
	"errors"
	"math"
)

// ErrState is the error for a state that no reader wrote.
var ErrState = errors.New("table: the state is damaged")

// A codec writes a state, or reads one and checks its bounds. One function describes each type in both directions.
type codec struct {
	data    []byte
	reading bool
	damaged bool
}

// State is all that must pass from one step of a stream to the next.
type State struct {
	Reader
	Tally Tally
	// Pending holds the cells that were found, and that the caller has not dealt with yet.
	Pending []Cell
}

// Append appends the state to b. It holds raw input.
func (s *State) Append(b []byte) []byte {
	c := codec{data: b}
	s.code(&c)
	return c.data
}

// Decode reads what Append wrote.
func (s *State) Decode(b []byte) error {
	c := codec{data: b, reading: true}
	s.code(&c)
	if c.damaged || len(c.data) > 0 {
		return ErrState
	}
	return nil
}

const maxOffset = 1 << 60

func number[T ~int | ~int64 | ~uint8 | ~uint32 | ~uint64](c *codec, n *T, most int64) {
	if !c.reading {
		c.data = binary.AppendUvarint(c.data, uint64(*n))
		return
	}
	value, size := binary.Uvarint(c.data)
	if size <= 0 || most < 0 || value > uint64(most) {
		c.damaged, c.data, *n = true, nil, 0
		return
	}
	*n, c.data = T(value), c.data[size:]
}

func (c *codec) flags(flags ...*bool) {
	var all uint32
	for i, flag := range flags {
		if *flag {
			all |= 1 << i
		}
	}
	number(c, &all, 1<<len(flags)-1)
	for i, flag := range flags {
		*flag = all>>i&1 != 0
	}
}

func (c *codec) bytes(b *[]byte) {
	n := len(*b)
	number(c, &n, int64(len(c.data)))
	switch {
	case !c.reading:
		c.data = append(c.data, *b...)
	case n > len(c.data):
		c.damaged = true
	default:
		*b, c.data = append([]byte(nil), c.data[:n]...), c.data[n:]
	}
}

func list[T any](c *codec, items *[]T, code func(*T)) {
	n := len(*items)
	number(c, &n, int64(len(c.data))) // Each item takes a byte at least.
	if c.reading {
		*items = make([]T, n)
	}
	for i := range *items {
		code(&(*items)[i])
	}
}

func (c *codec) kind(k *Kind) {
	number(c, k, math.MaxUint8)
	c.damaged = c.damaged || *k&^vague > aboutThings
}

func (c *codec) kinds(kinds *[]Kind) { list(c, kinds, c.kind) }

func (s *State) code(c *codec) {
	c.bytes(&s.text)
	number(c, &s.base, maxOffset)
	end := int64(len(s.text))

	number(c, &s.lines.pos, end)
	number(c, &s.lines.earlier, end)
	c.flags(&s.lines.inside, &s.strings.between)
	s.lines.rows.code(c)
	list(c, &s.lines.series.values, func(v *seriesValue) {
		number(c, &v.to, s.Offset())
		number(c, &v.from, v.to)
		number(c, &v.kinds, math.MaxUint32)
		c.flags(&v.foreign)
	})

	number(c, &s.strings.pos, end)
	number(c, &s.strings.quote, math.MaxUint8)
	s.strings.rows.code(c)

	d := &s.documents
	number(c, &d.pos, end)
	number(c, &d.language, int64(inHTML))
	list(c, &d.sql.schemas, func(s *schema) {
		number(c, &s.name, math.MaxUint32)
		c.kinds(&s.kinds)
	})
	switch d.language {
	case inLiteral:
		d.literal.code(c)
	case inSQL:
		d.sql.code(c)
	case inHTML:
		d.html.code(c)
	}

	list(c, &s.Tally.columns, func(t *tally) {
		number(c, &t.key, math.MaxUint32)
		number(c, &t.last, maxOffset)
		number(c, &t.passes, math.MaxInt64)
		number(c, &t.count, tallyWindow)
		number(c, &t.heading, math.MaxUint32)
	})
	list(c, &s.Pending, func(cell *Cell) {
		number(c, &cell.To, s.Offset())
		number(c, &cell.From, cell.To)
		number(c, &cell.Kind, int64(len(Classes)-1))
		c.damaged = c.damaged || !cell.Kind.wanted()
	})
}

// code keeps each table's header, from which its layout is made again.
func (r *rows) code(c *codec) {
	list(c, &r.tables, func(t **table) {
		if c.reading {
			*t = new(table)
		}
		(*t).code(c)
	})
}

func (t *table) code(c *codec) {
	c.bytes(&t.header)
	number(c, &t.style, math.MaxUint8)
	number(c, &t.misses, maxMisses)
	number(c, &t.broken, maxLine)
	c.flags(&t.certain, &t.proven)
	if c.reading && (c.damaged || !t.parse()) {
		c.damaged = true
		return
	}
	t.layout.code(c)
}

func (d *delimited) code(c *codec) {
	number(c, &d.column, int64(len(d.kinds)-1))
	number(c, &d.lines, maxCellLines)
	c.flags(&d.quoted, &d.inside)
	c.damaged = c.damaged || d.inside && !d.kinds[d.column].wanted()
}

func (r *ruled) code(c *codec) {
	c.flags(&r.underlined, &r.padded)
	for i := range r.kinds {
		c.kind(&r.kinds[i])
		c.flags(&r.wraps[i])
	}
}

func (*aligned) code(*codec) {}

func (p *literal) code(c *codec) {
	list(c, &p.stack, func(f *frame) {
		number(c, &f.closer, math.MaxUint8)
		number(c, &f.index, maxOffset)
		c.kind(&f.inherited)
		c.kind(&f.kind)
		c.flags(&f.inValue, &f.isLabels, &f.namesLabels, &f.isRow)
	})
	c.kinds(&p.labels)
	c.kinds(&p.reading)
	c.flags(&p.atLineStart, &p.multiline, &p.aboutThings, &p.afterValue)
	number(c, &p.call, int64(dateCall))
	number(c, &p.long, math.MaxUint8)
}

func (p *sql) code(c *codec) {
	number(c, &p.stage, int64(inValues))
	number(c, &p.table, math.MaxUint32)
	number(c, &p.words, maxOffset)
	number(c, &p.column, maxOffset)
	number(c, &p.depth, maxDepth)
	number(c, &p.quote, math.MaxUint8)
	c.kinds(&p.kinds)
	c.flags(&p.create, &p.atLineStart, &p.backticks, &p.inValue)
	c.damaged = c.damaged || p.quote != 0 && p.inValue && !p.kind().wanted()
}

func (p *html) code(c *codec) {
	c.kinds(&p.kinds)
	c.kinds(&p.labels)
	list(c, &p.spans, func(rows *int) { number(c, rows, maxOffset) })
	number(c, &p.column, maxColumns)
	number(c, &p.next, maxColumns)
	number(c, &p.rows, maxOffset)
	number(c, &p.idle, maxOffset)
	c.flags(&p.inCell, &p.inHeading, &p.hasData)
}
