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

const (
	// Width is the most bytes that the index reads to report one place.
	Width = 12

	// gramMask ignores letter case, and most of the fourth byte so that a
	// three-letter keyword needs only eight entries.
	gramMask = 0x07DFDFDF
	maxGrams = 400
)

// Place says that the pattern with this ID could start at Pos.
type Place struct{ Pos, ID int }

// Index is safe for concurrent use once nothing more is added.
type Index struct {
	hashes  [1 << 16]uint8
	grams   map[uint32][]int
	byFirst [256][]int
	shapes  []*shapes
}

// shapes packs patterns into 64 bits, one bit for each byte of each.
type shapes struct {
	table       [256]uint64
	first, last uint64
	boundaries  uint64 // bits that stand for the byte before a pattern
	used        int
	id, taken   [64]int // whose bit it is, and how much of the pattern lies behind it
}

// New returns an empty index.
func New() *Index {
	return &Index{grams: map[uint32][]int{}, shapes: []*shapes{{}}}
}

func hash(gram uint32) uint16 { return uint16(gram * 0x9E3779B1 >> 16) }

// Add indexes a program by whatever tells it apart best.
func (x *Index) Add(id int, p *match.Program) {
	openings, ok := p.Openings(maxGrams)
	var grams []uint32
	for i := 0; ok && i < len(openings); i++ {
		grams, ok = appendGrams(grams, openings[i])
	}
	if !ok {
		columns := p.Columns(8)
		for len(columns) > 1 && columns[len(columns)-1] == match.Any {
			columns = columns[:len(columns)-1]
		}
		x.AddShape(id, columns, false)
		return
	}
	for _, gram := range grams {
		x.hashes[hash(gram)] = 1
		x.grams[gram] = appendOnce(x.grams[gram], id)
		x.byFirst[byte(gram)] = appendOnce(x.byFirst[byte(gram)], id)
	}
}

func appendOnce(ids []int, id int) []int {
	if len(ids) > 0 && ids[len(ids)-1] == id {
		return ids
	}
	return append(ids, id)
}

func appendGrams(grams []uint32, opening [4]match.Set) ([]uint32, bool) {
	var masked [4]match.Set
	count := 1
	for i, set := range opening {
		for b := range set.All {
			masked[i].Add(b & byte(uint32(gramMask)>>(8*i)))
		}
		count *= masked[i].Len()
	}
	if count > maxGrams {
		return nil, false
	}
	for a := range masked[0].All {
		for b := range masked[1].All {
			for c := range masked[2].All {
				for d := range masked[3].All {
					grams = append(grams, binary.LittleEndian.Uint32([]byte{a, b, c, d}))
				}
			}
		}
	}
	if len(grams) > maxGrams {
		slices.Sort(grams)
		grams = slices.Compact(grams)
	}
	return grams, len(grams) <= maxGrams
}

// AddShape indexes a pattern of one byte from each column, fewer than Width of
// them. With wordStart set it does not count straight after a word character.
func (x *Index) AddShape(id int, columns []match.Set, wordStart bool) {
	taken := 1
	if wordStart {
		columns, taken = append([]match.Set{match.Word.Not()}, columns...), 0
	}
	i := slices.IndexFunc(x.shapes, func(s *shapes) bool { return s.used+len(columns) <= 64 })
	if i < 0 {
		i, x.shapes = len(x.shapes), append(x.shapes, &shapes{})
	}
	s := x.shapes[i]
	s.first |= 1 << s.used
	if wordStart {
		s.boundaries |= 1 << s.used
	}
	for n, column := range columns {
		for b := range column.All {
			s.table[b] |= 1 << s.used
		}
		s.id[s.used], s.taken[s.used] = id, taken+n
		s.used++
	}
	s.last |= 1 << (s.used - 1)
}

// Find appends the places that show in text[from:to]. If that reaches the end of
// the text, it adds those of patterns that the end cuts short.
func (x *Index) Find(dst []Place, text []byte, from, to int) []Place {
	for i, s := range x.shapes {
		var state uint64
		if from == 0 || !match.Word.Has(text[from-1]) {
			state = s.boundaries
		}
		pos := from
		if i == 0 {
			dst, pos, state = x.both(dst, text[:min(to+3, len(text))], pos, state)
		}
		for ; pos < to; pos++ {
			if state = (state<<1 | s.first) & s.table[text[pos]]; state&s.last != 0 {
				dst = s.report(dst, state&s.last, pos+1)
			}
		}
		if to == len(text) {
			dst = s.report(dst, state&^s.last&^s.boundaries, to)
		}
	}
	for pos := max(from, len(text)-3); pos < to; pos++ {
		for _, id := range x.byFirst[text[pos]&(gramMask&0xFF)] {
			dst = append(dst, Place{pos, id})
		}
	}
	return dst
}

// both runs the hashes and the first automaton as far as four bytes are left.
func (x *Index) both(dst []Place, text []byte, pos int, state uint64) ([]Place, int, uint64) {
	s := x.shapes[0]
	for ; ; pos++ {
		if pos, state = skip(&x.hashes, s, text, pos, state); pos+4 > len(text) {
			return dst, pos, state
		}
		dst = s.report(dst, state&s.last, pos+1)
		if gram := binary.LittleEndian.Uint32(text[pos:]) & gramMask; x.hashes[hash(gram)] != 0 {
			for _, id := range x.grams[gram] {
				dst = append(dst, Place{pos, id})
			}
		}
	}
}

// skip is the scanner's inner loop. It returns the next position of interest,
// and the automaton's state with that byte taken in.
func skip(hashes *[1 << 16]uint8, s *shapes, text []byte, pos int, state uint64) (int, uint64) {
	first, last := s.first, s.last
	for ; pos+4 <= len(text); pos++ {
		four := binary.LittleEndian.Uint32(text[pos : pos+4])
		state = (state<<1 | first) & s.table[byte(four)]
		if uint64(hashes[hash(four&gramMask)])|state&last != 0 {
			break
		}
	}
	return pos, state
}

func (s *shapes) report(dst []Place, state uint64, end int) []Place {
	for ; state != 0; state &= state - 1 {
		bit := bits.TrailingZeros64(state)
		dst = append(dst, Place{end - s.taken[bit], s.id[bit]})
	}
	return dst
}
