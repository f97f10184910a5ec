package scan

import (
	"slices"

	"github.com/sluice-run/sluice/internal/scan/rules"
	"github.com/sluice-run/sluice/internal/scan/table"
)

// columnRules returns a rule for each kind of column. They have no pattern: package table finds their values.
func columnRules() []*rules.Rule {
	list := make([]*rules.Rule, len(table.Classes))
	for kind, c := range table.Classes {
		list[kind] = &rules.Rule{Class: c.Class, Category: c.Category}
	}
	return list
}

// withCells reads the tables in the text that is new, and adds a hit for each cell that has not been judged.
func (st *stream) withCells(f *finder, text []byte, hits []hit, final bool) ([]hit, error) {
	t := &st.tables
	unread := t.Offset() - st.base
	if unread < 0 || unread > int64(len(text)) {
		return nil, errCursor
	}
	places := slices.DeleteFunc(f.cues, func(pos int) bool { return pos < int(unread) })
	for i := range places {
		places[i] -= int(unread)
	}
	found, open := t.Read(text[unread:], places, final)
	t.Pending = slices.DeleteFunc(append(t.Pending, found...), func(c table.Cell) bool { return c.From < st.consumed })
	for _, c := range t.Pending {
		from, to := int(c.From-st.base), int(c.To-st.base)
		hits = append(hits, hit{start: from, from: from, to: to, rule: f.firstColumn + int(c.Kind), value: text[from:to]})
	}
	for _, c := range open {
		from := int(max(c.From, st.consumed) - st.base)
		hits = append(hits, hit{start: from, from: from, rule: undecided, tried: f.rules[f.firstColumn+int(c.Kind)]})
	}
	return hits, nil
}

// withoutKnownSecrets drops, from hits that are in order, each secret in a cell that a rule has found too.
// The rule's class says more, and policy may allow it, as it does a preview's JWT under "token".
func (p *plan) withoutKnownSecrets(hits []hit) []hit {
	known := hit{from: -1}
	return slices.DeleteFunc(hits, func(h hit) bool {
		if p.rules[h.rule].Category != Secret {
			return false
		}
		if p.firstColumn == 0 || h.rule < p.firstColumn {
			known = h
			return false
		}
		return known.from == h.from && known.to >= h.to
	})
}

// withoutChance drops, from hits that are in order, the numbers that fail their checksum and those that pass it by chance.
func (st *stream) withoutChance(p *plan, hits []hit) []hit {
	last := hit{rule: undecided}
	return slices.DeleteFunc(hits, func(h hit) bool {
		verify := p.rules[h.rule].Verify
		if verify == nil || h.partial {
			return false
		}
		// A number near an escape is found twice.
		if h.rule == last.rule && h.from == last.from && h.to == last.to {
			return true
		}
		last = h
		checksum, valid := verify(h.value)
		chance := st.tables.Tally.Add(st.text[:h.from], st.base+int64(h.from), checksum)
		return chance || !valid
	})
}
