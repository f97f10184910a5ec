package match

import (
	"regexp/syntax"
	"unicode/utf8"
)

// Outcome is what an attempt came to.
type Outcome uint8

// The outcomes. No and Yes stay the same whatever is added to the text.
const (
	No Outcome = iota
	Yes
	Undecided
)

// Result describes one attempt. With a fifth field it would not stay in registers, which costs as much as most attempts do.
type Result struct {
	Outcome Outcome
	// From and To are the span. When undecided, no span can start before From.
	From, To int
	// End is where the match ends, with any context after the span.
	End int
}

const (
	// patience is how many branches an attempt takes before it starts to
	// remember them, which rules out exponential time.
	patience = 500
	// longRun is the length from which a run is worth remembering.
	longRun = 32
	// maxGap is a line break and the indentation after it.
	maxGap = 16
)

// Matcher runs programs on one text. It backtracks, with the preferences of
// package regexp. It is not safe for concurrent use.
type Matcher struct {
	text  []byte
	epoch uint64
	runs  [256]runMemo

	final         bool
	from, to, end int
	hold, reach   int
	undecided     bool
	branches      int
	seen          map[visit]struct{}
}

type visit struct {
	in  *inst
	pos int
}

// Reset points the matcher at a text.
func (m *Matcher) Reset(text []byte) {
	m.text = text
	m.epoch++
}

// At tries p at one position. With final set the text has ended, and the
// outcome is never Undecided.
func (m *Matcher) At(p *Program, pos int, final bool) Result {
	p = p.loaded()
	if final != m.final {
		m.final = final
		m.epoch++
	}
	m.from, m.to, m.hold, m.reach = -1, -1, len(m.text), pos
	m.undecided, m.branches, m.seen = false, 0, nil
	if !p.groups {
		m.from = pos
	}
	matched := m.exec(p.start, pos)
	switch {
	case m.undecided:
		if matched && m.from >= 0 {
			m.hold = min(m.hold, m.from)
		}
		m.reach = len(m.text)
		return Result{Outcome: Undecided, From: m.hold}
	case !matched || m.from < 0:
		return Result{}
	case !p.groups:
		m.to = m.end
	}
	return Result{Outcome: Yes, From: m.from, To: m.to, End: m.end}
}

// Reach returns a position past which no byte had a say in the last attempt.
func (m *Matcher) Reach() int { return m.reach }

// starve notes that a path ran out of text. It returns false so that the other
// paths are tried too, since one of them may open its span earlier.
func (m *Matcher) starve() bool {
	m.reach = len(m.text)
	if !m.final {
		m.undecided = true
		if m.from >= 0 {
			m.hold = min(m.hold, m.from)
		}
	}
	return false
}

func (m *Matcher) exec(in *inst, pos int) bool {
	text := m.text
	for ; ; in = in.next {
		m.reach = max(m.reach, pos)
		// Most choices are settled by the next byte, and need no way back.
		for in.op == opSplit && pos < len(text) {
			if !in.next.first.Has(text[pos]) {
				in = in.alt
			} else if !in.alt.first.Has(text[pos]) {
				in = in.next
			} else {
				break
			}
		}
		switch in.op {
		case opAccept:
			m.end = pos
			return true
		case opBytes:
			for i := range in.seq {
				if pos == len(text) {
					return m.starve()
				}
				if !in.seq[i].Has(text[pos]) {
					m.reach = max(m.reach, pos)
					return false
				}
				pos++
			}
		case opSpaced:
			if pos = m.spaced(in, pos); pos < 0 {
				return false
			}
		case opRune:
			if pos == len(text) || !m.final && !utf8.FullRune(text[pos:]) {
				return m.starve()
			}
			r, size := utf8.DecodeRune(text[pos:])
			m.reach = max(m.reach, pos+utf8.UTFMax)
			if !within(in.ranges, r) {
				return false
			}
			pos += size
		case opRun:
			if in.lazy {
				return m.shortest(in, pos)
			}
			end := m.extent(in, pos)
			m.reach = max(m.reach, end)
			if end == len(text) && end-pos < in.max && !m.final {
				m.starve()
				if m.from >= 0 {
					return false
				}
			}
			if end-pos < in.min {
				return false
			}
			if !in.greedy {
				return m.longest(in, pos+in.min, end)
			}
			pos = end
		case opSplit:
			return m.branch(in.next, pos) || m.branch(in.alt, pos)
		case opAssert:
			if !m.holds(in.assert, pos) {
				return false
			}
		case opOpen, opClose:
			from, to := m.from, m.to
			if in.op == opClose {
				m.to = pos
			} else if from < 0 {
				m.from = pos
			}
			if m.exec(in.next, pos) {
				return true
			}
			m.from, m.to = from, to
			return false
		}
	}
}

func (m *Matcher) branch(in *inst, pos int) bool {
	if pos < len(m.text) && !in.first.Has(m.text[pos]) {
		return false
	}
	if m.branches++; m.branches > patience {
		if _, again := m.seen[visit{in, pos}]; again {
			return false
		}
		if m.seen == nil {
			m.seen = map[visit]struct{}{}
		}
		m.seen[visit{in, pos}] = struct{}{}
	}
	return m.exec(in, pos)
}

func (m *Matcher) holds(assert syntax.Op, pos int) bool {
	text := m.text
	switch assert {
	case syntax.OpBeginText:
		return pos == 0
	case syntax.OpBeginLine:
		return pos == 0 || text[pos-1] == '\n'
	}
	atEnd := pos == len(text)
	if atEnd && !m.final {
		return m.starve()
	}
	switch assert {
	case syntax.OpEndText:
		return atEnd
	case syntax.OpEndLine:
		return atEnd || text[pos] == '\n' || text[pos] == '\r'
	}
	boundary := (pos > 0 && Word.Has(text[pos-1])) != (!atEnd && Word.Has(text[pos]))
	return boundary == (assert == syntax.OpWordBoundary)
}

func within(ranges []rune, r rune) bool {
	for i := 0; i < len(ranges); i += 2 {
		if ranges[i] <= r && r <= ranges[i+1] {
			return true
		}
	}
	return false
}
