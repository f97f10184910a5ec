package unpack

import (
	"bufio"
	"bytes"
	"html"
	"io"
	"slices"
)

var (
	// breaks names the elements of office documents that part one text from the next.
	breaks = []string{"p", "br", "cr", "tab", "si", "is", "line-break"}
	// runs names those that hold a piece of a text, which may go on in the next.
	runs = []string{"t", "span", "a", "delText", "instrText"}
)

// xmlText gives the character data of XML, with a word that is split across
// runs of formatting whole again. Unlike encoding/xml it holds no
// token whole, so a huge one costs no memory, and bad XML does not stop it.
type xmlText struct {
	in     *bufio.Reader
	out    bytes.Buffer
	inText bool // there has been text since the last tag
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
		x.inText = b != '<'
	}
	return x.out.Read(p)
}

func (x *xmlText) tag() {
	head, _ := x.in.Peek(32) // A short head is a tag cut off by the end.
	name := bytes.TrimPrefix(head, []byte("/"))
	if end := bytes.IndexAny(name, " \t\r\n/>"); end >= 0 {
		name = name[:end]
	}
	local := string(name[bytes.IndexByte(name, ':')+1:])
	endsValue := x.inText && bytes.HasPrefix(head, []byte("/")) && !slices.Contains(runs, local)
	if string(name) == "text:s" {
		x.out.WriteByte(' ')
	} else if endsValue || slices.Contains(breaks, local) {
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
