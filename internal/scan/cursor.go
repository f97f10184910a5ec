package scan

import (
	"encoding/binary"
	"errors"

	"github.com/sluice-run/sluice/internal/scan/mask"
	"github.com/sluice-run/sluice/internal/scan/table"
)

// Version 1 has no editor state. Snapshots of sessions hold such cursors.
const cursorVersion = 2

var errCursor = errors.New("scan: the cursor is damaged, or comes from another version")

// A cursor is all that one step tells the next. Positions count from the start
// of the stream.
type cursor struct {
	consumed int64 // what lies before is searched for good, and its findings are reported
	resume   int64 // attempts that start before are settled
	seen     int64 // what lies before has been searched at least once
	masked   int64 // what lies before has gone to the editor, to keep or to hide
	flushed  int64 // what lies before was put out, and reported on, by a flush
	blocked  bool
	// until is 1 + the rule whose span is still being masked, or 0.
	until int64
	// active holds, for each class, the finding that ends last, if it has not ended.
	active []span
	// context is the text just before consumed.
	context []byte
	tables  table.State
	editor  mask.Editor
}

type span struct {
	start, end      int64
	class, category string
	action          Action
}

func (c *cursor) encode() []byte {
	b := append(make([]byte, 0, 96+len(c.context)), cursorVersion, 0)
	if c.blocked {
		b[1] = 1
	}
	for _, n := range []int64{c.consumed, c.resume, c.seen, c.masked, c.flushed, c.until, int64(len(c.active))} {
		b = binary.AppendVarint(b, n)
	}
	text := func(s string) { b = append(binary.AppendVarint(b, int64(len(s))), s...) }
	for _, s := range c.active {
		b = binary.AppendVarint(binary.AppendVarint(b, s.start), s.end)
		text(s.class)
		text(s.category)
		text(string(s.action))
	}
	text(string(c.context))
	text(string(c.tables.Append(nil)))
	return c.editor.Save(b)
}

func decodeCursor(b []byte) (c cursor, err error) {
	if len(b) == 0 {
		return c, nil
	}
	if len(b) < 2 || b[0] < 1 || b[0] > cursorVersion {
		return c, errCursor
	}
	hasEditor := b[0] > 1
	c.blocked, b = b[1] != 0, b[2:]
	number := func() int64 {
		n, size := binary.Varint(b)
		if size <= 0 || n < 0 || n > 1<<60 {
			err = errCursor
			return 0
		}
		b = b[size:]
		return n
	}
	text := func() (s []byte) {
		n := number()
		if n > int64(len(b)) {
			err = errCursor
			return nil
		}
		s, b = b[:n], b[n:]
		return s
	}
	c.consumed, c.resume, c.seen, c.masked, c.flushed, c.until = number(), number(), number(), number(), number(), number()
	for n := number(); n > 0 && err == nil; n-- {
		c.active = append(c.active, span{number(), number(), string(text()), string(text()), Action(text())})
	}
	c.context = text()
	if c.tables.StartAt(c.seen); hasEditor && c.tables.Decode(text()) != nil {
		err = errCursor
	}
	if c.editor.Reset(c.masked); hasEditor {
		if c.editor.Restore(b) != nil || c.editor.Offset() != c.masked {
			err = errCursor
		}
		b = nil
	}
	start := c.consumed - int64(len(c.context))
	if len(b) > 0 || start < 0 || c.resume < start || c.resume > c.consumed || c.seen < c.consumed || c.masked < c.consumed || c.masked > c.seen {
		err = errCursor
	}
	return c, err
}
