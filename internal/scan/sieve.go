package scan

import (
	"encoding/binary"
	"slices"

	"github.com/sluice-run/sluice/internal/scan/match"
)

const (
	// sieveWidth is how many bytes a sieve reads.
	sieveWidth = 16
	// sieveDepth is how far it keeps apart the ways in which a rule can open.
	sieveDepth = 7
)

// A sieve is a bitmap filter that picks, of some rules that share a lead, those
// that the next bytes could match. Each way for a rule's match to begin has a bit,
// and allows[i][b] holds the bits that accept byte b at offset i.
type sieve struct {
	allows [sieveWidth][256]uint64
	// rules holds the rule of each bit, and all the bits of that rule.
	rules [64]struct {
		id   int
		bits uint64
	}
	used int
}

// addToSieves puts a rule in the last sieve, or in a new one if that has no room.
func addToSieves(sieves []*sieve, rule int, p *match.Program) []*sieve {
	openings, ok := p.ASCIIOpenings(sieveDepth, sieveWidth, 24)
	if !ok {
		openings, _ = p.ASCIIOpenings(0, sieveWidth, 1)
	}
	if len(sieves) == 0 || sieves[len(sieves)-1].used+len(openings) > 64 {
		sieves = append(sieves, new(sieve))
	}
	s := sieves[len(sieves)-1]
	all := (uint64(1)<<len(openings) - 1) << s.used
	for _, opening := range openings {
		bit := s.used
		s.used++
		s.rules[bit].id, s.rules[bit].bits = rule, all
		for i, column := range opening {
			for b := range column.All {
				s.allows[i][b] |= 1 << bit
			}
		}
	}
	return sieves
}

// isASCII reports whether a sieve can judge the start of text. Characters of several bytes would blur its columns.
func isASCII(text []byte) bool {
	if len(text) < sieveWidth {
		return !slices.ContainsFunc(text, func(b byte) bool { return b >= 0x80 })
	}
	return (binary.LittleEndian.Uint64(text)|binary.LittleEndian.Uint64(text[8:]))&0x8080808080808080 == 0
}

// pass returns the bits of the openings that the start of text fits.
func (s *sieve) pass(text []byte) uint64 {
	a := &s.allows
	if len(text) < sieveWidth {
		alive := uint64(1)<<s.used - 1
		for i, b := range text {
			alive &= a[i][b]
		}
		return alive
	}
	return a[0][text[0]] & a[1][text[1]] & a[2][text[2]] & a[3][text[3]] &
		a[4][text[4]] & a[5][text[5]] & a[6][text[6]] & a[7][text[7]] &
		a[8][text[8]] & a[9][text[9]] & a[10][text[10]] & a[11][text[11]] &
		a[12][text[12]] & a[13][text[13]] & a[14][text[14]] & a[15][text[15]]
}
