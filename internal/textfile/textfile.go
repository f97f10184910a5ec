// Package textfile reads text as people's editors save it. It imports nothing
// of Sluice.
package textfile

import (
	"bytes"
	"os"

	"golang.org/x/text/encoding/unicode"
)

// Read returns a file's content as [Clean] leaves it.
func Read(path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	return Clean(data), err
}

// Clean returns text as UTF-8 with no byte-order mark and LF line ends.
// UTF-16 is recognised by its mark.
func Clean(data []byte) []byte {
	if bytes.HasPrefix(data, []byte{0xFF, 0xFE}) || bytes.HasPrefix(data, []byte{0xFE, 0xFF}) {
		if decoded, err := unicode.UTF16(unicode.LittleEndian, unicode.ExpectBOM).NewDecoder().Bytes(data); err == nil {
			data = decoded
		}
	}
	data = bytes.TrimPrefix(data, []byte("\uFEFF"))
	if bytes.Contains(data, []byte("\r\n")) {
		data = bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n"))
	}
	return data
}
