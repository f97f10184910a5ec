package match

import (
	"regexp/syntax"
	"slices"
	"unicode/utf8"
)

// A place is a point in a program: an instruction and the bytes it has taken.
type place struct {
	in    *inst
	taken int
}

// step calls take for every way in which one more byte can be consumed at p.
// Past the end of the program any byte will do.
func (p place) step(take func(Set, place)) {
	switch in := p.in; in.op {
	case opAccept:
		take(Any, p)
	case opBytes, opSpaced:
		if p.taken < len(in.seq) {
			if p.taken >= 2 && in.set != (Set{}) {
				take(in.set, p)
			}
			take(in.seq[p.taken], place{in, p.taken + 1})
		} else {
			place{in: in.next}.step(take)
		}
	case opRun:
		if p.taken < in.max {
			take(in.set, place{in, p.taken + 1})
		}
		if p.taken >= in.min {
			place{in: in.next}.step(take)
		}
	case opRune:
		if p.taken == 0 {
			if s := in.first.And(ascii); s != (Set{}) {
				take(s, place{in: in.next})
			}
			take(in.first.And(ascii.Not()), place{in, 1})
			return
		}
		if p.taken < utf8.UTFMax {
			take(continuation, place{in, p.taken + 1})
		}
		place{in: in.next}.step(take)
	case opSplit:
		place{in: in.next}.step(take)
		place{in: in.alt}.step(take)
	default:
		if in.assert == syntax.OpEndText {
			return // The index finds what the end of a text cuts short.
		}
		place{in: in.next}.step(take)
	}
}

// Columns returns, for each of the first n bytes from where a match starts, the
// values that it can have.
func (p *Program) Columns(n int) []Set {
	columns := make([]Set, n)
	place{in: p.loaded().start}.columns(columns, Any)
	return columns
}

func (p place) columns(columns []Set, within Set) {
	var buffers [2][16]place
	places, next := append(buffers[0][:0], p), buffers[1][:0]
	for i := range columns {
		columns[i] = Set{}
		for _, at := range places {
			at.step(func(s Set, to place) {
				columns[i] = columns[i].Or(s)
				if s.And(within) != (Set{}) && !slices.Contains(next, to) {
					next = append(next, to)
				}
			})
		}
		places, next = next, places[:0]
	}
}

// Openings returns every way for the first depth bytes of a match to read, each
// continued to width columns, or false if there are more than limit.
func (p *Program) Openings(depth, width, limit int) ([][]Set, bool) {
	return p.openings(depth, width, limit, Any)
}

// ASCIIOpenings is Openings for a text whose first width bytes are ASCII.
func (p *Program) ASCIIOpenings(depth, width, limit int) ([][]Set, bool) {
	return p.openings(depth, width, limit, ascii)
}

func (p *Program) openings(depth, width, limit int, within Set) ([][]Set, bool) {
	var all [][]Set
	path := make([]Set, width)
	var walk func(at place, n int)
	walk = func(at place, n int) {
		if n == depth {
			at.columns(path[n:], within)
			all = append(all, slices.Clone(path))
			return
		}
		at.step(func(s Set, to place) {
			if len(all) <= limit && s.And(within) != (Set{}) {
				path[n] = s
				walk(to, n+1)
			}
		})
	}
	walk(place{in: p.loaded().start}, 0)
	return all, len(all) <= limit
}
