package rules

import (
	"bytes"
	"slices"
	"unicode/utf8"
)

// Any finding withholds a whole image, archive or program, and a large one holds short words such as "pwd=" by chance.
// These checks tell such bytes from text, in any encoding that extends ASCII.

// isControl is true of the bytes that no text has. Colour codes and page breaks are text.
func isControl(b byte) bool {
	return b < ' ' && b != '\t' && b != '\n' && b != '\r' && b != '\f' && b != '\x1b'
}

// IsBinary reports whether data has a byte that no text has.
func IsBinary(data []byte) bool { return slices.ContainsFunc(data, isControl) }

// IsNoise reports whether a value has bytes that nobody types. Its last byte may be one that ends a string or a file.
func IsNoise(value []byte) bool {
	if len(value) > 0 && IsBinary(value[:len(value)-1]) {
		return true
	}
	if utf8.Valid(value) {
		return false
	}
	// An older encoding has a few letters past ASCII, or whole words of them. Random bytes go in and out of it.
	wide, changes := 0, 0
	for i, b := range value {
		if b >= utf8.RuneSelf {
			wide++
		}
		if i > 0 && (b >= utf8.RuneSelf) != (value[i-1] >= utf8.RuneSelf) {
			changes++
		}
	}
	return wide*3 > len(value) && changes >= 3
}

// isChance reports whether a value that is not UTF-8 stands among binary data.
func isChance(before, value []byte) bool { return !utf8.Valid(value) && IsBinary(before) }

// isByteTable reports whether a number among binary data is a run of bytes that happen to be digits.
// The outlines in a TrueType font have many, among signs such as "&". They run from "0" to "7", mostly in steps of one.
func isByteTable(m Match) bool {
	binary := IsBinary(m.Before) || len(m.Before)-len(bytes.TrimRight(m.Before, `!"#&'`)) >= 4
	if !binary || count(m.Value).digits < len(m.Value) {
		return false
	}
	near := 0
	for i := 1; i < len(m.Value); i++ {
		if m.Value[i]-m.Value[i-1]+1 <= 2 {
			near++
		}
	}
	outline := near*2 >= len(m.Value) && !bytes.ContainsAny(m.Value, "89")
	return len(m.Value) == 12 || outline && !slices.Contains(exampleNumbers["card"], string(m.Value))
}
