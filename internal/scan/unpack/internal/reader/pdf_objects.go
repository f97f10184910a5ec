package reader

import (
	"bytes"
	"cmp"
	"compress/zlib"
	"encoding/hex"
	"io"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/unicode"

	"github.com/sluice-run/sluice/internal/scan/unpack/internal/format"
)

// A pdfObject is what matters here of one object's dictionaries.
type pdfObject struct {
	// key is the last name, and field is the name of a form field.
	key, field          string
	length              int
	isMetadata, isFlate bool
}

// readPDFObjects writes each string of a PDF with its key. It reads only what PDFium writes: there, nothing
// is encrypted or in an object stream, keys are sorted, and a stream's length is in its dictionary.
func readPDFObjects(out *output, pdf []byte) {
	var o pdfObject
	for len(pdf) > 0 {
		var text []byte
		switch {
		case pdf[0] == '/':
			pdf = o.name(out, pdf[1:])
		case pdf[0] == '(':
			text, pdf = literalString(pdf[1:])
			o.write(out, text)
		case bytes.HasPrefix(pdf, []byte("<<")):
			pdf = pdf[2:]
		case pdf[0] == '<':
			text, pdf, _ = bytes.Cut(pdf[1:], []byte(">"))
			text, _ = hex.AppendDecode(nil, text) // PDFium writes whole pairs of digits.
			o.write(out, text)
		case bytes.HasPrefix(pdf, []byte("stream\r\n")):
			pdf = pdf[len("stream\r\n"):]
			size := min(o.length, len(pdf))
			o.stream(out, pdf[:size])
			pdf = pdf[size:]
		case bytes.HasPrefix(pdf, []byte("endstream")):
			pdf = pdf[len("endstream"):]
		case bytes.HasPrefix(pdf, []byte("endobj")):
			o, pdf = pdfObject{}, pdf[len("endobj"):]
		default:
			pdf = pdf[1:]
		}
	}
}

// pdfToken splits off a name or a number.
func pdfToken(pdf []byte) (token string, rest []byte) {
	end := bytes.IndexAny(pdf, " \r\n/()<>[]")
	if end < 0 {
		end = len(pdf)
	}
	return string(pdf[:end]), pdf[end:]
}

func (o *pdfObject) name(out *output, pdf []byte) (rest []byte) {
	name, rest := pdfToken(pdf)
	switch {
	case name == "Length":
		number, _ := pdfToken(bytes.TrimLeft(rest, " "))
		length, _ := strconv.Atoi(number) // Without one, the stream is read as objects.
		o.length = max(length, 0)
	case name == "FlateDecode":
		o.isFlate = true
	case name == "Metadata" && o.key == "Type":
		o.isMetadata = true
	case name == "Image" && o.key == "Subtype":
		out.uninspected(format.ReasonImage)
	}
	o.key = name
	return rest
}

func (o *pdfObject) write(out *output, raw []byte) {
	text := string(raw)
	if strings.HasPrefix(text, "\xFE\xFF") || strings.HasPrefix(text, "\xFF\xFE") {
		text, _ = unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewDecoder().String(text) // What is invalid is replaced.
	}
	key := o.key
	switch key {
	case "T":
		o.field = text
	case "V", "DV":
		key = cmp.Or(o.field, key)
	}
	out.pair("objects", key, text)
}

func (o *pdfObject) stream(out *output, data []byte) {
	if !o.isMetadata {
		return
	}
	if o.isFlate {
		z, err := zlib.NewReader(bytes.NewReader(data))
		if err == nil {
			data, err = io.ReadAll(z)
		}
		if err != nil {
			out.uninspected(format.ReasonCorrupt)
		}
	}
	out.line("metadata", string(data))
}

// literalString reads up to the closing bracket. PDFium escapes brackets, backslashes and line ends, and nothing else.
func literalString(pdf []byte) (text, rest []byte) {
	for i := 0; i < len(pdf); i++ {
		c := pdf[i]
		if c == ')' {
			return text, pdf[i+1:]
		}
		if c == '\\' && i+1 < len(pdf) {
			i++
			switch c = pdf[i]; c {
			case 'n':
				c = '\n'
			case 'r':
				c = '\r'
			}
		}
		text = append(text, c)
	}
	return text, nil
}
