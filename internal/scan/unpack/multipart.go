package unpack

import (
	"bufio"
	"io"
	"mime/multipart"
	"strings"

	"github.com/sluice-run/sluice/internal/scan/unpack/internal/format"
)

// multipart opens the files of a form. The raw bytes have its headers and its text.
func (w *walker) multipart(path string, at *io.SectionReader) {
	w.text(path, io.NewSectionReader(at, 0, at.Size()))
	first, _ := bufio.NewReader(io.NewSectionReader(at, 2, format.SniffLen)).ReadString('\n') // Sniffing has seen this line.
	form := multipart.NewReader(io.NewSectionReader(at, 0, at.Size()), strings.TrimSpace(first))
	for w.admit(path) {
		part, err := form.NextRawPart()
		if err != nil {
			if err != io.EOF { // It is wrapped if the form is cut short.
				w.damaged(path)
			}
			return
		}
		in := bufio.NewReaderSize(part, format.SniffLen)
		head, _ := in.Peek(format.SniffLen) // If the part is cut short, the next one fails too.
		switch f := format.Sniff(head); f {
		case format.Text:
		case format.Image, format.Binary:
			w.opaque(path, f.Reason())
		default:
			w.member(inside(path, part.FileName()), in)
		}
	}
}
