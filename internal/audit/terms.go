package audit

import (
	"iter"
	"maps"
	"math/bits"
	"slices"

	"github.com/sluice-run/sluice/internal/audit/internal/database"
)

// The fields by which a record can be found. A record has those of its execution, too.
const (
	fieldTenant  = "tenant"
	fieldID      = "id"
	fieldCaller  = "caller"
	fieldPerson  = "person"
	fieldSession = "session"
	fieldLabel   = "label"
	fieldBackend = "backend"
	fieldKind    = "kind"
	fieldOutcome = "outcome"
	fieldActor   = "actor"
	// fieldEnded is an execution's final status, and marks its first record.
	fieldEnded = "ended"
)

// A term is a field with a value. A label also has a name, and a person a tenant.
type term struct{ field, name, value string }

func (key hashKey) term(t term) int64 { return key.number(t.field, t.name, t.value) }

// A stretch is the records from first to last, within one epoch.
type stretch struct{ first, last uint64 }

func wholeEpoch(epoch uint64) stretch { return stretch{epoch << epochBits, (epoch+1)<<epochBits - 1} }

// marks is a set of records: for each span, a bit for each record.
type marks map[uint64]uint64

// within returns the bits of a span that lie in the stretch.
func (s stretch) within(span uint64) uint64 {
	const size = 1 << spanBits
	mask := ^uint64(0)
	if span == s.first>>spanBits {
		mask <<= s.first % size
	}
	if span == s.last>>spanBits {
		mask &= ^uint64(0) >> (size - 1 - s.last%size)
	}
	return mask
}

func (s stretch) all() marks {
	all := marks{}
	for span := s.first >> spanBits; span <= s.last>>spanBits; span++ {
		all[span] = s.within(span)
	}
	return all
}

// readMarks returns the records of a stretch that have any of the terms.
func readMarks(c *database.Conn, s stretch, terms []int64) marks {
	const query = `SELECT span, bits FROM terms WHERE epoch = ? AND term = ? AND span BETWEEN ? AND ?`
	found := marks{}
	for _, term := range terms {
		for row := range c.Rows(query, s.first>>epochBits, term, s.first>>spanBits, s.last>>spanBits) {
			span := number(row, 0)
			if set := number(row, 1) & s.within(span); set != 0 {
				found[span] |= set
			}
		}
	}
	return found
}

// narrow keeps the records that also have one of the terms.
func (m marks) narrow(c *database.Conn, terms []int64) {
	const few = 32
	other := marks{}
	if spans := slices.Sorted(maps.Keys(m)); len(spans) > few {
		other = readMarks(c, stretch{spans[0] << spanBits, (spans[len(spans)-1]+1)<<spanBits - 1}, terms)
	} else {
		for _, span := range spans {
			maps.Copy(other, readMarks(c, stretch{span << spanBits, (span+1)<<spanBits - 1}, terms))
		}
	}
	for span := range m {
		if m[span] &= other[span]; m[span] == 0 {
			delete(m, span)
		}
	}
}

type order bool

const (
	oldestFirst order = false
	newestFirst order = true
)

func (m marks) each(order order) iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		spans := slices.Sorted(maps.Keys(m))
		if order == newestFirst {
			slices.Reverse(spans)
		}
		for _, span := range spans {
			for set := m[span]; set != 0; {
				bit := bits.TrailingZeros64(set)
				if order == newestFirst {
					bit = bits.Len64(set) - 1
				}
				set &^= 1 << bit
				if !yield(span<<spanBits + uint64(bit)) {
					return
				}
			}
		}
	}
}
