// Package unpack turns a file into the plain streams that DLP can scan: it opens
// archives and compression, and decodes UTF-16 and the text of office documents.
// It treats the file as hostile, and its memory use does not grow with the
// file's size. It imports nothing of Sluice.
package unpack

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"io"
	"strings"
)

// Kind says whether a file may be masked in place.
type Kind int

const (
	// Packed is a file that masking would corrupt. With a finding, it is withheld.
	Packed Kind = iota
	// Plain is text. Its one part is the file's own bytes.
	Plain
)

// Why a part cannot be inspected.
const (
	Image       = "image"
	Binary      = "binary"
	Encrypted   = "encrypted"
	Compression = "compression"
	Corrupt     = "corrupt"
	Limit       = "limit"
)

// Part is a stream to scan, or else word of something that cannot be inspected.
// One path can have several parts.
type Part struct {
	// Path leads to the part, as in "a.tar.gz!docs/b.zip!c.txt". The file chose
	// it, so it is no safer to show than Text, and comes as a Text part too.
	Path string
	// Text is valid until visit returns. Where the file is damaged or a limit is
	// reached it just ends, and an opaque part follows.
	Text io.Reader
	// Opaque is one of the reasons above, if Text is nil.
	Opaque string
}

// Limits bound the work that one file can cause. Zero means the default.
type Limits struct {
	// Depth is how many archives or compressions may lie inside each other: 8.
	Depth int
	// Bytes is how much may be unpacked, over all depths, counting what is read
	// from zip members too: 1 GiB.
	Bytes int64
	// Members is how many members all the archives may have: 20,000.
	Members int
	// Buffer is how much memory may hold zip files and UTF-16 texts that lie
	// inside archives, and so cannot be read in place: 32 MiB.
	Buffer int64
}

// Walk calls visit for each part of a file. It returns an error only if visit
// does, or if r cannot be read.
func Walk(name string, r io.ReaderAt, size int64, limits Limits, visit func(Part) error) (Kind, error) {
	w := newWalker(limits, visit)
	file := io.NewSectionReader(source{r, w}, 0, size)
	kind := w.file(name, io.NewSectionReader(file, 0, size), file)
	return kind, w.err
}

// Series returns a [Walk] for files that can be read only once. They share the limits.
func Series(limits Limits, visit func(Part) error) (walk func(name string, r io.Reader) error) {
	w := newWalker(limits, visit)
	return func(name string, r io.Reader) error {
		w.file(name, stream{r, w}, nil)
		return w.err
	}
}

// IsPlain reports whether a file that starts so is of the kind [Plain].
func IsPlain(start []byte) bool { return sniff(start[:min(len(start), sniffLen)]) == formatText }

func newWalker(limits Limits, visit func(Part) error) *walker {
	return &walker{visit: visit, left: Limits{
		Depth:   cmp.Or(limits.Depth, 8),
		Bytes:   cmp.Or(limits.Bytes, 1<<30),
		Members: cmp.Or(limits.Members, 20000),
		Buffer:  cmp.Or(limits.Buffer, 32<<20),
	}}
}

type walker struct {
	visit func(Part) error
	left  Limits
	// spent is set once the limit on bytes or members is reached.
	spent bool
	err   error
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

func (w *walker) stopped() bool { return w.err != nil || w.spent }

func (w *walker) emit(p Part) {
	if w.err == nil {
		w.err = cmp.Or(w.visit(p), w.err)
	}
}

func (w *walker) text(path string, r io.Reader) { w.emit(Part{Path: path, Text: r}) }
func (w *walker) opaque(path, reason string)    { w.emit(Part{Path: path, Opaque: reason}) }

// notes gives names and comments as one part, a line each.
func (w *walker) notes(path string, notes ...string) {
	if text := strings.Trim(strings.Join(notes, "\n"), "\n"); text != "" {
		w.text(path, strings.NewReader(text))
	}
}

// file walks one file. If it can be read at any offset, at is set.
func (w *walker) file(path string, r io.Reader, at *io.SectionReader) Kind {
	in := bufio.NewReaderSize(r, sniffLen)
	head, _ := in.Peek(sniffLen) // Inner readers only end, and source keeps its own error.
	f := sniff(head)
	if f.container() {
		if w.left.Depth == 0 {
			w.opaque(path, Limit)
			return Packed
		}
		w.left.Depth--
		defer func() { w.left.Depth++ }()
	}
	switch f {
	case formatText:
		w.text(path, in)
		return Plain
	case formatZip:
		w.zip(path, in, at)
	case formatTar:
		w.tar(path, in)
	case formatGzip:
		w.gzip(path, in)
	case formatBzip2:
		w.bzip2(path, in)
	case formatUTF16LE, formatUTF16BE:
		w.utf16(path, in, at, f)
	default:
		// Strings in it can still be found, though finding none proves nothing.
		w.text(path, in)
		w.opaque(path, f.reason())
	}
	return Packed
}

// utf16 gives the raw bytes too, since text in another encoding may have been appended.
func (w *walker) utf16(path string, in io.Reader, at *io.SectionReader, f format) {
	if at == nil {
		w.whole(path, in, func(at *io.SectionReader) { w.utf16(path, nil, at, f) })
		return
	}
	w.text(path, fromUTF16(io.NewSectionReader(at, 0, at.Size()), f))
	w.text(path, io.NewSectionReader(at, 0, at.Size()))
}

// whole keeps a stream in memory while it is used, or reports that it does not fit.
func (w *walker) whole(path string, in io.Reader, use func(*io.SectionReader)) {
	kept, _ := io.ReadAll(io.LimitReader(in, w.left.Buffer+1)) // Inner readers only end.
	size := int64(len(kept))
	if size > w.left.Buffer {
		w.text(path, io.MultiReader(bytes.NewReader(kept), in))
		w.opaque(path, Limit)
		return
	}
	w.left.Buffer -= size
	use(io.NewSectionReader(bytes.NewReader(kept), 0, size))
	w.left.Buffer += size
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
	reason string
}

func (m *metered) Read(p []byte) (int, error) {
	if m.done || m.w.spent {
		return 0, io.EOF
	}
	n, err := m.r.Read(p)
	if m.w.left.Bytes -= int64(n); m.w.left.Bytes < 0 && !m.w.spent {
		m.w.spent, m.reason = true, Limit
	}
	if m.done = err != nil; m.done && !errors.Is(err, io.EOF) && !m.w.spent {
		m.reason = Corrupt
	}
	return n, nil
}

// admit counts a member against the limit.
func (w *walker) admit(archive string) bool {
	if w.left.Members--; w.left.Members < 0 && !w.spent {
		w.spent = true
		w.opaque(archive, Limit)
	}
	return !w.stopped()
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
