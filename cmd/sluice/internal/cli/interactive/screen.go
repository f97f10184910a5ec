package interactive

import (
	"bytes"
	"maps"
	"regexp"
	"slices"
	"strings"
)

const (
	esc = 0x1b
	bel = 0x07
	// maxSequence is the longest control sequence that is passed on.
	maxSequence = 4096
)

var (
	// drawing matches the sequences that only change what the terminal shows, or how it reports keys and the mouse.
	drawing = regexp.MustCompile(`^\x1b(?:` +
		`\[[?>=<]?[0-9;:]*(?:[@A-MPSTXZ\x60abd-hlmrs]| q|!p)|\[(?:[><=][0-9;]*)?u|` +
		`[()*+][0AB]|[78=>DEHM]|` +
		`\](?:[012]|8|133);[^\x00-\x1f\x{80}-\x{9f}\x{fffd}]*(?:\x07|\x1b\\))$`)
	// asking matches the questions whose answers are only numbers: the cursor's place, the kind of terminal and its colours.
	asking = regexp.MustCompile(`^\x1b(?:\[(?:\??[56]n|>?0?c|\?u)|\]1[012];\?(?:\x07|\x1b\\))$`)
	// switching matches a change of private modes.
	switching = regexp.MustCompile(`^\x1b\[\?([0-9;]+)([hl])$`)
)

// undone holds the private modes that are put back when a program leaves them changed, with their usual settings.
var undone = map[string]string{
	"1": "l", "6": "l", "7": "h", "9": "l", "25": "h", "47": "l", "1000": "l", "1002": "l", "1003": "l", "1004": "l",
	"1005": "l", "1006": "l", "1015": "l", "1047": "l", "1049": "l", "2004": "l", "2026": "l",
}

// A screen stands between an untrusted program and the user's terminal. It passes on text and the control sequences
// that draw. It drops the rest, which could use the clipboard, write files, or have the terminal type chosen text.
type screen struct {
	// held is a control sequence so far, or the first byte of what may be a C1 control.
	held []byte
	// skipping says that held has grown too long, and has lost its middle.
	skipping bool
	// changed holds the modes of [undone] that are not as usual.
	changed map[string]bool
	// used is set by any sequence, keys by those that change how keys are reported, and midLine by text.
	used, keys, midLine bool
}

// filter returns what may be shown. Questions of the past are dropped, since their answers would arrive as keys.
func (s *screen) filter(data []byte, past bool) []byte {
	out := make([]byte, 0, len(data))
	for _, c := range data {
		if len(s.held) == 1 && s.held[0] == 0xc2 {
			s.held = nil
			if c >= 0xa0 && c <= 0xbf {
				out = append(out, 0xc2, c)
			}
			if c >= 0x80 && c <= 0xbf {
				continue
			}
		}
		if len(s.held) > 0 && s.interruptedBy(c) {
			s.held, s.skipping = nil, false
		}
		switch {
		case len(s.held) > 0:
			out = s.extend(out, c, past)
		case c == esc || c == 0xc2:
			s.held = append(s.held, c)
		case c != 0x05: // ENQ asks for the terminal's answerback text.
			out = append(out, c)
			s.midLine = c != '\n' && (c != '\r' || s.midLine)
		}
	}
	return out
}

// inString reports that the sequence so far is of a kind that goes on until a terminator.
func (s *screen) inString() bool {
	return len(s.held) > 1 && strings.IndexByte("]P_^X", s.held[1]) >= 0
}

// interruptedBy keeps a broken sequence, as in a binary file, from hiding all that follows it.
func (s *screen) interruptedBy(c byte) bool {
	if s.inString() {
		return c == '\n' || c == 0x18
	}
	return c < ' ' || c > '~'
}

// extend adds a byte to the sequence, and adds that to out if it is then whole and allowed.
func (s *screen) extend(out []byte, c byte, past bool) []byte {
	if len(s.held) == maxSequence {
		s.held, s.skipping = append(s.held[:2], s.held[maxSequence-1]), true
	}
	s.held = append(s.held, c)
	var whole bool
	switch {
	case s.inString():
		whole = c == bel || bytes.HasSuffix(s.held, []byte{esc, '\\'})
	case s.held[1] == '[':
		whole = len(s.held) > 2 && c >= '@'
	default:
		whole = c >= '0'
	}
	if !whole {
		return out
	}
	if !s.skipping && (drawing.Match(s.held) || !past && asking.Match(s.held)) {
		s.note(s.held)
		out = append(out, s.held...)
	}
	s.held, s.skipping = s.held[:0], false
	return out
}

func (s *screen) note(sequence []byte) {
	s.used = true
	s.keys = s.keys || bytes.HasPrefix(sequence, []byte("\x1b[>")) || bytes.HasPrefix(sequence, []byte("\x1b[="))
	match := switching.FindSubmatch(sequence)
	if match == nil {
		return
	}
	if s.changed == nil {
		s.changed = map[string]bool{}
	}
	for mode := range strings.SplitSeq(string(match[1]), ";") {
		if usual, ok := undone[mode]; ok {
			s.changed[mode] = usual != string(match[2])
		}
	}
}

// reset returns what undoes the program's changes, and ends its last line.
func (s *screen) reset() []byte {
	var out []byte
	if s.keys {
		out = append(out, "\x1b[>4m\x1b[<9u"...)
	}
	for _, mode := range slices.Sorted(maps.Keys(s.changed)) {
		if s.changed[mode] {
			out = append(out, "\x1b[?"+mode+undone[mode]...)
		}
	}
	if s.used {
		// The scrolling region, colours, character set, keypad and insert mode.
		out = append(out, "\x1b7\x1b[r\x1b8\x1b[m\x1b(B\x0f\x1b>\x1b[4l"...)
	}
	if s.midLine {
		out = append(out, "\r\n"...)
	}
	return out
}
