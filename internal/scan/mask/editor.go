// Package mask writes a stream out with markers in place of some spans, in such
// a way that a document which parsed before still parses, with the same structure.
//
// A lexer follows the stream from its start, and switches itself off for good
// once the text is plainly not a document. An [Editor] therefore keeps two lists
// of changes: one bare marker for each span, and the edits that a document
// needs. Where they differ, it holds the text back for a while, and falls back on
// the bare markers if the lexer switches off in that time.
//
// Every decision depends on offsets in the stream, never on how it was cut.
package mask

import "slices"

const (
	// How far the editor reads past an edit that only a document needs, before it
	// commits to that edit. In a live stream it also commits at each line end.
	liveLookahead  = 4 << 10
	wholeLookahead = 64 << 10
)

// Edit says that the input from offset From up to To became Text.
type Edit struct {
	From, To int64
	Text     string
}

// YAML says where a line such as "token: value" is taken for YAML, and its masked value is put in quotes.
type YAML int

const (
	// YAMLAnywhere is for a file.
	YAMLAnywhere YAML = iota
	// YAMLAfterFirstLine is for a program's output, which often opens with a line such as "Error: ...".
	YAMLAfterFirstLine
	// NoYAML is for HTTP headers, server-sent events and messages. JSON in them is still kept whole.
	NoYAML
)

// Editor is given every byte of a stream once, in order, to keep or to hide.
// The zero value stands at the start of a stream.
type Editor struct {
	// Whole says that nobody is watching live, so text may be held past a line end.
	Whole bool
	YAML  YAML
	// Out and Edits collect the results. The caller may empty them between calls.
	Out   []byte
	Edits []Edit

	state

	// current is the span that covers the byte being lexed, or nil.
	current *span
}

// state is what an editor carries from call to call. Offsets count from the start of the stream.
type state struct {
	buf     []byte // the input from base to end, which is not yet both lexed and written
	base    int64
	end     int64
	lexed   int64
	written int64

	spans []span // what to hide in buf, and always the latest span
	edits []Edit // the unwritten edits, if the stream is a document

	// unsure says that the edits from the offset since on may differ from bare markers.
	unsure bool
	since  int64

	lexer
	scalar scalar
}

// A span is a range of the input that one marker hides.
type span struct {
	from, to int64
	marker   string
}

// Reset makes the editor read what comes next as a new text, which starts at offset.
func (e *Editor) Reset(offset int64) {
	e.state = state{buf: e.buf[:0], base: offset, end: offset, lexed: offset, written: offset}
	e.lineStart = offset
}

// Offset returns how much of the stream the editor has been given.
func (e *Editor) Offset() int64 { return e.end }

// Holding reports whether some output is still to come for the input so far.
func (e *Editor) Holding() bool { return e.written < e.end || e.scalar.quoting }

// Keep passes text on unmasked.
func (e *Editor) Keep(text []byte) {
	if e.mode != off {
		e.feed(text)
		return
	}
	e.Out = append(e.Out, text...)
	e.bypass(len(text))
}

// Mask hides text behind a new marker.
func (e *Editor) Mask(text []byte, marker string) {
	if e.mode != off {
		e.spans = append(e.spans, span{e.end, e.end + int64(len(text)), marker})
		e.feed(text)
		return
	}
	e.emit(Edit{e.end, e.end + int64(len(text)), marker})
	e.bypass(len(text))
}

// Extend hides text behind the marker that hides the byte before it.
func (e *Editor) Extend(text []byte) {
	last := len(e.spans) - 1
	if e.mode == off || last < 0 || e.spans[last].to != e.end {
		e.Mask(text, "")
		return
	}
	e.spans[last].to += int64(len(text))
	e.feed(text)
}

// End writes all that is held back. What comes next is read as a new text.
func (e *Editor) End() {
	if e.mode != off {
		// A line end that is never written settles whatever waits for the next byte.
		e.buf = append(e.buf, '\n')
		e.lex()
	}
	if e.mode == off || e.unfinished() {
		e.switchOff()
	} else {
		e.endScalar()
		e.write(e.end)
		for _, closing := range e.edits {
			e.emit(closing)
		}
	}
	e.Reset(e.end)
}

// bypass accounts for input that went straight to the output.
func (e *Editor) bypass(n int) {
	e.end += int64(n)
	e.base, e.lexed, e.written = e.end, e.end, e.end
}

// feed lexes more input, writes what is settled, and forgets that.
func (e *Editor) feed(text []byte) {
	e.buf = append(e.buf, text...)
	e.end += int64(len(text))
	if e.lex(); e.mode == off {
		e.switchOff()
		return
	}
	e.write(e.settled())

	done := min(e.written, e.lexed)
	if done > e.base {
		e.buf = e.buf[:copy(e.buf, e.buf[done-e.base:])]
		e.base = done
	}
	old := 0
	for old < len(e.spans)-1 && e.spans[old].to <= done {
		old++
	}
	e.spans = slices.Delete(e.spans, 0, old)
}

// lex reads tokens until the input runs out, or the next token needs more of it.
func (e *Editor) lex() {
	bufEnd := e.base + int64(len(e.buf))
	for e.lexed < bufEnd {
		// The bytes up to limit are all hidden or all kept.
		limit := bufEnd
		e.current = nil
		for i := len(e.spans) - 1; i >= 0 && e.spans[i].to > e.lexed; i-- {
			if limit = e.spans[i].from; limit <= e.lexed {
				e.current, limit = &e.spans[i], e.spans[i].to
			}
		}
		for e.lexed < limit {
			stop := limit
			if e.unsure {
				stop = min(limit, e.deadline())
			}
			if e.lexed >= stop {
				e.expire()
			} else if !e.token(e.buf[e.lexed-e.base : stop-e.base]) {
				return
			}
			if e.mode == off {
				return
			}
		}
	}
}

// hiddenIn returns the last span that overlaps the next n bytes, or nil.
func (e *Editor) hiddenIn(n int) *span {
	for i := len(e.spans) - 1; i >= 0 && e.spans[i].to > e.lexed; i-- {
		if e.spans[i].from < e.lexed+int64(n) {
			return &e.spans[i]
		}
	}
	return nil
}

// doubt holds the output back from offset on, since only a document needs the edits there.
func (e *Editor) doubt(offset int64) {
	if !e.unsure {
		e.unsure, e.since = true, offset
	}
}

func (e *Editor) deadline() int64 {
	if e.Whole {
		return e.since + wholeLookahead
	}
	return e.since + liveLookahead
}

// expire commits at the deadline. If that frees nothing, a scalar is followed
// by more blank space than any document has.
func (e *Editor) expire() {
	if e.commit(); e.unsure && e.lexed >= e.deadline() {
		e.mode = off
	}
}

// commit takes the text so far for a document, and writes it.
func (e *Editor) commit() {
	e.unsure = false
	if e.mayEditAtEnd() {
		e.doubt(e.scalar.end)
	}
	e.write(min(e.settled(), e.lexed))
}

// settled returns the offset up to which no later input can change the output.
func (e *Editor) settled() int64 {
	upto := e.lexed
	if e.unreadIsFinal() && e.hiddenIn(int(e.end-e.lexed)) == nil {
		upto = e.end
	}
	if e.unsure {
		upto = min(upto, e.since)
	}
	if e.mayQuoteLater() {
		upto = min(upto, e.scalar.start)
	}
	return min(upto, e.end)
}

// edit adds to the edits that a document needs.
func (e *Editor) edit(from, to int64, text string) {
	if last := len(e.edits) - 1; last >= 0 && text == "" && e.edits[last].To == from {
		e.edits[last].To = to
		return
	}
	e.edits = append(e.edits, Edit{from, to, text})
}

// write puts out the input before upto, with its edits.
func (e *Editor) write(upto int64) {
	done := 0
	for ; done < len(e.edits) && e.edits[done].From < upto; done++ {
		edit := e.edits[done]
		if edit.To > upto {
			e.apply(Edit{edit.From, upto, edit.Text})
			e.edits[done] = Edit{From: upto, To: edit.To}
			break
		}
		e.apply(edit)
	}
	e.edits = slices.Delete(e.edits, 0, done)
	e.copyTo(upto)
}

// switchOff writes all that is held with bare markers, and stops lexing.
func (e *Editor) switchOff() {
	for _, s := range e.spans {
		switch {
		case s.from >= e.written:
			e.apply(Edit{s.from, s.to, s.marker})
		case s.to > e.written:
			e.apply(Edit{From: e.written, To: s.to})
		}
	}
	e.copyTo(e.end)
	e.Reset(e.end)
	e.mode = off
}

func (e *Editor) apply(edit Edit) {
	e.copyTo(edit.From)
	e.emit(edit)
	e.written = max(e.written, edit.To)
}

func (e *Editor) copyTo(offset int64) {
	if offset > e.written {
		e.Out = append(e.Out, e.buf[e.written-e.base:offset-e.base]...)
		e.written = offset
	}
}

func (e *Editor) emit(edit Edit) {
	e.Out = append(e.Out, edit.Text...)
	if last := len(e.Edits) - 1; last >= 0 && edit.Text == "" && e.Edits[last].To == edit.From {
		e.Edits[last].To = edit.To
		return
	}
	e.Edits = append(e.Edits, edit)
}
