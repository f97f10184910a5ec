// Package screen reads a terminal's output as the text that a person would see. It tells text from control sequences,
// and follows the cursor only far enough to know whether one character is drawn right after another.
package screen

import (
	"bytes"
	"cmp"
	"strconv"
	"unicode/utf8"
)

// A Kind is what a piece of output does.
type Kind int

// The kinds.
const (
	// Incomplete is a sequence whose end has not come yet.
	Incomplete Kind = iota
	// Text is one byte of text, a tab or a line feed.
	Text
	// Gap takes up no output. It comes before text that is not drawn where the text before it ended.
	Gap
	// Move moves the cursor or erases.
	Move
	// Setting sets a colour or a mode, or does nothing.
	Setting
	// String holds text that is not drawn, such as a window's title or the target of a link.
	String
)

const (
	escape = 0x1B
	// What is longer than these is read as text, so that a sequence can hide little, and hold little back.
	maxParameters, maxDigits, maxString = 64, 5, 4 << 10
	farthest                            = 1 << 40
)

// A Token is the first piece of some output.
type Token struct {
	Kind Kind
	Size int
	// Byte is what Text or a Gap reads as.
	Byte byte
}

// IsText reports whether the token adds a byte to the text.
func (t Token) IsText() bool { return t.Kind == Text || t.Kind == Gap }

// A State is where the cursor is. Places count cells, row after row.
type State struct {
	// Cols is the terminal's width. Zero means 80.
	Cols int64
	// At is the cursor's place, After is where the last text ended, and Saved is where a program may put the cursor back.
	At, After, Saved int64
	// Erased says that something has been erased since the last text.
	Erased bool
}

// Finished reports whether the program has gone on from its last text to something else.
func (s *State) Finished() bool { return s.At != s.After || s.Erased }

// Next reads the token that raw begins with. With final set, none is incomplete.
func (s *State) Next(raw []byte, final bool) Token {
	cols := cmp.Or(s.Cols, 80)
	switch b := raw[0]; {
	case b == escape:
		if token := s.sequence(raw, cols); token.Kind != Text && (token.Kind != Incomplete || !final) {
			return token
		}
		return Token{Kind: Setting, Size: 1}
	case b == '\r':
		return s.move(s.At-s.At%cols, 1)
	case b == '\b':
		return s.move(s.At-1, 1)
	case b == '\n' || b == '\v' || b == '\f':
		s.At += cols
	case b == '\t':
		s.At += 8 - s.At%cols%8
	case b < ' ' || b == 0x7F:
		return Token{Kind: Setting, Size: 1}
	case s.At != s.After:
		gap := Token{Kind: Gap, Byte: '\n'}
		if s.At > s.After && s.At/cols == s.After/cols {
			gap.Byte = ' '
		}
		s.After = s.At
		return gap
	case utf8.RuneStart(b):
		s.At++
	}
	s.After, s.Erased = s.At, false
	return Token{Kind: Text, Size: 1, Byte: raw[0]}
}

func (s *State) move(to int64, size int) Token {
	s.At = min(max(to, 0), farthest)
	return Token{Kind: Move, Size: size}
}

// sequence reads what begins with an escape. It returns Text if that is no sequence.
func (s *State) sequence(raw []byte, cols int64) Token {
	if len(raw) < 2 {
		return Token{}
	}
	switch raw[1] {
	case '[':
		return s.control(raw, cols)
	case ']', 'P', '_', '^', 'X':
		return stringAt(raw)
	case '(', ')':
		if len(raw) < 3 {
			return Token{}
		}
		return Token{Kind: Setting, Size: 3}
	case '=', '>':
		return Token{Kind: Setting, Size: 2}
	case '7':
		s.Saved = s.At
		return Token{Kind: Setting, Size: 2}
	case '8':
		return s.move(s.Saved, 2)
	case 'M':
		return s.move(s.At-cols, 2)
	case 'D', 'E':
		return s.move(s.At+cols, 2)
	case 'c':
		return s.move(0, 2)
	}
	return Token{Kind: Text}
}

func stringAt(raw []byte) Token {
	raw = raw[:min(len(raw), maxString)]
	end := 2 + bytes.IndexAny(raw[2:], "\a\x1b")
	switch {
	case end >= 2 && raw[end] == '\a':
		return Token{Kind: String, Size: end + 1}
	case end >= 2 && end+1 < len(raw) && raw[end+1] == '\\':
		return Token{Kind: String, Size: end + 2}
	case end >= 2 && end+1 < len(raw) || len(raw) == maxString:
		return Token{Kind: Text}
	}
	return Token{}
}

// control reads a sequence that begins with "ESC [".
func (s *State) control(raw []byte, cols int64) Token {
	digits := 0
	for i := 2; i < len(raw); i++ {
		b := raw[i]
		digits++
		if b < '0' || b > '9' {
			digits = 0
		}
		switch {
		case b < ' ' || b > '~' || i > maxParameters || digits > maxDigits:
			return Token{Kind: Text}
		case b >= '@':
			return s.act(b, raw[2:i], cols)
		}
	}
	return Token{}
}

func (s *State) act(command byte, parameters []byte, cols int64) Token {
	size, col := len(parameters)+3, s.At%cols
	count := func(text []byte) int64 {
		n, _ := strconv.ParseInt(string(text), 10, 32) // One that is left out means 1.
		return max(n, 1)
	}
	first, second, _ := bytes.Cut(parameters, []byte(";"))
	switch command {
	case 'A':
		return s.move(s.At-count(first)*cols, size)
	case 'B':
		return s.move(s.At+count(first)*cols, size)
	case 'C':
		return s.move(s.At+count(first), size)
	case 'D':
		return s.move(s.At-count(first), size)
	case 'E':
		return s.move(s.At-col+count(first)*cols, size)
	case 'F':
		return s.move(s.At-col-count(first)*cols, size)
	case 'G':
		return s.move(s.At-col+count(first)-1, size)
	case 'd':
		return s.move((count(first)-1)*cols+col, size)
	case 'H', 'f':
		return s.move((count(first)-1)*cols+count(second)-1, size)
	case 'J', 'K':
		s.Erased = true
		return s.move(s.At, size)
	}
	if command == 's' && len(parameters) == 0 {
		s.Saved = s.At
	} else if command == 'u' && len(parameters) == 0 {
		return s.move(s.Saved, size)
	}
	return Token{Kind: Setting, Size: size}
}

// A Reader gives the text of a stream that comes in pieces, with a space for each gap.
type Reader struct {
	State
	incomplete []byte
}

// Text returns the text that raw adds.
func (r *Reader) Text(raw []byte) (text []byte) {
	for raw = append(r.incomplete, raw...); len(raw) > 0; {
		token := r.Next(raw, false)
		if token.Kind == Incomplete {
			break
		}
		switch token.Kind {
		case Text:
			text = append(text, token.Byte)
		case Gap:
			text = append(text, ' ')
		}
		raw = raw[token.Size:]
	}
	r.incomplete = bytes.Clone(raw)
	return text
}
