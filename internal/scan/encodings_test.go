package scan

import (
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"
)

func toBase64(s string) string { return base64.StdEncoding.EncodeToString([]byte(s)) }

func wrap(s string, width int, lineEnd string) string {
	var out strings.Builder
	for line := range slices.Chunk([]byte(s), width) {
		out.WriteString(string(line) + lineEnd)
	}
	return out.String()
}

func eachByte(format, s string) string {
	var out strings.Builder
	for _, b := range []byte(s) {
		fmt.Fprintf(&out, format, b)
	}
	return out.String()
}

type encoding struct {
	name   string
	encode func(string) string
}

var encodings = []encoding{
	{"base64", toBase64},
	{"base64 shifted by one", func(s string) string { return toBase64(" " + s) }},
	{"base64 shifted by two", func(s string) string { return toBase64("  " + s) }},
	{"base64 for URLs", func(s string) string { return "/a/" + base64.RawURLEncoding.EncodeToString([]byte("??? "+s)) }},
	{"base64 wrapped", func(s string) string { return wrap(toBase64(strings.Repeat("filler ", 6)+s), 76, "\r\n") }},
	{"base64 twice", func(s string) string { return toBase64(toBase64(s)) }},
	{"hex", func(s string) string { return hex.EncodeToString([]byte(s)) }},
	{"hex wrapped", func(s string) string { return wrap(eachByte("%02X", s), 60, "\n") }},
	{"percent", func(s string) string { return eachByte("%%%02X", s) }},
	{"JSON escapes", func(s string) string { return eachByte(`\u%04x`, s) }},
	{"JSON twice", func(s string) string { return strconv.Quote(strconv.Quote("\n" + s + "\n")) }},
	{"colour", func(s string) string { return s[:len(s)/2] + "\x1b[01;31m\x1b[K" + s[len(s)/2:] + "\x1b[m" }},
	{"rainbow", func(s string) string { return eachByte("\x1b[38;5;9m%c", s) }},
	{"UTF-16", func(s string) string {
		var out []byte
		for _, unit := range utf16.Encode([]rune(s)) {
			out = append(out, byte(unit), byte(unit>>8))
		}
		return string(out)
	}},
}

// fragments are the pieces that sit at the edges of the scanner's decisions.
var fragments = []string{
	"\x1b", "\x1b[", "\x1b[0m", "%", "%4", "%41", `\`, `\\`, `\n`, `\u00`, `\ud83d`, `\ude00`, `\u001b[1m`, `"`, "\n", "\r\n", " ", "\x00", "é", "\xff",
	"@", ".", "-", "=", ":", "4111", " 1111", "key", "password: ", "Bearer ", "://", "[REDACTED:", "[REDACTED:card]", "-----BEGIN ", "eyJ", "aGVsbG8gd29y", "6865",
}

// medley returns findings, near misses and ordinary text, run together.
func (g generator) medley(pieces int) []byte {
	var out []byte
	for range pieces {
		var piece string
		switch g.IntN(9) {
		case 8:
			piece = "\n" + g.table()
		case 0:
			piece = g.vendorSample().text
		case 1:
			piece = g.otherSecret().text
		case 2:
			piece = g.personal(pick(g, personalClasses...)).text
		case 3:
			piece = g.logLine()
		default:
			piece = pick(g, fragments...)
		}
		if g.IntN(5) == 0 {
			cut := g.IntN(len(piece) + 1)
			piece = piece[:cut] + pick(g, fragments...) + piece[cut:]
		}
		for len(piece) < 300 && g.IntN(4) == 0 {
			piece = pick(g, encodings...).encode(piece)
		}
		if g.IntN(6) == 0 {
			piece = piece[:g.IntN(len(piece)+1)]
		}
		out = append(append(out, piece...), pick(g, "", " ", "\n")...)
	}
	return out
}
