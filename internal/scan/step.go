package scan

import (
	"crypto/sha256"
	"errors"
	"hash"
	"slices"

	"github.com/sluice-run/sluice/internal/scan/match"
	"github.com/sluice-run/sluice/internal/scan/rules"
	"github.com/sluice-run/sluice/internal/scan/table"
)

const (
	// window is the distance between checkpoints, which bound what is held back. At
	// each, an undecided attempt that began over a window earlier is decided as if
	// the stream ended there. They lie at fixed offsets, so cuts do not move them.
	window = 32 << 10
	// MaxHeld is the most that a step leaves unconsumed.
	MaxHeld = 2 * window
)

// Step is the result of scanning one part of a stream.
type Step struct {
	// Out is safe to show. It can run ahead of Consumed. It lags behind only while
	// some input is unconsumed.
	Out []byte
	// Edits lists, in order, where Out differs from the input.
	Edits []Edit
	// Consumed is how much of the pending input need not be sent again.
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
	if final {
		return s.step(cursor, pending, ended, o)
	}
	return s.step(cursor, pending, open, o)
}

// An ending says what follows the input of a step.
type ending int

const (
	open    ending = iota // more input may
	ended                 // nothing does
	stopped               // nothing does, since the program was killed
)

func (s *Scanner) step(cursor, pending []byte, how ending, o Options) (Step, error) {
	c, err := decodeCursor(cursor)
	if err != nil {
		return Step{}, err
	}
	st := stream{cursor: c, options: o}
	if err := s.advance(&st, slices.Concat(c.context, pending), how); err != nil {
		return Step{}, err
	}
	step := st.results()
	step.Consumed, step.Cursor = int(st.consumed-c.consumed), st.encode()
	return step, nil
}

// A stream is a decoded cursor, with the input and the results of one step.
type stream struct {
	cursor
	options  Options
	mac      hash.Hash
	sum      [sha256.Size]byte
	findings []Finding
	// On a terminal, hidden lists what this step has masked, and blockedAt is where it was blocked.
	onTerminal bool
	hidden     []hidden
	blockedAt  int64

	text []byte // the context, then the pending input
	base int64  // the position of text[0]
}

func (st *stream) results() Step {
	return Step{Out: st.editor.Out, Edits: st.editor.Edits, Findings: st.findings, Blocked: st.blocked}
}

// advance scans text, which is the cursor's context and then the pending input.
func (s *Scanner) advance(st *stream, text []byte, how ending) error {
	st.text, st.base = text, st.consumed-int64(len(st.context))
	end := st.base + int64(len(text))
	if end < st.seen && !st.blocked {
		return errors.New("scan: the input that the last step held back was not sent again")
	}
	st.editor.Whole, st.editor.YAML = st.options.Whole, st.options.YAML
	st.editor.Out = slices.Grow(st.editor.Out, len(text))
	if len(text) > 0 && !st.blocked {
		if err := s.searchTo(st, end, how); err != nil {
			return err
		}
	}
	if how != open || st.blocked {
		st.editor.End()
	}
	if st.blocked {
		if end > st.masked {
			st.editor.Edits = append(st.editor.Edits, Edit{From: st.masked, To: end})
		}
		st.editor.Reset(end)
		st.cursor = cursor{consumed: end, resume: end, seen: end, masked: end, blocked: true, editor: st.editor}
	}
	return nil
}

// searchTo searches up to each checkpoint in turn, and then up to end.
func (s *Scanner) searchTo(st *stream, end int64, how ending) error {
	p, err := s.plan()
	if err != nil {
		return err
	}
	if st.until > int64(len(p.rules)) || st.until > 0 && p.rules[st.until-1].Until == nil {
		return errCursor
	}
	if len(p.rules) == 0 {
		st.release(end)
		st.consumed, st.resume, st.seen = end, end, end
		st.text, st.context = nil, nil
		return nil
	}
	f, ok := s.finders.Get().(*finder)
	if !ok {
		f = &finder{plan: p}
	}
	defer s.finders.Put(f)

	for !st.blocked {
		checkpoint := (st.seen/window + 1) * window
		st.seen = min(checkpoint, end)
		if checkpoint > end {
			return st.search(f, how, false)
		}
		if err := st.search(f, open, true); err != nil {
			return err
		}
	}
	return nil
}

// search releases all that it can of the text up to st.seen.
func (st *stream) search(f *finder, how ending, checkpoint bool) error {
	text := st.text[:st.seen-st.base]
	resume, consumed := int(st.resume-st.base), int(st.consumed-st.base)
	hits := f.find(text, how != open)
	if how == stopped {
		hits = st.withPartials(f.plan, text, hits)
	}
	hits = slices.DeleteFunc(hits, func(h hit) bool { return h.start < resume })
	old := len(text) - window
	forced := checkpoint && slices.ContainsFunc(hits, func(h hit) bool { return h.rule == undecided && h.start < old })
	if forced {
		hits = force(f, text, hits, resume, old)
	}

	if f.firstColumn > 0 {
		var err error
		if hits, err = st.withCells(f, text, hits, how != open); err != nil {
			return err
		}
	}

	// Hits are judged in order, so all from hold on wait for the first undecided one.
	hold := len(text)
	for _, h := range hits {
		if h.rule == undecided {
			hold = min(hold, max(h.from, consumed))
		}
	}
	show := st.showable(f.plan, hits, hold, len(text))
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
	hits = f.withoutKnownSecrets(st.withoutChance(f.plan, hits))
	for _, h := range hits {
		if err := st.judge(f.plan, h, forced && h.to == len(text)); err != nil || st.blocked {
			return err
		}
	}
	st.release(st.base + int64(show))
	if how == open && hold == len(text) && hold > consumed && st.editor.Holding() {
		// One byte stays unconsumed, so that a caller with nothing pending has seen all the output.
		hold--
		resume = min(resume, hold)
	}
	st.consumed, st.resume = st.base+int64(hold), st.base+int64(resume)
	st.active = slices.DeleteFunc(st.active, func(s span) bool { return s.end <= st.consumed })
	st.tables.Pending = slices.DeleteFunc(st.tables.Pending, func(c table.Cell) bool { return c.From < st.consumed })

	// Keep as much earlier text as the attempts from resume on can look back at.
	u := &f.unescaped
	keep := max(resume-window/4, min(resume-f.margin(), u.RawStart(max(0, u.Position(resume)-f.margin()))), 0)
	st.text, st.base, st.context = st.text[keep:], st.base+int64(keep), text[keep:hold]
	return nil
}

// showable returns where the first hit starts that waits to be judged, and could
// be masked or blocked. The text before that may be shown, though not all is consumed.
func (st *stream) showable(p *plan, hits []hit, hold, end int) int {
	show := end
	for _, h := range hits {
		rule := h.tried
		if h.rule != undecided {
			rule = p.rules[h.rule]
		}
		waits := h.rule == undecided || h.from >= hold
		if waits && h.from < show && (rule == nil || !st.harmless(rule)) {
			show = h.from
		}
	}
	return max(show, hold)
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

// maskUntil goes on masking a span that was too long to hold back, up to its
// rule's Until pattern or else the end of the text.
func (st *stream) maskUntil(f *finder, text []byte) {
	f.matcher.Reset(text)
	for pos := max(0, int(st.masked-st.base)-rules.MaxUntil); pos < len(text); pos++ {
		if r := f.matcher.At(f.rules[st.until-1].Until, pos, true); r.Outcome == match.Yes {
			st.until = 0
			st.extendMask(st.base + int64(r.To))
			return
		}
	}
	st.extendMask(st.seen)
}

// release passes on the text before pos that is not masked.
func (st *stream) release(pos int64) {
	if pos > st.masked {
		st.editor.Keep(st.take(pos))
	}
}

// extendMask hides the text before pos behind the last marker.
func (st *stream) extendMask(pos int64) {
	if pos > st.masked {
		st.hide(pos, "")
		st.editor.Extend(st.take(pos))
	}
}

// take returns the text before pos that the editor has not been given yet.
func (st *stream) take(pos int64) []byte {
	text := st.text[st.masked-st.base : pos-st.base]
	st.masked = pos
	return text
}
