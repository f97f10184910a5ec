// Package match runs a regular expression at one position of a text that may
// not have ended yet. Unlike package regexp it can answer "too early to tell",
// and say from which byte on the answer matters. It imports nothing of Sluice.
package match

import (
	"regexp/syntax"
	"sync"
	"sync/atomic"
)

type op uint8

const (
	opAccept op = iota
	opBytes     // one byte from each of seq
	opSpaced    // the same, with gaps from set
	opRun       // min to max bytes from set
	opRune      // one UTF-8 character from ranges
	opSplit     // next, or else alt
	opAssert
	opOpen
	opClose
)

type inst struct {
	op        op
	lazy      bool
	greedy    bool // giving bytes back cannot help, since next starts outside set
	slot      uint8
	assert    syntax.Op
	min, max  int
	next, alt *inst
	set       Set
	first     Set // the bytes that can come next on a path through here
	follow    Set // the bytes before which a run can end
	seq       []Set
	ranges    []rune
}

var accept = &inst{op: opAccept, first: Any}

// Program is a compiled pattern. It is immutable.
type Program struct {
	start  *inst
	groups bool
	// load, if set, returns the program that this one stands for.
	load func() *Program
	// ready holds what load has returned, and is quicker to ask.
	ready atomic.Pointer[Program]
}

// Lazy returns a program that is compiled when it is first used.
func Lazy(compile func() *Program) *Program { return &Program{load: sync.OnceValue(compile)} }

func (p *Program) loaded() *Program {
	if p.load == nil {
		return p
	}
	if p.ready.Load() == nil {
		p.ready.Store(p.load())
	}
	return p.ready.Load()
}

// Sequence returns a program that matches one byte from each set in turn. From
// the second on, each may be followed by a few bytes from gap, with one line
// break at most. No byte may be both in gap and in seq.
func Sequence(seq []Set, gap Set) *Program {
	return &Program{start: &inst{op: opSpaced, seq: seq, set: gap, next: accept, first: seq[0]}}
}
