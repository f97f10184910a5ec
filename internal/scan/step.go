package scan

import (
	"crypto/sha256"
	"errors"
	"hash"
	"slices"

	"github.com/sluice-run/sluice/internal/scan/match"
	"github.com/sluice-run/sluice/internal/scan/rules"
)

const (
	// window is the distance between checkpoints. At each, an attempt that is a
	// whole window old is decided as if the stream ended there. Checkpoints lie
	// at fixed offsets, so where the stream is cut has no say in that.
	window = 32 << 10
	// MaxHeld is the most that a step leaves unconsumed.
	MaxHeld = 2 * window
)

// Step is how far one call got.
type Step struct {
	// Out is safe to show.
	Out []byte
	// Consumed is how much of the pending input is dealt with.
	Consumed int
	// Cursor is for the next call. It holds raw input, so it must not be stored.
	Cursor   []byte
	Findings []Finding
	// Blocked says that Out ends where a blocked finding starts, and that no
	// later step will give more.
	Blocked bool
}

// Step scans the next part of a stream; the first part has no cursor. The
// caller keeps pending[Consumed:], and sends it again with more input and the
// new cursor, to any scanner with the same detectors. With final set, all is
// consumed. After an error nothing is, and the step may be tried again.
func (s *Scanner) Step(cursor, pending []byte, final bool, o Options) (Step, error) {
	c, err := decodeCursor(cursor)
	if err != nil {
		return Step{}, err
	}
	st := stream{cursor: c, options: o}
	if err := s.advance(&st, slices.Concat(c.context, pending), final); err != nil {
		return Step{}, err
	}
	return Step{Out: st.out, Consumed: int(st.consumed - c.consumed), Cursor: st.encode(), Findings: st.findings, Blocked: st.blocked}, nil
}

// A stream is a cursor at work.
type stream struct {
	cursor
	options  Options
	mac      hash.Hash
	sum      [sha256.Size]byte
	out      []byte
	findings []Finding

	text []byte // the context, then the pending input
	base int64  // the position of text[0]
}

// advance scans text, which is the cursor's context and then the pending input.
func (s *Scanner) advance(st *stream, text []byte, final bool) error {
	st.text, st.base = text, st.consumed-int64(len(st.context))
	end := st.base + int64(len(text))
	if end < st.seen && !st.blocked {
		return errors.New("scan: the input that the last step held back was not sent again")
	}
	if len(text) == 0 {
		return nil
	}
	p, err := s.plan()
	if err != nil {
		return err
	}
	if st.until > int64(len(p.rules)) || st.until > 0 && p.rules[st.until-1].Until == nil {
		return errCursor
	}
	f, ok := s.finders.Get().(*finder)
	if !ok {
		f = &finder{plan: p}
	}
	defer s.finders.Put(f)

	st.out = slices.Grow(st.out, len(text))
	for done := false; !done && !st.blocked; {
		checkpoint := (st.seen/window + 1) * window
		st.seen, done = min(checkpoint, end), checkpoint > end
		if err := st.search(f, done && final, !done); err != nil {
			return err
		}
	}
	if st.blocked {
		st.cursor = cursor{consumed: end, resume: end, seen: end, masked: end, blocked: true}
	}
	return nil
}

// search releases all that it can of the text up to st.seen.
func (st *stream) search(f *finder, final, checkpoint bool) error {
	text := st.text[:st.seen-st.base]
	resume, consumed := int(st.resume-st.base), int(st.consumed-st.base)
	hits := slices.DeleteFunc(f.find(text, final), func(h hit) bool { return h.start < resume })
	old := len(text) - window
	forced := checkpoint && slices.ContainsFunc(hits, func(h hit) bool { return h.rule == undecided && h.start < old })
	if forced {
		hits = force(f, text, hits, resume, old)
	}

	hold := len(text)
	for _, h := range hits {
		if h.rule == undecided {
			hold = min(hold, max(h.from, consumed))
		}
	}
	if st.until > 0 {
		st.maskUntil(f, text)
	}
	resume = hold
	hits = slices.DeleteFunc(hits, func(h hit) bool {
		later := h.rule == undecided || h.from >= hold
		if later {
			resume = min(resume, h.start)
		}
		return later || h.from < consumed
	})
	slices.SortFunc(hits, f.order)
	for _, h := range hits {
		if err := st.judge(f.plan, h, forced && h.to == len(text)); err != nil || st.blocked {
			return err
		}
	}
	st.release(st.base + int64(hold))
	st.consumed, st.resume = st.base+int64(hold), st.base+int64(resume)
	st.active = slices.DeleteFunc(st.active, func(s span) bool { return s.end <= st.consumed })

	u := &f.unescaped
	keep := max(resume-window/4, min(resume-f.margin(), u.RawStart(max(0, u.Position(resume)-f.margin()))), 0)
	st.text, st.base, st.context = st.text[keep:], st.base+int64(keep), text[keep:hold]
	return nil
}

// force decides the attempts that start before old as if the text had ended.
func force(f *finder, text []byte, hits []hit, resume, old int) []hit {
	hits = slices.DeleteFunc(slices.Clone(hits), func(h hit) bool { return h.start < old })
	// The first search's buffers still hold values, so this one needs its own.
	for _, h := range (&finder{plan: f.plan}).find(text, true) {
		if resume <= h.start && h.start < old {
			hits = append(hits, h)
		}
	}
	return hits
}

// maskUntil goes on masking an overlong span, to its end or that of the text.
func (st *stream) maskUntil(f *finder, text []byte) {
	f.matcher.Reset(text)
	for pos := max(0, int(st.masked-st.base)-rules.MaxUntil); pos < len(text); pos++ {
		if r := f.matcher.At(f.rules[st.until-1].Until, pos, true); r.Outcome == match.Yes {
			st.until, st.masked = 0, max(st.masked, st.base+int64(r.To))
			return
		}
	}
	st.masked = max(st.masked, st.seen)
}

// release copies the unmasked text before pos to the output.
func (st *stream) release(pos int64) {
	if pos > st.masked {
		st.out = append(st.out, st.text[st.masked-st.base:pos-st.base]...)
		st.masked = pos
	}
}
