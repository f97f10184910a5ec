package match

// A runMemo outlives attempts, so that a long run costs its length once, and
// not once for every attempt that enters it.
type runMemo struct {
	in             *inst
	epoch          uint64
	from, to       int // all of text[from:to] is in the set
	failLo, failHi int // the rest of the program fails from each of [failLo, failHi)
}

// extent returns where the longest run from pos ends.
func (m *Matcher) extent(in *inst, pos int) int {
	text := m.text[:pos+min(in.max, len(m.text)-pos)]
	end := pos
	for short := min(len(text), pos+longRun); end < short; end++ {
		if !in.set.Has(text[end]) {
			return end
		}
	}
	if end == len(text) {
		return end
	}
	memo := m.memo(in)
	if end < memo.from || end > memo.to {
		memo.from, memo.to = pos, end
	}
	for end = memo.to; end < len(text) && in.set.Has(text[end]); {
		end++
	}
	memo.to = end
	return min(end, len(text))
}

func (m *Matcher) memo(in *inst) *runMemo {
	memo := &m.runs[in.slot]
	if memo.in != in || memo.epoch != m.epoch {
		*memo = runMemo{in: in, epoch: m.epoch}
	}
	return memo
}

// longest goes on from each position from hi down to lo.
func (m *Matcher) longest(in *inst, lo, hi int) bool {
	var known runMemo
	if hi-lo >= longRun {
		known = *m.memo(in)
	}
	for pos := hi; pos >= lo; pos-- {
		if known.failLo <= pos && pos < known.failHi {
			// How far those tries looked is forgotten, so assume the most.
			pos, m.reach = known.failLo, len(m.text)
		} else if (pos == len(m.text) || in.follow.Has(m.text[pos])) && m.branch(in.next, pos) {
			return true
		}
	}
	if hi-lo >= longRun && !m.undecided {
		memo := m.memo(in)
		if lo <= known.failHi && known.failLo <= hi {
			lo, hi = min(lo, known.failLo), max(hi, known.failHi-1)
		}
		memo.failLo, memo.failHi = lo, hi+1
	}
	return false
}

// shortest goes on after as few bytes of the run as will do.
func (m *Matcher) shortest(in *inst, pos int) bool {
	for n := 0; ; n, pos = n+1, pos+1 {
		atEnd := pos == len(m.text)
		if n >= in.min && (atEnd || in.follow.Has(m.text[pos])) && m.branch(in.next, pos) {
			return true
		}
		if atEnd && n < in.max {
			return m.starve()
		}
		if n == in.max || !in.set.Has(m.text[pos]) {
			m.reach = max(m.reach, pos)
			return false
		}
	}
}

// spaced returns where a sequence with gaps ends, or -1.
func (m *Matcher) spaced(in *inst, pos int) int {
	gap, breaks := 0, 0
	for i := 0; i < len(in.seq); pos++ {
		if pos == len(m.text) {
			m.starve()
			return -1
		}
		b := m.text[pos]
		if in.seq[i].Has(b) {
			i, gap, breaks = i+1, 0, 0
			continue
		}
		if gap++; b == '\n' {
			breaks++
		}
		if i < 2 || !in.set.Has(b) || gap > maxGap || breaks > 1 {
			m.reach = max(m.reach, pos)
			return -1
		}
	}
	return pos
}
