package index

import (
	"encoding/binary"
	"slices"

	"github.com/sluice-run/sluice/internal/scan/match"
)

const (
	// fold clears the bit that tells upper from lower case.
	fold = 0xDFDFDFDFDFDFDFDF
	// gramMask is the bits that the hash depends on. It ignores most of the
	// fourth byte, so that a three-letter keyword needs only eight entries.
	gramMask = 0x07DFDFDF
	maxGrams = 400
)

// hash takes four folded bytes. Its multiplier shifts out what gramMask ignores. Any odd one works: of
// 20,000 drawn at random, this has the fewest collisions between the built-in rules and source code and logs.
func hash(gram uint64) uint32 { return uint32(gram) * (0x036FE3E1 << 5) >> 16 }

type literals struct {
	// grams is 1 at the hash of a gram of some pattern.
	grams [1 << 16]uint8
	// edges says which first and fifth bytes such a pattern can have, by their lowest three bits.
	edges   [1 << 16]struct{ first, fifth uint8 }
	buckets [1 << 12][]entry
	// byFirst serves the last three bytes of a text, which make no gram.
	byFirst [256][]entry
}

// gramAt returns 1 if a pattern could open with the first four bytes of text, and else 0.
func (l *literals) gramAt(text []byte) uint64 {
	return uint64(l.grams[hash(uint64(binary.LittleEndian.Uint32(text)&gramMask))])
}

// has reports whether a pattern could open with five folded bytes. It refuses most of the places that gramAt lets through.
func (l *literals) has(five uint64) bool {
	e := &l.edges[hash(five)]
	return e.first>>(five&7)&(e.fifth>>(five>>32&7))&1 != 0
}

// An entry holds the bits that every match has in its first eight bytes.
type entry struct {
	mask, bits uint64
	id         int
}

// merge adds e to a list, in which each pattern keeps one entry.
func merge(list []entry, e entry) []entry {
	if len(list) == 0 || list[len(list)-1].id != e.id {
		return append(list, e)
	}
	last := &list[len(list)-1]
	last.mask &= e.mask &^ (last.bits ^ e.bits)
	last.bits &= last.mask
	return list
}

// add reports whether the program opens in few enough ways.
func (l *literals) add(id int, p *match.Program) bool {
	openings, ok := p.Openings(4, 8, maxGrams)
	return ok && l.addOpenings(id, openings, merge)
}

// addOpenings takes eight columns for each.
func (l *literals) addOpenings(id int, openings [][]match.Set, add func([]entry, entry) []entry) bool {
	grams := make([][]uint64, len(openings))
	total := 0
	for i, opening := range openings {
		grams[i] = gramsOf(opening)
		if total += len(grams[i]); grams[i] == nil || total > 4*maxGrams {
			return false
		}
	}
	for i, opening := range openings {
		e := entry{id: id}
		for _, set := range slices.Backward(opening) {
			mask, bits := set.Common()
			e.mask, e.bits = e.mask<<8|uint64(mask), e.bits<<8|uint64(bits)
		}
		var fifths uint8
		for b := range opening[4].All {
			fifths |= 1 << (b & 7)
		}
		for _, gram := range grams[i] {
			h := hash(gram)
			l.grams[h] = 1
			l.edges[h].first |= 1 << (gram & 7)
			l.edges[h].fifth |= fifths
			l.buckets[h>>4] = add(l.buckets[h>>4], e)
			l.byFirst[byte(gram)] = merge(l.byFirst[byte(gram)], e)
		}
	}
	return true
}

// gramsOf returns nil if there are too many.
func gramsOf(opening []match.Set) []uint64 {
	grams := []uint64{0}
	for i, set := range opening[:4] {
		var masked match.Set
		for b := range set.All {
			masked.Add(b & byte(uint32(gramMask)>>(8*i)))
		}
		if len(grams)*masked.Len() > maxGrams {
			return nil
		}
		longer := make([]uint64, 0, len(grams)*masked.Len())
		for b := range masked.All {
			for _, gram := range grams {
				longer = append(longer, gram|uint64(b)<<(8*i))
			}
		}
		grams = longer
	}
	return grams
}

// find is the slow way, for where less than a block is left.
func (l *literals) find(dst []Place, text []byte, from, to int) []Place {
	for pos := from; pos < to; pos++ {
		if len(text)-pos >= 8 && !l.has(binary.LittleEndian.Uint64(text[pos:])&fold) {
			continue
		}
		var padded [8]byte
		n := copy(padded[:], text[pos:])
		dst = l.report(dst, binary.LittleEndian.Uint64(padded[:]), ^uint64(0)>>(64-8*n), pos)
	}
	return dst
}

// report takes the eight bytes at pos, and a mask of those that the text has.
func (l *literals) report(dst []Place, eight, present uint64, pos int) []Place {
	list := l.buckets[hash(eight&fold)>>4]
	if present>>24 == 0 {
		list = l.byFirst[byte(eight&fold)]
	}
	for _, e := range list {
		if (eight^e.bits)&e.mask&present == 0 {
			dst = append(dst, Place{pos, e.id})
		}
	}
	return dst
}
