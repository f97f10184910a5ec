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
	case opBytes:
		if p.taken < len(in.seq) {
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
			take(in.first, place{in, 1})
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
			return
		}
		place{in: in.next}.step(take)
	}
}

// Columns returns, for each of the first n bytes from where a match starts, the
// values that it can have.
func (p *Program) Columns(n int) []Set {
	columns := make([]Set, n)
	places := []place{{in: p.start}}
	for i := range columns {
		var next []place
		for _, at := range places {
			at.step(func(s Set, to place) {
				columns[i] = columns[i].Or(s)
				if !slices.Contains(next, to) {
					next = append(next, to)
				}
			})
		}
		places = next
	}
	return columns
}

// Openings returns the ways in which the first four bytes of a match can read,
// or false if there are more than limit.
func (p *Program) Openings(limit int) ([][4]Set, bool) {
	var all [][4]Set
	var path [4]Set
	var walk func(at place, depth int)
	walk = func(at place, depth int) {
		if depth == len(path) {
			all = append(all, path)
			return
		}
		at.step(func(s Set, to place) {
			if len(all) <= limit {
				path[depth] = s
				walk(to, depth+1)
			}
		})
	}
	walk(place{in: p.start}, 0)
	return all, len(all) <= limit
}
