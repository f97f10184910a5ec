// Package format recognises a file by its first bytes. Its name has no say.
package format

import (
	"bytes"
	"compress/zlib"
	"encoding/binary"
	"errors"
	"io"
	"strings"
	"unicode/utf8"
)

// SniffLen is how much of a file decides its format.
const SniffLen = 8 << 10

// Format is a kind of file.
type Format int

// The formats. Those from Zip on hold other files.
const (
	Text Format = iota
	UTF16LE
	UTF16BE
	Image
	Binary
	Encrypted
	// UnknownCompression is a compression that has no reader here.
	UnknownCompression
	// Compound is the container of old Microsoft Office files, and of encrypted new ones.
	Compound

	Zip
	Tar
	Gzip
	Zlib
	Bzip2
	XZ
	LZMA
	Zstd
	LZ4
	PDF
	Parquet
	ArrowFile
	ArrowStream
	SQLite
	// Multipart is a form with a file in it, as an HTTP client sends one.
	Multipart
	// XLSX and ODS are zip files, which [Sniff] does not tell from others.
	XLSX
	ODS
)

// IsContainer reports whether a file of this format can hold other files.
func (f Format) IsContainer() bool { return f >= Zip }

var signatures = []struct {
	offset int
	magic  string
	format Format
}{
	{0, "PK\x03\x04", Zip},
	{0, "PK\x05\x06", Zip},
	{4, "1AY&SY", Bzip2},
	{257, "ustar\x00", Tar},
	{257, "ustar  \x00", Tar},
	{0, "\xFD7zXZ\x00", XZ},
	{0, "\x28\xB5\x2F\xFD", Zstd},
	{0, "\x50\x2A\x4D\x18", Zstd}, // a skippable frame, with which pzstd starts
	{0, "\x04\x22\x4D\x18", LZ4},
	{0, "\x02\x21\x4C\x18", LZ4}, // the legacy frame
	{0, "PAR1\x15", Parquet},
	{0, "ARROW1\x00\x00", ArrowFile},
	{0, "SQLite format 3\x00", SQLite},
	{0, "\xD0\xCF\x11\xE0\xA1\xB1\x1A\xE1", Compound},
	{0, "\x89PNG", Image},
	{0, "\xFF\xD8\xFF", Image},
	{0, "GIF87a", Image},
	{0, "GIF89a", Image},
	{0, "II*\x00", Image},
	{0, "MM\x00*", Image},
	{8, "WEBPVP8", Image},
	{0, "7z\xBC\xAF\x27\x1C", UnknownCompression},
	{0, "Rar!\x1A\x07", UnknownCompression},
	{0, "LZIP\x01", UnknownCompression},
	{0, "\x89LZO\x00", UnknownCompression},
	{0, "MSCF\x00\x00\x00\x00", UnknownCompression}, // cabinet
	{0, "\xFF\x06\x00\x00sNaPpY", UnknownCompression},
	{0, "\x1F\x9D\x90", UnknownCompression}, // compress(1)
	{0, "age-encryption.org/v1\n", Encrypted},
	{0, "-----BEGIN AGE ENCRYPTED FILE-----", Encrypted},
	{0, "-----BEGIN PGP MESSAGE-----", Encrypted},
	{0, "\x8C\x0D\x04\x09", Encrypted}, // gpg --symmetric
	{0, "Salted__", Encrypted},
	{0, "\xFF\xFE\x00\x00", Binary}, // UTF-32
	{0, "\xFF\xFE", UTF16LE},
	{0, "\xFE\xFF", UTF16BE},
}

// Sniff returns the format of a file that starts with head.
func Sniff(head []byte) Format {
	head = head[:min(len(head), SniffLen)]
	for _, s := range signatures {
		if len(head) > s.offset && head[s.offset] == s.magic[0] && hasPrefix(head[s.offset:], s.magic) {
			return s.format
		}
	}
	if f := probe(head); f != Binary {
		return f
	}
	return encoding(head)
}

// probe recognises the formats whose signatures are too short to trust, or which have none.
func probe(head []byte) Format {
	switch {
	case hasPrefix(bytes.TrimLeft(bytes.TrimPrefix(head, []byte("\uFEFF")), " \r\n"), "%PDF-"):
		return PDF
	case hasPrefix(head, "\x1F\x8B\x08") && len(head) > 3 && head[3] < 0x20:
		return Gzip
	case isZlib(head):
		return Zlib
	case hasPrefix(head, "\x5D\x00\x00") && len(head) > 13 && hasPrefix(head[5:], "\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF\x00"):
		return LZMA
	case isArrowStream(head):
		return ArrowStream
	case hasPrefix(head, "PARE") && encoding(head) == Binary: // Parquet with an encrypted footer
		return Encrypted
	case hasPrefix(head, "PAR1") && encoding(head) == Binary: // Parquet that starts with an encrypted column
		return Parquet
	case hasPrefix(head, "#!") && hasPrefix(head[bytes.IndexByte(head, '\n')+1:], "PK\x03\x04"): // a Python zipapp
		return Zip
	case isUpload(head):
		return Multipart
	}
	return Binary
}

// isUpload reports whether head starts a multipart form that is more than plain text.
func isUpload(head []byte) bool {
	if !hasPrefix(head, "--") {
		return false
	}
	_, headers, _ := bytes.Cut(head, []byte("\r\n"))
	if !hasPrefix(bytes.ToLower(headers), "content-") {
		return false
	}
	return encoding(head) != Text || bytes.Contains(head, []byte("\r\n\r\n%PDF-"))
}

func hasPrefix(b []byte, prefix string) bool {
	return len(b) >= len(prefix) && string(b[:len(prefix)]) == prefix
}

// encoding tells text from UTF-16 with no byte order mark, and both from binary data.
func encoding(head []byte) Format {
	var zeros [2]int
	controls := 0
	for i, b := range head {
		if b == 0 {
			zeros[i%2]++
		} else if b < ' ' && !strings.ContainsRune("\a\b\t\n\v\f\r\x1B", rune(b)) {
			controls++
		}
	}
	fewControls := controls*50 <= len(head)
	switch {
	case zeros == [2]int{} && (fewControls || utf8.Valid(head)):
		return Text
	case zeros[0] == 0 && zeros[1]*3 > len(head) && fewControls:
		return UTF16LE
	case zeros[1] == 0 && zeros[0]*3 > len(head) && fewControls:
		return UTF16BE
	default:
		return Binary
	}
}

// isZlib inflates the head, since one binary file in 2,000 starts with a valid zlib header.
func isZlib(head []byte) bool {
	if !hasPrefix(head, "\x78") || utf8.Valid(head[:min(len(head), 64)]) {
		return false
	}
	z, err := zlib.NewReader(bytes.NewReader(head))
	if err != nil {
		return false
	}
	_, err = io.CopyN(io.Discard, z, 64<<10)
	return err == nil || errors.Is(err, io.EOF) || (errors.Is(err, io.ErrUnexpectedEOF) && len(head) == SniffLen)
}

// isArrowStream looks for a continuation marker, a length, and a flatbuffer whose header is a schema.
func isArrowStream(head []byte) bool {
	if len(head) < 32 || !hasPrefix(head, "\xFF\xFF\xFF\xFF") {
		return false
	}
	le, message := binary.LittleEndian, head[8:]
	table := int64(le.Uint32(message))
	if le.Uint32(head[4:])%8 != 0 || table < 4 || table+4 > int64(len(message)) {
		return false
	}
	vtable := table - int64(int32(le.Uint32(message[table:])))
	if vtable < 4 || vtable+8 > int64(len(message)) {
		return false
	}
	const schema = 1
	headerType := table + int64(le.Uint16(message[vtable+6:]))
	return headerType > table && headerType < int64(len(message)) && message[headerType] == schema
}

// IsSheetPart reports whether a member of an [XLSX] or [ODS] file holds its cells.
func (f Format) IsSheetPart(name string) bool {
	switch f {
	case XLSX:
		return name == SharedStrings || (strings.HasPrefix(name, "xl/worksheets/") && strings.HasSuffix(name, ".xml"))
	case ODS:
		return name == "content.xml"
	default:
		return false
	}
}

// SharedStrings is the member of an [XLSX] file that holds the text of its cells.
const SharedStrings = "xl/sharedStrings.xml"
