package scan

import (
	"bytes"
	"slices"

	"github.com/sluice-run/sluice/internal/scan/match"
	"github.com/sluice-run/sluice/internal/scan/rules"
)

// Stop is [Scanner.Flush] for a stream whose program was killed, and so may end
// in the middle of a secret. If the end shows enough of one, it is a finding.
func (s *Scanner) Stop(cursor, pending []byte, o Options) (Step, error) {
	return s.flush(cursor, pending, stopped, o)
}

// Stop is [Writer.Flush] for a stream whose program was killed. See [Scanner.Stop].
func (w *Writer) Stop() (cursor, held []byte, err error) { return w.flush(stopped) }

// withPartials adds a hit for each attempt that the end of the text cut short,
// unless a whole match hides it already.
func (st *stream) withPartials(p *plan, text []byte, hits []hit) []hit {
	whole := hits
	end := len(bytes.TrimRight(text, " \t\r\n"))
	// The first search's buffers still hold values, so this one needs its own.
	for _, h := range (&finder{plan: p, stopped: true}).find(text, false) {
		if !h.partial || st.harmless(p.rules[h.rule]) {
			continue
		}
		// This takes in the half of an escape, or the last bits of base64, that did not decode.
		h.to = max(h.to, end)
		covers := func(w hit) bool {
			return w.from <= h.from && w.to >= h.to && !st.harmless(p.rules[w.rule]) && p.rules[w.rule].IsValid(w.value)
		}
		if !slices.ContainsFunc(whole, covers) {
			hits = append(hits, h)
		}
	}
	return hits
}

// partial records an undecided attempt as a hit, if its value has begun and has not ended.
func (f *finder) partial(id int, text []byte, pos, from int) {
	rule := f.rules[id]
	value := bytes.TrimRight(text[from:], " \t\r\n")
	if len(value) == 0 || valueEnded(rule.Program, text, pos) {
		return
	}
	m := rules.Match{Before: text[max(0, pos-rules.Lookbehind-rule.Context):from], Name: text[pos:from], Value: value}
	if rule.Begun(m) {
		f.hits = append(f.hits, hit{start: pos, from: from, to: from + len(value), rule: id, value: value, partial: true})
	}
}

// valueEnded reports whether an attempt has its whole value, and waits only for
// what follows. The rule's own check then decides, as at any end of a stream.
func valueEnded(p *match.Program, text []byte, pos int) bool {
	var m match.Matcher
	m.Reset(text)
	now := m.At(p, pos, true)
	if now.Outcome != match.Yes || now.To < len(text) {
		return now.Outcome == match.Yes
	}
	m.Reset(append(slices.Clip(text), text[len(text)-1]))
	longer := m.At(p, pos, true)
	return longer.Outcome != match.Yes || longer.To == now.To
}
