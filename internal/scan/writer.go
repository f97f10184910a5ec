package scan

import (
	"errors"
	"io"
	"io/fs"
)

// ErrBlocked is what a Writer returns once a finding has been blocked.
var ErrBlocked = errors.New("output blocked by policy")

// Writer scans a stream as it is written, with flat memory. It is not safe for
// concurrent use. After an error it writes nothing more.
type Writer struct {
	scanner *Scanner
	dst     io.Writer
	report  func(Finding)
	stream  stream
	buf     []byte // the stream's context, then what is held back
	err     error
}

// NewWriter returns a writer that passes what is safe to dst, and each finding
// to report, which may be nil.
func (s *Scanner) NewWriter(dst io.Writer, o Options, report func(Finding)) *Writer {
	return &Writer{scanner: s, dst: dst, report: report, stream: stream{options: o}}
}

// Use changes the rules for all that has not been passed on yet.
func (w *Writer) Use(s *Scanner) { w.scanner = s }

// Write passes on all of p but the bytes that could still be part of a finding.
func (w *Writer) Write(p []byte) (n int, err error) {
	for n < len(p) && w.err == nil {
		part := p[n:min(len(p), n+2*window)]
		w.buf = append(w.buf, part...)
		if w.err = w.step(open); w.err == nil {
			n += len(part)
		}
	}
	return n, w.err
}

// Close ends the stream and passes on the rest. It does not close dst.
func (w *Writer) Close() error {
	if w.err != nil {
		return w.err
	}
	if w.err = w.step(ended); w.err != nil {
		return w.err
	}
	w.err = fs.ErrClosed
	return nil
}

func (w *Writer) step(how ending) error {
	st := &w.stream
	st.editor.Out = st.editor.Out[:0]
	st.editor.Edits = st.editor.Edits[:0]
	st.findings = st.findings[:0]
	if err := w.scanner.advance(st, w.buf, how); err != nil {
		return err
	}
	w.buf = w.buf[:copy(w.buf, st.text)]
	st.context = w.buf[:len(st.context)]
	return w.deliver(st.results())
}

func (w *Writer) deliver(step Step) error {
	if w.report != nil {
		for _, f := range step.Findings {
			w.report(f)
		}
	}
	if edited := w.stream.options.Edited; edited != nil {
		for _, edit := range step.Edits {
			edited(edit)
		}
	}
	if len(step.Out) > 0 {
		if _, err := w.dst.Write(step.Out); err != nil {
			return err
		}
	}
	if step.Blocked {
		return ErrBlocked
	}
	return nil
}
