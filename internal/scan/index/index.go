// Package index finds, in one pass, the few places in a text where any of many
// patterns could start. It may report too many places, and never too few. It
// imports scan/match.
//
// A pattern that opens with a literal is looked up by a hash of four bytes. One
// that opens with a shape, such as a row of digits, takes a few bits of a
// shift-and automaton.
package index

import (
	"encoding/binary"
	"slices"

	"github.com/sluice-run/sluice/internal/scan/match"
)

// Width is the most bytes that the index reads to report one place.
const Width = 12

// Place says that the pattern with this ID could start at Pos.
type Place struct{ Pos, ID int }

// Index is safe for concurrent use once nothing more is added.
type Index struct {
	literals literals
	// shapes runs in the same loop as literals. Each of more costs a pass.
	shapes shapes
	more   []*shapes
}

// Add indexes a program by whatever tells it apart best.
func (x *Index) Add(id int, p *match.Program) {
	if x.literals.add(id, p) {
		return
	}
	columns := p.Columns(8)
	for len(columns) > 1 && columns[len(columns)-1] == match.Any {
		columns = columns[:len(columns)-1]
	}
	x.AddShape(id, columns, false)
}

// AddText indexes a text of three bytes or more, in any case of its ASCII letters.
func (x *Index) AddText(id int, text string) {
	opening := slices.Repeat([]match.Set{match.Any}, 8)
	for i, b := range []byte(text[:min(len(text), len(opening))]) {
		opening[i] = match.Set{}
		opening[i].Add(b)
		if b|0x20-'a' < 26 {
			opening[i].Add(b ^ 0x20)
		}
	}
	x.literals.addOpenings(id, [][]match.Set{opening}, func(list []entry, e entry) []entry {
		// Merged, the texts of one ID would let through much that none of them is.
		if slices.Contains(list, e) {
			return list
		}
		return append(list, e)
	})
}

// AddShape indexes a pattern of one byte from each column, fewer than Width of
// them. With wordStart set it does not count straight after a word character.
func (x *Index) AddShape(id int, columns []match.Set, wordStart bool) {
	for s := &x.shapes; !s.add(id, columns, wordStart); s = x.more[len(x.more)-1] {
		if s != &x.shapes || x.more == nil {
			x.more = append(x.more, new(shapes))
		}
	}
}

// Passes returns how many times Find reads the text.
func (x *Index) Passes() int { return 1 + len(x.more) }

// Find appends the places that show in text[from:to]. If that reaches the end of
// the text, it adds those of patterns that the end cuts short.
func (x *Index) Find(dst []Place, text []byte, from, to int) []Place {
	s := &x.shapes
	pos, state := from, s.start(text, from)
	for fast := text[:min(to+7, len(text))]; ; pos++ {
		if pos, state = x.skip(fast, pos, state); pos+8 > len(fast) {
			break
		}
		if state&s.last != 0 {
			dst = s.report(dst, state&s.last, pos+1)
			state &^= s.last
		}
		if eight := binary.LittleEndian.Uint64(text[pos:]); x.literals.has(eight & fold) {
			dst = x.literals.report(dst, eight, ^uint64(0), pos)
		}
	}
	dst = s.find(dst, text, pos, to, state)
	dst = x.literals.find(dst, text, pos, to)
	for _, s := range x.more {
		dst = s.find(dst, text, from, to, s.start(text, from))
	}
	return dst
}

// skip is the scanner's inner loop, written out four times to save on bounds
// checks. It returns the next position of interest, with the automaton's
// state after that byte; or one within eight bytes of the end, with the state
// before it.
func (x *Index) skip(text []byte, pos int, state uint64) (int, uint64) {
	literals, table := &x.literals, &x.shapes.table
	// No last bit is set here, so adding the first bits never carries.
	first, last := x.shapes.first, x.shapes.last
	rest := text[pos:]
	for ; len(rest) >= 12; rest = rest[4:] {
		raw := binary.LittleEndian.Uint64(rest)
		eight := raw & fold
		if state = (state*2 + first) & table[byte(raw)]; state&last != 0 || literals.has(eight) {
			return len(text) - len(rest), state
		}
		if state = (state*2 + first) & table[byte(raw>>8)]; state&last != 0 || literals.has(eight>>8) {
			return len(text) - len(rest) + 1, state
		}
		if state = (state*2 + first) & table[byte(raw>>16)]; state&last != 0 || literals.has(eight>>16) {
			return len(text) - len(rest) + 2, state
		}
		if state = (state*2 + first) & table[byte(raw>>24)]; state&last != 0 || literals.has(eight>>24) {
			return len(text) - len(rest) + 3, state
		}
	}
	if len(rest) >= 8 {
		state = (state*2 + first) & table[rest[0]]
	}
	return len(text) - len(rest), state
}
