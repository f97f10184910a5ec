// Package decode sees through the encodings that programs put on their output,
// and maps what it decodes back to the bytes that it came from. Whether a byte
// is part of an encoding depends only on the bytes near it, so decoding can
// start anywhere in a stream. It imports scan/match.
package decode

import (
	"bytes"
	"sort"
	"unicode/utf16"
	"unicode/utf8"
)

const (
	maxColourParams = 48
	// maxBackslashes covers JSON inside JSON inside JSON.
	maxBackslashes = 7
	incomplete     = -1
)

// Edit is one escape: raw[RawFrom:RawTo] became Text[From:To].
type Edit struct{ RawFrom, RawTo, From, To int }

// Unescaped is a text without its colour codes, and with its percent and
// backslash escapes decoded.
type Unescaped struct {
	Text  []byte
	Edits []Edit
	// RawLen is how much of the raw text was used. An escape that has begun and
	// not ended is left for later.
	RawLen int
	buf    []byte
	near   int
}

// Reset decodes raw. Where there is no escape, Text is raw itself.
func (u *Unescaped) Reset(raw []byte, final bool) {
	u.Edits, u.RawLen, u.near = u.Edits[:0], len(raw), 0
	out, copied := u.buf[:0], 0
	colour, percent, slash := -1, -1, -1
	for pos := 0; ; {
		// Escapes often come in rows, where searching for the next is a waste.
		if pos == len(raw) || raw[pos] != '\\' && raw[pos] != '%' {
			colour, percent, slash = seek(raw, pos, colour, 0x1B), seek(raw, pos, percent, '%'), seek(raw, pos, slash, '\\')
			if pos = min(colour, percent, slash); pos == len(raw) {
				break
			}
		}
		var buf [utf8.UTFMax]byte
		value, size := unescape(buf[:0], raw[pos:], final)
		if size == incomplete {
			u.RawLen = pos
			break
		}
		if size == 0 {
			pos++
			continue
		}
		if copied < pos {
			out = append(out, raw[copied:pos]...)
		}
		u.Edits = append(u.Edits, Edit{pos, pos + size, len(out), len(out) + len(value)})
		for _, b := range value { //nolint:staticcheck // For a byte or two, this is cheaper than a copy.
			out = append(out, b)
		}
		pos += size
		copied = pos
	}
	if len(u.Edits) == 0 {
		u.Text = raw[:u.RawLen]
		return
	}
	u.buf = append(out, raw[copied:u.RawLen]...)
	u.Text = u.buf
}

// seek returns the position of the first b from pos on, given the last answer.
func seek(raw []byte, pos, last int, b byte) int {
	if last >= pos {
		return last
	}
	if i := bytes.IndexByte(raw[pos:], b); i >= 0 {
		return pos + i
	}
	return len(raw)
}

// RawStart returns where the byte at pos begins in the raw text.
func (u *Unescaped) RawStart(pos int) int {
	i := sort.Search(len(u.Edits), func(i int) bool { return u.Edits[i].From > pos })
	if i == 0 {
		return pos
	}
	e := u.Edits[i-1]
	if pos < e.To {
		return e.RawFrom
	}
	return e.RawTo + pos - e.To
}

// RawEnd returns where the byte before pos ends in the raw text.
func (u *Unescaped) RawEnd(pos int) int {
	i := sort.Search(len(u.Edits), func(i int) bool { return u.Edits[i].From >= pos })
	if i == 0 {
		return pos
	}
	e := u.Edits[i-1]
	return e.RawTo + max(0, pos-e.To)
}

// Position returns the place in Text of a raw position.
func (u *Unescaped) Position(raw int) int {
	raw = min(raw, u.RawLen)
	i := u.firstPast(raw)
	switch {
	case i < len(u.Edits) && u.Edits[i].RawFrom <= raw:
		return u.Edits[i].From
	case i == 0:
		return raw
	default:
		return u.Edits[i-1].To + raw - u.Edits[i-1].RawTo
	}
}

// Touches reports whether an escape overlaps the raw positions from to to, both included.
func (u *Unescaped) Touches(from, to int) bool {
	i := u.firstPast(from)
	return i < len(u.Edits) && u.Edits[i].RawFrom <= to
}

// firstPast returns the first edit that ends after raw. Callers move through
// the text in order, so it walks from its last answer.
func (u *Unescaped) firstPast(raw int) int {
	for u.near > 0 && u.Edits[u.near-1].RawTo > raw {
		u.near--
	}
	for u.near < len(u.Edits) && u.Edits[u.near].RawTo <= raw {
		u.near++
	}
	return u.near
}

// unescape appends the value of the escape that starts s, and returns its
// length in s: 0 if there is none, incomplete if more text must tell.
func unescape(dst, s []byte, final bool) (value []byte, size int) {
	switch s[0] {
	case '%':
		if r, n := hexNumber(s[1:], 2); n > 0 {
			return append(dst, byte(r)), 3
		} else if size = n; n == 0 {
			return nil, 0
		}
	case '\\':
		value, size = backslash(dst, s, final)
	default:
		size = colourCode(s)
	}
	if size == incomplete && final {
		size = 0
	}
	return value, size
}

// colourCode measures a code that sets a colour or erases to the line's end,
// or the "ESC ( B" with which tput resets.
func colourCode(s []byte) int {
	switch {
	case len(s) == 1 || len(s) == 2 && s[1] == '(':
		return incomplete
	case s[1] == '(' && s[2] == 'B':
		return 3
	case s[1] != '[':
		return 0
	}
	return colourParams(s, 2)
}

func colourParams(s []byte, from int) int {
	for i := from; i < from+maxColourParams; i++ {
		switch {
		case i == len(s):
			return incomplete
		case s[i] == 'm' || s[i] == 'K':
			return i + 1
		case s[i] < '0' || s[i] > ';':
			return 0
		}
	}
	return 0
}

// backslash reads a run of backslashes as one. That sees through repeated
// escaping, and needs no count of the backslashes before s.
func backslash(dst, s []byte, final bool) ([]byte, int) {
	n := 1
	for n < len(s) && s[n] == '\\' {
		if n++; n > maxBackslashes {
			return nil, 0
		}
	}
	if n == len(s) {
		return nil, incomplete
	}
	digits := 4
	switch s[n] {
	case 'n':
		return append(dst, '\n'), n + 1
	case 'r':
		return append(dst, '\r'), n + 1
	case 't':
		return append(dst, '\t'), n + 1
	case '"', '\'', '/':
		return append(dst, s[n]), n + 1
	case 'x':
		digits = 2
	case 'u':
	default:
		return nil, 0
	}
	r, size := hexNumber(s[n+1:], digits)
	if size <= 0 {
		return nil, size
	}
	n += 1 + digits
	rest := s[n:]
	switch {
	case r == 0x1B: // a colour code, itself escaped
		size = incomplete
		if len(rest) > 0 {
			if size = 0; rest[0] == '[' {
				size = colourParams(s, n+1)
			}
		}
		return nil, size
	case digits == 2:
		return append(dst, byte(r)), n
	case utf16.IsSurrogate(r):
		if len(rest) < 2 && !final && bytes.HasPrefix([]byte(`\u`), rest) {
			return nil, incomplete
		}
		if !bytes.HasPrefix(rest, []byte(`\u`)) {
			return nil, 0
		}
		low, size := hexNumber(rest[2:], 4)
		if size <= 0 {
			return nil, size
		}
		if r = utf16.DecodeRune(r, low); r == utf8.RuneError {
			return nil, 0
		}
		n += 6
	}
	return utf8.AppendRune(dst, r), n
}

func hexNumber(s []byte, digits int) (r rune, size int) {
	for i := range digits {
		if i == len(s) {
			return 0, incomplete
		}
		v := hexValues[s[i]]
		if v < 0 {
			return 0, 0
		}
		r = r<<4 | rune(v)
	}
	return r, digits
}
