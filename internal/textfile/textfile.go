// Package textfile reads text as people's editors save it.
package textfile

import (
	"bytes"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Read returns a file's content as [Clean] leaves it.
func Read(path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	return Clean(data), err
}

// Clean is [Decode], and also turns CRLF line ends into LF.
func Clean(data []byte) []byte {
	return bytes.ReplaceAll(Decode(data), []byte("\r\n"), []byte("\n"))
}

// Decode drops a byte-order mark, and turns text that has UTF-16's mark into UTF-8.
// Bytes with no mark stay as they are.
func Decode(data []byte) []byte {
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), data) // Invalid UTF-16 becomes U+FFFD, and is no error.
	return text
}
