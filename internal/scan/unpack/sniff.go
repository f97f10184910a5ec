package unpack

import (
	"bytes"
	"io"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// sniffLen is how much of a file decides its format. Its name has no say.
const sniffLen = 8 << 10

type format int

const (
	formatText format = iota
	formatUTF16LE
	formatUTF16BE
	formatImage
	formatBinary
	formatEncrypted
	formatCompressed
	formatZip
	formatTar
	formatGzip
	formatBzip2
)

func (f format) container() bool { return f >= formatZip }

func (f format) reason() string {
	switch f {
	case formatImage:
		return Image
	case formatEncrypted:
		return Encrypted
	case formatCompressed:
		return Compression
	default:
		return Binary
	}
}

var signatures = []struct {
	offset int
	magic  string
	format format
}{
	{0, "PK\x03\x04", formatZip},
	{0, "PK\x05\x06", formatZip},
	{0, "\x1F\x8B\x08", formatGzip},
	{4, "1AY&SY", formatBzip2},
	{257, "ustar\x00", formatTar},
	{257, "ustar  \x00", formatTar},
	{0, "\x89PNG", formatImage},
	{0, "\xFF\xD8\xFF", formatImage},
	{0, "GIF87a", formatImage},
	{0, "GIF89a", formatImage},
	{0, "II*\x00", formatImage},
	{0, "MM\x00*", formatImage},
	{8, "WEBPVP8", formatImage},
	{0, "\xFD7zXZ\x00", formatCompressed},
	{0, "\x28\xB5\x2F\xFD", formatCompressed},
	{0, "\x04\x22\x4D\x18", formatCompressed},
	{0, "7z\xBC\xAF\x27\x1C", formatCompressed},
	{0, "Rar!\x1A\x07", formatCompressed},
	{0, "age-encryption.org/v1\n", formatEncrypted},
	{0, "-----BEGIN PGP MESSAGE-----", formatEncrypted},
	{0, "Salted__", formatEncrypted},
	{0, "%PDF-", formatBinary},
	{0, "\xFF\xFE\x00\x00", formatBinary}, // UTF-32
	{0, "\xFF\xFE", formatUTF16LE},
	{0, "\xFE\xFF", formatUTF16BE},
}

func sniff(head []byte) format {
	for _, s := range signatures {
		if len(head) > s.offset && bytes.HasPrefix(head[s.offset:], []byte(s.magic)) {
			return s.format
		}
	}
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
		return formatText
	case zeros[0] == 0 && zeros[1]*3 > len(head) && fewControls:
		return formatUTF16LE
	case zeros[1] == 0 && zeros[0]*3 > len(head) && fewControls:
		return formatUTF16BE
	default:
		return formatBinary
	}
}

func fromUTF16(r io.Reader, f format) io.Reader {
	order := unicode.LittleEndian
	if f == formatUTF16BE {
		order = unicode.BigEndian
	}
	return transform.NewReader(r, unicode.UTF16(order, unicode.UseBOM).NewDecoder())
}
