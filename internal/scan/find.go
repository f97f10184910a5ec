package scan

import (
	"bytes"
	"cmp"
	"math/bits"
	"slices"

	"github.com/sluice-run/sluice/internal/scan/decode"
	"github.com/sluice-run/sluice/internal/scan/index"
	"github.com/sluice-run/sluice/internal/scan/match"
	"github.com/sluice-run/sluice/internal/scan/rules"
)

// maxDepth is how many encodings are opened, one inside the other.
const maxDepth = 2

// A hit is a match, or an attempt that more text must decide. An attempt is
// one rule tried at one position.
//
// What a text holds is defined without regard to how it is searched or cut: it
// is the matches of every rule, tried at every position of the text, of its
// unescaped form, and of each encoded stretch in that.
type hit struct {
	start    int // where the attempt began
	from, to int // the span; while undecided, the earliest that it could start
	rule     int // undecided, if the attempt is
	value    []byte
	// tried is the rule of an undecided attempt, or nil if an escape or an encoding is what waits.
	tried *rules.Rule
	// partial marks the start of a match, in a stream that was stopped.
	partial bool
}

const undecided = -1

// A finder holds the buffers for searching one text at a time.
type finder struct {
	*plan
	depth int
	inner *finder
	// stopped makes the finder report partial hits.
	stopped bool

	hits      []hit
	matcher   match.Matcher
	unescaped decode.Unescaped
	places    []index.Place
	again     []index.Place // to be tried in the unescaped text
	openings  []index.Place // of encoded stretches
	cues      []int         // the places that the reader of tables needs
	stretches []opened
}

type opened struct {
	codec *decode.Codec
	decode.Stretch
}

// find returns the hits in text, which hold until the next call.
func (f *finder) find(text []byte, final bool) []hit {
	f.hits, f.again, f.openings, f.cues = f.hits[:0], f.again[:0], f.openings[:0], f.cues[:0]
	u := &f.unescaped
	if f.depth < maxDepth {
		u.Reset(text, final)
	} else {
		u.Text, u.RawLen = text, len(text)
	}
	escaped := len(u.Edits) > 0 || u.RawLen < len(text)

	f.matcher.Reset(text)
	f.places = f.tail(f.index.Find(f.places[:0], text, 0, len(text)), text, final)
	for _, place := range f.places {
		t := &f.targets[place.ID]
		if t.cue {
			f.cues = append(f.cues, place.Pos)
			continue
		}
		if t.codec != nil {
			f.openings = append(f.openings, index.Place{Pos: u.Position(place.Pos), ID: place.ID})
			continue
		}
		// An attempt that met no escape would go the same way without them.
		from, reach := f.try(t, text, place.Pos, final)
		if escaped && reach >= 0 && (reach >= u.RawLen || u.Touches(from-t.lookbehind, reach)) {
			f.again = append(f.again, index.Place{Pos: u.Position(place.Pos), ID: place.ID})
		}
	}

	plain := len(f.hits)
	if escaped {
		f.findUnescaped(final)
	}
	if f.depth < maxDepth {
		f.findEncoded(final)
	}
	if escaped {
		for i := plain; i < len(f.hits); i++ {
			h := &f.hits[i]
			h.start, h.from, h.to = u.RawStart(h.start), u.RawStart(h.from), u.RawEnd(h.to)
		}
	}
	if !final {
		f.wait(u.RawLen)
	}
	return f.hits
}

// tail adds the rules that can start near the end of the text, though the part
// by which the index finds them has not arrived yet.
func (f *finder) tail(places []index.Place, text []byte, final bool) []index.Place {
	if !final {
		for _, id := range f.anchored {
			places = append(places, index.Place{Pos: len(text), ID: id})
		}
	}
	return places
}

// wait holds the text back from pos on, where an escape or an encoding is incomplete.
func (f *finder) wait(pos int) {
	f.hits = append(f.hits, hit{start: pos, from: pos, rule: undecided})
}

// findUnescaped searches the unescaped text, where it differs from the raw.
func (f *finder) findUnescaped(final bool) {
	text := f.unescaped.Text
	from, to := 0, 0
	window := func(lo, hi int) {
		if lo -= sieveWidth; lo > to {
			f.again = f.index.Find(f.again, text, from, to)
			from = lo
		}
		to = min(hi+1+index.Width, len(text))
	}
	for _, e := range f.unescaped.Edits {
		window(e.From, e.To)
	}
	window(len(text), len(text))
	f.again = f.tail(f.index.Find(f.again, text, from, to), text, final)

	f.matcher.Reset(text)
	for _, place := range f.again {
		if t := &f.targets[place.ID]; t.codec != nil {
			f.openings = append(f.openings, place)
		} else {
			f.try(t, text, place.Pos, final)
		}
	}
}

// try runs a target's rules for a lead at pos, and returns the range that they
// read, which is empty if it is clear at a glance that none can match.
func (f *finder) try(t *target, text []byte, pos int, final bool) (from, reach int) {
	from, reach = pos, -1
	if t.lead.WholeNumber && rules.AfterDecimalPoint(text[:pos]) {
		return from, reach
	}
	if t.sieves != nil && isASCII(text[pos:]) {
		for _, s := range t.sieves {
			for alive := s.pass(text[pos:]); alive != 0; {
				rule := &s.rules[bits.TrailingZeros64(alive)]
				alive &^= rule.bits
				reach = max(reach, f.attempt(rule.id, text, pos, final))
			}
		}
		return from, reach
	}
	for from > max(0, pos-t.lead.MaxBack) && t.lead.Back.Has(text[from-1]) {
		from--
	}
	for start := from; start <= pos; start++ {
		if t.lead.WordStart && start > 0 && match.Word.Has(text[start-1]) {
			continue
		}
		for _, id := range t.rules {
			reach = max(reach, f.attempt(id, text, start, final))
		}
	}
	return from, max(reach, pos)
}

func (f *finder) attempt(id int, text []byte, pos int, final bool) (reach int) {
	rule := f.rules[id]
	r := f.matcher.At(rule.Program, pos, final)
	reach = f.matcher.Reach()
	seen := r.To
	if r.Outcome == match.Undecided {
		seen = len(text)
	}
	switch {
	case rule.Glance > 0 && seen-pos >= rule.Glance && !rule.Check(rules.Match{Value: text[pos : pos+rule.Glance]}):
	case r.Outcome == match.Undecided:
		f.hits = append(f.hits, hit{start: pos, from: r.From, rule: undecided, tried: rule})
		if f.stopped {
			f.partial(id, text, pos, r.From)
		}
	case r.Outcome == match.Yes && r.From < r.To:
		m := rules.Match{
			Before: text[max(0, pos-rules.Lookbehind-rule.Context):r.From],
			Name:   text[pos:r.From], Value: text[r.From:r.To], After: text[r.To:r.End],
		}
		if rule.Check != nil && !rule.Check(m) {
			break
		}
		parts := []rules.Part{{To: len(m.Value)}}
		if rule.Parts != nil {
			parts = rule.Parts(m)
		}
		for _, p := range parts {
			f.hits = append(f.hits, hit{start: pos, from: r.From + p.From, to: r.From + p.To, rule: id, value: m.Value[p.From:p.To]})
		}
	}
	return reach
}

// findEncoded opens each encoded stretch of the unescaped text, and searches it.
func (f *finder) findEncoded(final bool) {
	slices.SortFunc(f.openings, func(a, b index.Place) int { return cmp.Compare(a.Pos, b.Pos) })
	live := 0 // f.stretches[:live] have not ended yet; the rest are spare buffers
next:
	for _, place := range f.openings {
		codec := f.targets[place.ID].codec
		for i := live - 1; i >= 0; i-- {
			if s := &f.stretches[i]; s.End <= place.Pos {
				live--
				*s, f.stretches[live] = f.stretches[live], *s
			} else if s.codec == codec && s.Covers(place.Pos) {
				continue next
			}
		}
		if live == len(f.stretches) {
			f.stretches = append(f.stretches, opened{})
		}
		s := &f.stretches[live]
		if s.codec = codec; s.Reset(codec, f.unescaped.Text, place.Pos, final) {
			live++
			f.findInside(&s.Stretch)
		} else if s.Open {
			f.wait(place.Pos)
		}
	}
}

func (f *finder) findInside(s *decode.Stretch) {
	if f.inner == nil {
		f.inner = &finder{plan: f.plan, depth: f.depth + 1, stopped: f.stopped}
	}
	for _, h := range f.inner.find(s.Text, !s.Open) {
		h.start, h.from, h.to = s.SourceStart(h.start), s.SourceStart(h.from), s.SourceEnd(h.to)
		h.value = bytes.Clone(h.value)
		f.hits = append(f.hits, h)
	}
}
