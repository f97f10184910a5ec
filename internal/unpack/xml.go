package unpack

import (
	"bufio"
	"bytes"
	"html"
	"io"
	"slices"
)

// breaks names the elements of office documents that part one text from the
// next: paragraphs, cells, shared strings and so on. All others are dropped, so
// that a word split across runs of formatting is whole again.
var breaks = []string{"p", "h", "br", "cr", "tab", "tc", "c", "si", "v", "f", "row", "line-break", "table-cell"}

// xmlText gives the character data of XML. Unlike encoding/xml it holds no
// token whole, so a huge one costs no memory, and bad XML does not stop it.
type xmlText struct {
	in  *bufio.Reader
	out bytes.Buffer
}

func newXMLText(r io.Reader) io.Reader { return &xmlText{in: bufio.NewReader(r)} }

func (x *xmlText) Read(p []byte) (int, error) {
	for x.out.Len() < len(p) {
		b, err := x.in.ReadByte()
		if err != nil {
			break
		}
		switch b {
		case '<':
			x.tag()
		case '&':
			x.entity()
		default:
			x.out.WriteByte(b)
		}
	}
	return x.out.Read(p)
}

func (x *xmlText) tag() {
	head, _ := x.in.Peek(32) // A short head is a tag cut off by the end.
	name := bytes.TrimPrefix(head, []byte("/"))
	if end := bytes.IndexAny(name, " \t\r\n/>"); end >= 0 {
		name = name[:end]
	}
	if string(name) == "text:s" {
		x.out.WriteByte(' ')
	} else if slices.Contains(breaks, string(name[bytes.IndexByte(name, ':')+1:])) {
		x.out.WriteByte('\n')
	}
	for {
		if _, err := x.in.ReadSlice('>'); err != bufio.ErrBufferFull { //nolint:errorlint // ReadSlice returns it bare.
			return
		}
	}
}

func (x *xmlText) entity() {
	head, _ := x.in.Peek(10)
	end := bytes.IndexByte(head, ';')
	if end < 0 || bytes.ContainsAny(head[:end], "<&") {
		x.out.WriteByte('&')
		return
	}
	x.out.WriteString(html.UnescapeString("&" + string(head[:end+1])))
	_, _ = x.in.Discard(end + 1) // They have been peeked.
}
