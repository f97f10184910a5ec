// Package typing turns a program's live input into the text that is recorded of it. It leaves out what no scanner could
// know for a password: a line that answers a prompt for one, and a line that a terminal did not echo.
package typing

import (
	"bytes"
	"regexp"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/sluice-run/sluice/internal/scan/screen"
)

// LeftOut stands for a line that may be a password. It does not say how long that was.
const LeftOut = "[REDACTED:hidden-input]"

const (
	// A line's echo must come within this much output after its end, and within this time.
	echoWindow, echoWait = 16 << 10, 5 * time.Second
	// maxWaiting bounds the lines that wait for their echo. Any more are left out.
	maxWaiting = 1024
	// leastEchoedEnd is more than would be alike by chance.
	leastEchoedEnd = 2
	// maxLine bounds a line on a terminal, whose own limit is lower.
	maxLine = 64 << 10
	// promptBytes is how much of the latest output is looked at for a prompt.
	promptBytes = 256
	escape      = 0x1B
)

var asksForSecret = regexp.MustCompile(`(?i)(pass(word|phrase|code)|secret|token|api.?key|\bpin\b|\botp\b)[^\n]{0,100}[:?]\s*$`)

// A Log is told of input and output in the order that they happen. It is not safe for concurrent use.
type Log struct {
	// Terminal says that input is keys, which edit a line and are echoed.
	Terminal bool

	reader screen.Reader
	// shown is the latest text of the output, which begins at base. The echo of the lines so far ends at echoed.
	shown        []byte
	base, echoed int
	// answered is where the output stood at the last line's first key. A prompt has one answer.
	answered int

	line *line
	// sequence is what has come of a key that sends several bytes, such as an arrow.
	sequence []byte
	waiting  []*line
	ready    []byte
}

type line struct {
	text []byte
	// end is how the line is recorded to have ended.
	end string
	// from and to are positions in the output, at the line's first key and its last.
	from, to int
	endedAt  time.Time
	// secret is set if it must be left out, and crowded if lines after it had no room to wait.
	secret, crowded bool
}

// Input adds what the program is given.
func (l *Log) Input(input []byte) {
	if l.Terminal {
		for _, key := range input {
			l.press(key)
		}
		return
	}
	if l.current().secret {
		_, rest, ended := bytes.Cut(input, []byte("\n"))
		if !ended {
			return
		}
		l.ready, l.line, input = append(l.ready, LeftOut+"\n"...), nil, rest
	}
	l.ready = append(l.ready, input...)
	if bytes.HasSuffix(input, []byte("\n")) {
		l.line = nil
	}
}

// current returns the line that is being typed.
func (l *Log) current() *line {
	if l.line == nil {
		l.line = &line{from: l.position()}
		l.line.secret = l.answered != l.position() && asksForSecret.Match(l.shown[max(len(l.shown)-promptBytes, 0):])
		l.answered = l.position()
	}
	return l.line
}

func (l *Log) position() int { return l.base + len(l.shown) }

// press edits the line as a terminal would, so that a secret that was corrected is scanned as it was meant.
func (l *Log) press(key byte) {
	if l.inSequence(key) {
		return
	}
	now := l.current()
	switch key {
	case '\r', '\n':
		l.endLine("\n")
	case '\b', 0x7F:
		_, size := utf8.DecodeLastRune(now.text)
		now.text = now.text[:len(now.text)-size]
	case 'U' - '@':
		now.text = nil
	case 'W' - '@':
		now.text = now.text[:bytes.LastIndexByte(bytes.TrimRight(now.text, " "), ' ')+1]
	case 'C' - '@', 'D' - '@', 'Z' - '@', '\\' - '@':
		l.endLine("^" + string(rune(key+'@')) + "\n")
	default:
		if key >= ' ' {
			now.text = append(now.text, key)
		}
		if len(now.text) == maxLine {
			l.endLine("")
		}
	}
}

// inSequence reports whether a byte is part of a key that is no character.
func (l *Log) inSequence(b byte) bool {
	switch n := len(l.sequence); {
	case b == escape:
		l.sequence = []byte{b}
	case n == 1 && (b == '[' || b == 'O'), n > 1 && n < 32 && ' ' <= b && b < '@':
		l.sequence = append(l.sequence, b)
	default:
		l.sequence = nil
		return n > 1 && '@' <= b && b <= '~'
	}
	return true
}

func (l *Log) endLine(end string) {
	ended := l.line
	ended.end, ended.to, ended.endedAt = end, l.position(), time.Now()
	l.line = nil
	if len(l.waiting) == maxWaiting {
		l.waiting[maxWaiting-1].crowded = true
		return
	}
	l.waiting = append(l.waiting, ended)
	if len(l.waiting) == 1 {
		l.decide(false)
	}
}

// Output adds what the program has written.
func (l *Log) Output(output []byte) {
	if !l.Terminal {
		output = output[max(len(output)-promptBytes, 0):]
	}
	l.shown = append(l.shown, l.reader.Text(output)...)
	l.decide(false)
	if extra := len(l.shown) - 2*maxLine - echoWindow; extra > maxLine {
		l.shown, l.base = slices.Delete(l.shown, 0, extra), l.base+extra
	}
}

// decide records the lines whose echo has come, or can no longer come.
func (l *Log) decide(final bool) {
	for len(l.waiting) > 0 {
		first := l.waiting[0]
		echoed, mayYet := l.findEcho(first)
		switch {
		case len(first.text) == 0:
		case echoed && !first.secret:
			l.ready = append(l.ready, first.text...)
		case !echoed && !first.secret && mayYet && !final && time.Since(first.endedAt) < echoWait:
			return
		default:
			l.ready = append(append(l.ready, LeftOut...), l.echoedEnd(first)...)
		}
		l.ready = append(l.ready, first.end...)
		if first.crowded {
			l.ready = append(l.ready, LeftOut+"\n"...)
		}
		l.waiting = l.waiting[1:]
	}
}

// findEcho reports whether a line was shown: key by key while it was typed, or else whole, at the end of a line of output.
func (l *Log) findEcho(typed *line) (echoed, mayYet bool) {
	if len(typed.text) == 0 {
		return true, false
	}
	if typed.from >= l.base {
		meanwhile := l.shown[typed.from-l.base : typed.to-l.base]
		if !bytes.Contains(meanwhile, []byte("\n")) && isSubsequence(typed.text, meanwhile) {
			return true, false
		}
	}
	from := max(typed.to-len(typed.text), typed.from, l.echoed, l.base)
	to := from + len(typed.text) + echoWindow
	at := bytes.Index(l.shown[from-l.base:min(to, l.position())-l.base], append(slices.Clip(typed.text), '\n'))
	if at >= 0 {
		l.echoed = from + at + len(typed.text)
	}
	return at >= 0, l.position() < to
}

// echoedEnd returns as much of a line's end as was on the screen at its last key. So a command is recorded although the
// key that left a pager came before it.
func (l *Log) echoedEnd(typed *line) []byte {
	if typed.secret || typed.to < l.base {
		return nil
	}
	meanwhile := l.shown[max(typed.from-l.base, 0) : typed.to-l.base]
	if n := CommonSuffix(typed.text, meanwhile); n >= leastEchoedEnd {
		return typed.text[len(typed.text)-n:]
	}
	return nil
}

// CommonSuffix returns how many bytes two texts end in alike.
func CommonSuffix(a, b []byte) (n int) {
	for n < len(a) && n < len(b) && a[len(a)-1-n] == b[len(b)-1-n] {
		n++
	}
	return n
}

func isSubsequence(part, whole []byte) bool {
	for _, b := range whole {
		if len(part) > 0 && part[0] == b {
			part = part[1:]
		}
	}
	return len(part) == 0
}

// Ready returns how many bytes [Log.Take] would give at least.
func (l *Log) Ready() int { return len(l.ready) }

// Take returns the text that has been decided since the last call, and whether any lines are still waiting.
// With final set, all is decided.
func (l *Log) Take(final bool) (text []byte, waiting bool) {
	if final && l.line != nil && l.Terminal {
		l.endLine("")
	} else if final && l.line != nil && l.line.secret {
		l.ready = append(l.ready, LeftOut...)
	}
	l.decide(final)
	text, l.ready = l.ready, nil
	return text, len(l.waiting) > 0
}
