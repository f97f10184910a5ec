package match

import (
	"errors"
	"math"
	"regexp/syntax"
	"slices"
	"sync/atomic"
	"unicode"
	"unicode/utf8"
)

const (
	unbounded = math.MaxInt32
	maxInsts  = 20000
)

// Unit is what a repeat such as ".{0,20}" counts.
type Unit bool

const (
	// Characters is what package regexp counts.
	Characters Unit = false
	// Bytes makes a far smaller program, and differs only past ASCII.
	Bytes Unit = true
)

// Compile translates a parsed pattern. The span of a match runs from the first
// group that opens to the last that closes, or is the whole match if the
// pattern has no group.
func Compile(re *syntax.Regexp, unit Unit) (*Program, error) {
	if nullable(re) {
		return nil, errors.New("it matches empty text")
	}
	c := compiler{unit: unit}
	start := c.compile(re, accept)
	return &Program{start: start, groups: c.groups}, c.err
}

// A compiler works backwards: each piece is given the instruction after it.
type compiler struct {
	unit   Unit
	size   int
	groups bool
	err    error
}

func (c *compiler) compile(re *syntax.Regexp, next *inst) *inst {
	if c.size++; c.size > maxInsts {
		c.err = errors.New("it is too large once its repeats are written out")
		return next
	}
	switch re.Op {
	case syntax.OpEmptyMatch:
		return next
	case syntax.OpNoMatch:
		return c.bytes([]Set{{}}, next)
	case syntax.OpLiteral:
		return c.literal(re, next)
	case syntax.OpCharClass, syntax.OpAnyChar, syntax.OpAnyCharNotNL:
		if set, ok := byteSet(re, false); ok {
			return c.bytes([]Set{set}, next)
		}
		return c.rune(rangesOf(re), next)
	case syntax.OpCapture:
		c.groups = true
		body := c.compile(re.Sub[0], &inst{op: opClose, next: next, first: next.first})
		return &inst{op: opOpen, next: body, first: body.first}
	case syntax.OpConcat:
		for _, sub := range slices.Backward(re.Sub) {
			next = c.compile(sub, next)
		}
		return next
	case syntax.OpAlternate:
		last := len(re.Sub) - 1
		rest := c.compile(re.Sub[last], next)
		for _, sub := range slices.Backward(re.Sub[:last]) {
			rest = split(c.compile(sub, next), rest, false)
		}
		return rest
	case syntax.OpStar:
		return c.repeat(re, 0, unbounded, next)
	case syntax.OpPlus:
		return c.repeat(re, 1, unbounded, next)
	case syntax.OpQuest:
		return c.repeat(re, 0, 1, next)
	case syntax.OpRepeat:
		if re.Max < 0 {
			return c.repeat(re, re.Min, unbounded, next)
		}
		return c.repeat(re, re.Min, re.Max, next)
	case syntax.OpEndText:
		return &inst{op: opAssert, assert: re.Op, next: next}
	default:
		return &inst{op: opAssert, assert: re.Op, next: next, first: next.first}
	}
}

func (c *compiler) literal(re *syntax.Regexp, next *inst) *inst {
	fold := re.Flags&syntax.FoldCase != 0
	seq := make([]Set, 0, len(re.Rune))
	flush := func() {
		if len(seq) > 0 {
			slices.Reverse(seq)
			next, seq = c.bytes(seq, next), nil
		}
	}
	for _, r := range slices.Backward(re.Rune) {
		if r < utf8.RuneSelf {
			seq = append(seq, asciiSet(r, fold))
			continue
		}
		flush()
		ranges := []rune{r, r}
		for f := unicode.SimpleFold(r); fold && f != r; f = unicode.SimpleFold(f) {
			ranges = append(ranges, f, f)
		}
		next = c.rune(ranges, next)
	}
	flush()
	return next
}

func (c *compiler) bytes(seq []Set, next *inst) *inst {
	return &inst{op: opBytes, seq: seq, next: next, first: seq[0]}
}

func (c *compiler) rune(ranges []rune, next *inst) *inst {
	in := &inst{op: opRune, ranges: ranges, next: next}
	for i := 0; i < len(ranges); i += 2 {
		lo, hi := ranges[i], ranges[i+1]
		in.first.addRange(lo, min(hi, unicode.MaxASCII))
		switch {
		case hi >= 0xD800:
			in.first.addRange(0x80, 0xFF)
		case hi > unicode.MaxASCII:
			in.first.addRange(rune(string(max(lo, 0x80))[0]), rune(string(hi)[0]))
		}
	}
	return in
}

// slots spreads the runs of all programs over a Matcher's cache.
var slots atomic.Uint32

func (c *compiler) run(set Set, lo, hi int, lazy bool, next *inst) *inst {
	in := &inst{op: opRun, set: set, min: lo, max: hi, lazy: lazy, next: next, first: set, slot: uint8(slots.Add(1))}
	if in.follow = next.first; set.Has(0x80) {
		in.follow = in.follow.And(continuation.Not()) // never inside a character
	}
	in.greedy = lo == hi || set.And(next.first) == Set{}
	if lo == 0 {
		in.first = set.Or(next.first)
	}
	return in
}

func (c *compiler) repeat(re *syntax.Regexp, lo, hi int, next *inst) *inst {
	sub, lazy := re.Sub[0], re.Flags&syntax.NonGreedy != 0
	// Where nothing is counted, bytes can stand in for characters.
	if set, ok := byteSet(sub, c.unit == Bytes || lo <= 1 && hi == unbounded); ok {
		return c.run(set, lo, hi, lazy, next)
	}
	rest := next
	if hi == unbounded {
		if nullable(sub) {
			c.err = errors.New("it repeats without limit a part that can be empty")
		}
		rest = &inst{first: Any}
		*rest = *split(c.compile(sub, rest), next, lazy)
	} else {
		for range hi - lo {
			rest = split(c.compile(sub, rest), next, lazy)
		}
	}
	for range lo {
		rest = c.compile(sub, rest)
	}
	return rest
}

func split(a, b *inst, swap bool) *inst {
	if swap {
		a, b = b, a
	}
	return &inst{op: opSplit, next: a, alt: b, first: a.first.Or(b.first)}
}
