package scan

import (
	"io/fs"
	"slices"
)

// Flush is a final step after which the stream can go on. All is put out, but
// what could be the start of a finding stays unconsumed. If later input
// completes it, the part that is not out yet is masked.
func (s *Scanner) Flush(cursor, pending []byte, o Options) (Step, error) {
	return s.flush(cursor, pending, ended, o)
}

func (s *Scanner) flush(cursor, pending []byte, how ending, o Options) (Step, error) {
	step, err := s.step(cursor, pending, open, o)
	if err != nil || step.Blocked {
		return step, err
	}
	// The rest is put out by a final step, whose cursor is thrown away.
	held := pending[step.Consumed:]
	rest, err := s.step(step.Cursor, held, how, o)
	if err != nil {
		return Step{}, err
	}
	step.Out = append(step.Out, rest.Out...)
	step.Edits = append(step.Edits, rest.Edits...)
	step.Findings = append(step.Findings, rest.Findings...)
	if rest.Blocked {
		step.Consumed, step.Cursor, step.Blocked = len(pending), rest.Cursor, true
		return step, nil
	}
	c, err := decodeCursor(step.Cursor)
	c.flushed = c.consumed + int64(len(held))
	c.masked = c.flushed
	c.editor.Reset(c.flushed)
	c.tables.Break()
	step.Cursor = c.encode()
	return step, err
}

// Flush ends the writer as Close does, and returns what [Writer.Continue] needs
// to carry the stream on. Both hold raw input. See [Scanner.Flush].
func (w *Writer) Flush() (cursor, held []byte, err error) { return w.flush(ended) }

func (w *Writer) flush(how ending) (cursor, held []byte, err error) {
	if w.err != nil {
		return nil, nil, w.err
	}
	held = w.buf[len(w.stream.context):]
	step, err := w.scanner.flush(w.stream.encode(), held, how, w.stream.options)
	if err == nil {
		err = w.deliver(step)
	}
	if w.err = err; err == nil {
		w.err = fs.ErrClosed
	}
	return step.Cursor, held[step.Consumed:], err
}

// Continue makes a new writer carry on from where another was flushed or stopped.
func (w *Writer) Continue(cursor, held []byte) {
	if w.stream.cursor, w.err = decodeCursor(cursor); w.err == nil {
		w.buf = slices.Concat(w.stream.context, held)
	}
}
