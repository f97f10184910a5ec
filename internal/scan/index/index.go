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
	"math/bits"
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

// Find appends the places that show in text[from:to]. If that reaches the end of the text, it
// adds those of patterns that the end cuts short. The places of one ID are in order.
func (x *Index) Find(dst []Place, text []byte, from, to int) []Place {
	pos, state := from, x.shapes.start(text, from)
	var ends shapeEnds
	for to-pos >= 4 && len(text)-pos >= len(block{}) {
		size := min(to-pos, blockSize) &^ 3
		var grams uint64
		grams, state = x.mark((*block)(text[pos:]), size, state, &ends)
		for _, e := range ends.list[:ends.count] {
			dst = x.shapes.report(dst, e.state, pos+e.offset)
		}
		for ; grams != 0; grams &= grams - 1 {
			at := pos + bits.TrailingZeros64(grams)
			if eight := binary.LittleEndian.Uint64(text[at:]); x.literals.has(eight & fold) {
				dst = x.literals.report(dst, eight, ^uint64(0), at)
			}
		}
		pos += size
	}
	dst = x.shapes.find(dst, text, pos, to, state)
	dst = x.literals.find(dst, text, pos, to)
	for _, s := range x.more {
		dst = s.find(dst, text, from, to, s.start(text, from))
	}
	return dst
}

// blockSize is how many places the bits of a word stand for.
const blockSize = 64

// A block has room to read eight bytes at each of its places.
type block [blockSize + 7]byte

// shapeEnds lists where in a block some shapes end, and the automaton's last bits there.
type shapeEnds struct {
	count int
	list  [blockSize]struct {
		offset int
		state  uint64
	}
}

// mark is the scanner's inner loop. It reads the first size places of a block, four at a time. It returns a bit for
// each at which a literal may open, and the automaton's state after them.
//
// One place in thirty or so of source code has a literal's gram, so a branch on that would often be mispredicted.
func (x *Index) mark(text *block, size int, state uint64, ends *shapeEnds) (marks, after uint64) {
	l, table := &x.literals, &x.shapes.table
	first, last := x.shapes.first, x.shapes.last
	ends.count = 0
	for i := 0; i < size && i <= blockSize-4; i += 4 {
		marks = marks*2 + l.gramAt(text[i:])
		marks = marks*2 + l.gramAt(text[i+1:])
		marks = marks*2 + l.gramAt(text[i+2:])
		marks = marks*2 + l.gramAt(text[i+3:])

		// Until a last bit is set, adding the first bits never carries.
		a := (state*2 + first) & table[text[i]]
		b := (a*2 + first) & table[text[i+1]]
		c := (b*2 + first) & table[text[i+2]]
		d := (c*2 + first) & table[text[i+3]]
		if (a|b|c|d)&last == 0 {
			state = d
			continue
		}
		for j := i; j < i+4; j++ {
			state = (state*2 + first) & table[text[j]]
			e := &ends.list[ends.count&(blockSize-1)]
			if e.offset, e.state = j+1, state&last; e.state != 0 {
				ends.count++
			}
			state &^= last
		}
	}
	return bits.Reverse64(marks) >> (blockSize - size), state
}
