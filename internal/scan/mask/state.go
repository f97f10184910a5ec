package mask

import (
	"encoding/binary"
	"errors"
)

var errState = errors.New("mask: the saved state is damaged")

// Save appends the editor's state to b. It holds raw input.
func (e *Editor) Save(b []byte) []byte {
	c := codec{data: b}
	e.code(&c)
	return c.data
}

// Restore reads what [Editor.Save] wrote.
func (e *Editor) Restore(b []byte) error {
	c := codec{data: b, reading: true}
	e.state = state{}
	e.code(&c)
	if c.failed || len(c.data) > 0 || !e.consistent() {
		return errState
	}
	return nil
}

// code writes or reads every field, so that the two cannot disagree.
func (s *state) code(c *codec) {
	buf := string(s.buf)
	if c.text(&buf); c.reading {
		s.buf = []byte(buf)
	}
	c.numbers(&s.base, &s.end, &s.lexed, &s.written, &s.since, &s.lineStart, &s.column, &s.blanksLeft, &s.scalar.start, &s.scalar.end)
	c.flags(&s.unsure, &s.placed, &s.nested, &s.filled, &s.complete, &s.mayBeKey, &s.mustBeKey, &s.blockFollows, &s.anyMaskedKey,
		&s.inTag, &s.scalar.held, &s.scalar.masked, &s.scalar.marked, &s.scalar.quoting, &s.scalar.closed, &s.pastFirstLine)
	small(c, &s.mode)
	small(c, &s.previous)
	small(c, &s.quote)
	small(c, &s.scalar.style)
	list(c, &s.spans, func(s *span) {
		c.numbers(&s.from, &s.to)
		c.text(&s.marker)
	})
	list(c, &s.edits, func(e *Edit) {
		c.numbers(&e.From, &e.To)
		c.text(&e.Text)
	})
	list(c, &s.levels, func(l *level) {
		small(c, &l.kind)
		c.numbers(&l.column, &l.maskedKeys)
	})
}

// consistent reports whether every offset that is used to index the buffer lies in it.
func (e *Editor) consistent() bool {
	within := func(offset int64) bool { return e.base <= offset && offset <= e.end }
	ok := e.mode <= off && e.end-e.base == int64(len(e.buf)) && within(e.lexed) && within(e.written) &&
		e.scalar.start <= e.scalar.end && e.scalar.end <= e.lexed && (!e.mayQuoteLater() || within(e.scalar.start))
	var last int64
	for _, s := range e.spans {
		ok = ok && last <= s.from && s.from < s.to && s.to <= e.end
		last = s.to
	}
	for _, edit := range e.edits {
		ok = ok && edit.From <= edit.To && edit.To <= e.end
	}
	return ok
}

// A codec appends values to data, or reads them from it.
type codec struct {
	data    []byte
	reading bool
	failed  bool
}

func (c *codec) numbers(all ...*int64) {
	for _, n := range all {
		if !c.reading {
			c.data = binary.AppendVarint(c.data, *n)
			continue
		}
		value, size := binary.Varint(c.data)
		if size <= 0 || value < 0 || value > 1<<60 {
			c.failed = true
			return
		}
		*n, c.data = value, c.data[size:]
	}
}

func (c *codec) flags(all ...*bool) {
	var bits int64
	for i, flag := range all {
		if *flag {
			bits |= 1 << i
		}
	}
	c.numbers(&bits)
	for i, flag := range all {
		*flag = bits>>i&1 == 1
	}
}

// length codes a count of things that take at least a byte each.
func (c *codec) length(n int) int {
	length := int64(n)
	if c.numbers(&length); c.reading && length > int64(len(c.data)) {
		c.failed = true
		return 0
	}
	return int(length)
}

func (c *codec) text(s *string) {
	if n := c.length(len(*s)); c.reading {
		*s, c.data = string(c.data[:n]), c.data[n:]
	} else {
		c.data = append(c.data, *s...)
	}
}

func small[T ~uint8](c *codec, value *T) {
	n := int64(*value)
	c.numbers(&n)
	*value = T(n)
}

func list[T any](c *codec, items *[]T, code func(*T)) {
	if n := c.length(len(*items)); c.reading {
		*items = make([]T, n)
	}
	for i := range *items {
		code(&(*items)[i])
	}
}
