package unpack

import (
	"archive/tar"
	"bufio"
	"compress/bzip2"
	"compress/gzip"
	"compress/zlib"
	"errors"
	"io"
	"maps"
	"slices"
)

func (w *walker) tar(path string, in *bufio.Reader) {
	archive := tar.NewReader(in)
	for {
		h, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil && !errors.Is(err, tar.ErrInsecurePath) {
			w.damaged(path)
			break
		}
		if !w.admit(path) {
			return
		}
		notes := []string{h.Name, h.Linkname, h.Uname, h.Gname}
		for _, key := range slices.Sorted(maps.Keys(h.PAXRecords)) {
			if key != "path" && key != "linkpath" {
				notes = append(notes, key+"="+h.PAXRecords[key])
			}
		}
		w.notes(inside(path, h.Name), notes...)
		if h.Size > 0 {
			w.member(inside(path, h.Name), archive)
		}
	}
	w.trailer(path, in)
}

// trailer walks what follows the end of an archive, apart from padding.
func (w *walker) trailer(path string, in *bufio.Reader) {
	for !w.stopped() {
		b, err := in.ReadByte()
		if err != nil {
			return
		}
		if b != 0 {
			_ = in.UnreadByte() // It cannot fail after ReadByte.
			w.file(path, in, nil)
			return
		}
	}
}

// gzip reads the members of a gzip file as one stream, as gunzip does.
func (w *walker) gzip(path string, in *bufio.Reader) {
	members := &gzipMembers{in: in}
	w.member(path, members)
	w.notes(path, string(members.notes))
	if members.tooMany {
		w.opaque(path, Limit)
	}
	w.trailer(path, in)
}

// gzipMembers keeps each member's header, which gzip.Reader would drop.
type gzipMembers struct {
	in      *bufio.Reader
	z       gzip.Reader
	open    bool
	notes   []byte
	tooMany bool
}

func (g *gzipMembers) Read(p []byte) (int, error) {
	for {
		// An empty member gives nothing, and a reader must not do that for long.
		if n, err := g.read(p); n > 0 || err != nil || len(p) == 0 {
			return n, err
		}
	}
}

func (g *gzipMembers) read(p []byte) (int, error) {
	if !g.open {
		if magic, _ := g.in.Peek(2); string(magic) != "\x1F\x8B" {
			return 0, io.EOF
		}
		if err := g.z.Reset(g.in); err != nil {
			return 0, gzip.ErrHeader
		}
		g.z.Multistream(false)
		g.open = true
		g.note(g.z.Name, g.z.Comment, string(g.z.Extra))
	}
	n, err := g.z.Read(p)
	if errors.Is(err, io.EOF) {
		g.open, err = false, nil
	}
	return n, err
}

func (g *gzipMembers) note(notes ...string) {
	for _, note := range notes {
		if len(g.notes)+len(note) > 1<<20 {
			g.tooMany = true
		} else if note != "" {
			g.notes = append(append(g.notes, note...), '\n')
		}
	}
}

func (w *walker) bzip2(path string, in *bufio.Reader) {
	w.member(path, bzip2.NewReader(in))
}

func (w *walker) zlib(path string, in *bufio.Reader) {
	z, err := zlib.NewReader(in)
	if err != nil {
		w.damaged(path)
		return
	}
	w.member(path, z)
	w.trailer(path, in)
}
