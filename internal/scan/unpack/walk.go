package unpack

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/sluice-run/sluice/internal/fair"
	"github.com/sluice-run/sluice/internal/scan/unpack/internal/format"
	"github.com/sluice-run/sluice/internal/spool"
)

// A walker walks one file.
type walker struct {
	*Unpacker
	ctx   context.Context
	visit func(Part) error
	depth int
	// credit is what the file may still unpack to without drawing on the shared limit.
	credit int64
	// spent is set once a limit has ended the walk. That is always reported.
	spent bool
	err   error
	// endTurn is set once the walk may use children.
	endTurn func()
	// hasCore is set while the walk holds one of cores.
	hasCore bool
}

// cores is held for one read at a time, so a small file never waits for the whole of a large one.
var cores = fair.Cores()

// unpack reads from a decompressor or an archive, once the tenant may have a core.
func (w *walker) unpack(r io.Reader, p []byte) (int, error) {
	// An outer reader is read for an inner one, which has the core. A child has a slot of its own.
	if _, fromChild := r.(*partReader); w.hasCore || fromChild {
		return r.Read(p)
	}
	if err := cores.Acquire(w.ctx, w.limits.Tenant); err != nil {
		w.fail(err)
		return 0, io.EOF
	}
	w.hasCore = true
	defer func() {
		w.hasCore = false
		cores.Release(w.limits.Tenant)
	}()
	return r.Read(p)
}

func (w *walker) walk(name string, r io.Reader, at *io.SectionReader) (Kind, error) {
	defer func() {
		if w.endTurn != nil {
			w.endTurn()
		}
	}()
	kind := w.file(name, r, at)
	w.fail(context.Cause(w.ctx))
	return kind, w.err
}

// source tells a failure to read the file from damage in it.
type source struct {
	r io.ReaderAt
	w *walker
}

func (s source) ReadAt(p []byte, off int64) (int, error) {
	n, err := s.r.ReadAt(p, off)
	if n < len(p) && s.w.err == nil {
		if s.w.err = err; errors.Is(err, io.EOF) {
			s.w.err = io.ErrUnexpectedEOF
		}
	}
	return n, err
}

// stream is a [source] that is read in order.
type stream struct {
	r io.Reader
	w *walker
}

func (s stream) Read(p []byte) (int, error) {
	n, err := s.r.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		s.w.err = cmp.Or(s.w.err, err)
	}
	return n, err
}

func (w *walker) fail(err error) { w.err = cmp.Or(w.err, err) }

func (w *walker) stopped() bool {
	w.fail(context.Cause(w.ctx))
	return w.err != nil || w.spent
}

func (w *walker) emit(p Part) {
	w.fail(context.Cause(w.ctx))
	if w.err == nil {
		w.err = cmp.Or(w.visit(p), w.err)
	}
}

func (w *walker) text(path string, r io.Reader)     { w.emit(Part{Path: path, Text: r}) }
func (w *walker) opaque(path string, reason Reason) { w.emit(Part{Path: path, Opaque: reason}) }

// notes gives names and comments as one part, a line each.
func (w *walker) notes(path string, notes ...string) {
	if text := strings.Trim(strings.Join(notes, "\n"), "\n"); text != "" {
		w.text(path, strings.NewReader(text))
	}
}

// file walks one file. If it can be read at any offset, at is set.
func (w *walker) file(path string, r io.Reader, at *io.SectionReader) Kind {
	in := bufio.NewReaderSize(r, format.SniffLen)
	head, _ := in.Peek(format.SniffLen) // Inner readers only end, and source keeps its own error.
	f := format.Sniff(head)
	if f.IsContainer() {
		if w.depth == w.limits.Depth {
			w.opaque(path, Limit)
			return Packed
		}
		w.depth++
		defer func() { w.depth-- }()
	}
	switch f {
	case format.Text:
		w.text(path, in)
		return Plain
	case format.Image, format.Binary, format.Encrypted, format.UnknownCompression:
		// Strings in it can still be found, though finding none proves nothing.
		w.text(path, in)
		w.opaque(path, f.Reason())
	case format.Tar:
		w.tar(path, in)
	case format.Gzip:
		w.gzip(path, in)
	case format.Zlib:
		w.zlib(path, in)
	case format.Bzip2:
		w.bzip2(path, in)
	default:
		w.seekable(path, f, in, at)
	}
	return Packed
}

// seekable walks a file that is not read in one pass. If it comes as a stream, it is spooled first.
func (w *walker) seekable(path string, f format.Format, in io.Reader, at *io.SectionReader) {
	if at == nil {
		whole, err := spool.New(in)
		if err != nil { // There is no room for it. If instead the file could not be read, the walk has failed already.
			w.opaque(path, Limit)
			return
		}
		defer whole.Close()
		at = io.NewSectionReader(source{whole, w}, 0, whole.Size())
	}
	raw := io.NewSectionReader(at, 0, at.Size())
	switch f {
	case format.Zip:
		w.zip(path, at)
	case format.UTF16LE, format.UTF16BE:
		w.text(path, fromUTF16(io.NewSectionReader(at, 0, at.Size()), f))
		w.text(path, raw) // Text in another encoding may have been appended.
	case format.PDF:
		w.readInChild(path, f, at)
		w.text(path, raw) // It may hold comments, and objects that are no longer in use.
	case format.Compound:
		w.text(path, raw)
		w.opaque(path, compoundReason(at))
	case format.Multipart:
		w.multipart(path, at)
	default:
		w.readInChild(path, f, at)
	}
}

func fromUTF16(r io.Reader, f format.Format) io.Reader {
	order := unicode.LittleEndian
	if f == format.UTF16BE {
		order = unicode.BigEndian
	}
	return transform.NewReader(r, unicode.UTF16(order, unicode.UseBOM).NewDecoder())
}

// member walks what an archive or a decompressor gives, within the limits.
func (w *walker) member(path string, r io.Reader) {
	w.bounded(path, r, func(r io.Reader) { w.file(path, r, nil) })
}

// bounded hands use a reader that ends at damage or at the limit, and reports either.
func (w *walker) bounded(path string, r io.Reader, use func(io.Reader)) {
	m := &metered{r: r, w: w}
	use(m)
	if w.err == nil {
		// Damage shows at the end, where the checksum is.
		_, _ = io.Copy(io.Discard, m)
	}
	if m.reason != "" {
		w.opaque(path, m.reason)
	}
}

type metered struct {
	r      io.Reader
	w      *walker
	done   bool
	reason Reason
}

func (m *metered) Read(p []byte) (int, error) {
	if m.done || m.w.stopped() {
		return 0, io.EOF
	}
	n, err := m.w.unpack(m.r, p)
	m.done = err != nil
	switch {
	case m.w.spent: // An outer reader has reported it.
	case !m.w.spend(int64(n)):
		m.w.spent, m.reason = true, Limit
	case m.done && !errors.Is(err, io.EOF):
		m.reason = Corrupt
	}
	return n, nil
}

// spend takes bytes from the file's own credit and then from the shared limit, and reports whether they were there.
func (w *walker) spend(n int64) bool {
	own := min(n, w.credit)
	w.credit -= own
	return own == n || w.bytes.Add(own-n) >= 0
}

// admit counts a member against the limit.
func (w *walker) admit(archive string) bool {
	if w.members.Add(-1) < 0 {
		w.exhaust(archive)
	}
	return !w.stopped()
}

// exhaust ends the walk at a limit.
func (w *walker) exhaust(path string) {
	if !w.spent {
		w.spent = true
		w.opaque(path, Limit)
	}
}

// damaged reports an archive that cannot be read on, unless a limit cut it short.
func (w *walker) damaged(path string) {
	if !w.spent {
		w.opaque(path, Corrupt)
	}
}

// inside names a member. A long name is dropped whole, since a secret in it that
// was cut short might no longer be recognised.
func inside(archive, name string) string {
	if len(name) > 1024 {
		name = "…"
	}
	return archive + "!" + name
}
