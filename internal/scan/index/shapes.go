package index

import (
	"math/bits"

	"github.com/sluice-run/sluice/internal/scan/match"
)

// shapes packs patterns into 64 bits, one bit for each byte of each. A state
// has a bit set if the text so far ends with its pattern up to that byte.
type shapes struct {
	table       [256]uint64
	first, last uint64
	boundaries  uint64 // bits that stand for the byte before a pattern
	used        int
	id, taken   [64]int // whose bit it is, and how much of the pattern lies behind it
}

// add reports whether there was room.
func (s *shapes) add(id int, columns []match.Set, wordStart bool) bool {
	taken := 1
	if wordStart {
		columns, taken = append([]match.Set{match.Word.Not()}, columns...), 0
	}
	if s.used+len(columns) > 64 {
		return false
	}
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
	return true
}

func (s *shapes) start(text []byte, pos int) uint64 {
	if pos > 0 && match.Word.Has(text[pos-1]) {
		return 0
	}
	return s.boundaries
}

func (s *shapes) find(dst []Place, text []byte, from, to int, state uint64) []Place {
	for i, b := range text[from:to] {
		if state = (state<<1 | s.first) & s.table[b]; state&s.last != 0 {
			dst = s.report(dst, state&s.last, from+i+1)
		}
	}
	if to == len(text) {
		dst = s.report(dst, state&^s.last&^s.boundaries, to)
	}
	return dst
}

func (s *shapes) report(dst []Place, state uint64, end int) []Place {
	for ; state != 0; state &= state - 1 {
		bit := bits.TrailingZeros64(state) & 63
		dst = append(dst, Place{end - s.taken[bit], s.id[bit]})
	}
	return dst
}
