package scan

import (
	"bytes"
	"encoding/binary"
	"regexp"
	"slices"

	"github.com/sluice-run/sluice/internal/scan/mask"
	"github.com/sluice-run/sluice/internal/scan/screen"
)

// A Terminal says what is known of a terminal's output at one step, beside its bytes.
//
// A last word could begin a secret, so a stream holds it back. On a terminal that word is usually what a person has just
// typed, or a prompt that waits for them. These fields say when it may be shown early.
type Terminal struct {
	Cols int
	// Echoed counts the bytes at the end of the text that only repeat what the caller has just typed.
	Echoed int
	// Burst is set once the program has fallen silent, and counts the bytes of text since the silence before.
	Burst int
	// Keyed says that the burst answers a key, as when a line is recalled or a page is turned.
	Keyed bool
	// Final ends the stream, and Stopped says that its program was killed.
	Final, Stopped bool
}

const (
	// maxEarlyDigits keeps a number that is printed slowly from being shown early, beyond its first few digits.
	maxEarlyDigits = 5
	// A plain word has this many bytes.
	minPlainWord, maxPlainWord = 3, 24
	// maxWaiting bounds the output that is held, since any amount of control sequences can follow an undecided word.
	maxWaiting = 2 * MaxHeld
)

var (
	unlikeAWord = regexp.MustCompile(`[0-9_]|[a-z][A-Z]|[A-Z]{4}`)
	// hostOfURL could yet be a token before an "@", but what a person types there is nearly always a host.
	hostOfURL = regexp.MustCompile(`^://[a-z0-9.-]+$`)
)

// A hidden is a span of text that is masked. One with no class goes on from the one before.
type hidden struct {
	from, to int64
	class    string
}

// hide notes that the text before pos is being masked.
func (st *stream) hide(pos int64, class string) {
	if st.onTerminal {
		st.hidden = append(st.hidden, hidden{st.masked, pos, class})
	}
}

// A terminalCursor stands at the first byte of output that has not been shown.
type terminalCursor struct {
	screen screen.State
	// shown is the text that has been shown and not consumed, and text is the cursor of the text.
	shown, text []byte
}

func (c terminalCursor) encode() []byte {
	b, _ := binary.Append(nil, binary.BigEndian, c.screen) // It has a fixed size.
	return slices.Concat(binary.BigEndian.AppendUint32(b, uint32(len(c.shown))), c.shown, c.text)
}

func decodeTerminalCursor(b []byte) (c terminalCursor, err error) {
	if len(b) == 0 {
		return c, nil
	}
	n, err := binary.Decode(b, binary.BigEndian, &c.screen)
	if err != nil || len(b) < n+4 {
		return c, errCursor
	}
	size, rest := int(binary.BigEndian.Uint32(b[n:])), b[n+4:]
	if size > len(rest) {
		return c, errCursor
	}
	c.shown, c.text = rest[:size], rest[size:]
	return c, nil
}

// StepTerminal is [Scanner.Step] for the output of a terminal. It scans the text that is drawn, whatever control
// sequences lie within it, and keeps no document's structure. All that it consumes is in Out, it lists no edits, and the
// offsets of findings count text alone.
//
// Whatever is shown early stays under scan. If it turns out to have begun a secret, the rest is masked.
func (s *Scanner) StepTerminal(cursor, pending []byte, t Terminal, o Options) (Step, error) {
	c, err := decodeTerminalCursor(cursor)
	if err != nil {
		return Step{}, err
	}
	if len(cursor) == 0 {
		c.screen.Cols = int64(t.Cols)
	}
	o.YAML = mask.NoYAML
	st := stream{options: o, onTerminal: true}
	if st.cursor, err = decodeCursor(c.text); err != nil || st.blocked {
		return Step{Cursor: cursor, Consumed: len(pending), Blocked: st.blocked}, err
	}
	from, base := st.masked, st.consumed
	end := c.screen
	text := appendText(slices.Clone(c.shown), &end, pending, t.Final)
	how := open
	if t.Stopped {
		how = stopped
	} else if t.Final {
		how = ended
	}
	if err := s.advance(&st, slices.Concat(st.context, text), how); err != nil {
		return Step{}, err
	}
	if how == open && !st.blocked && st.masked < st.seen {
		if overdue := isOverdue(c.screen, pending, st.masked-from); overdue || st.mayShowEarly(t, end.Finished()) {
			if err := s.showEarly(&st, t, overdue); err != nil {
				return Step{}, err
			}
		}
	}

	d := drawing{scanner: s, options: o, screen: c.screen, hidden: st.hidden, at: from, Step: Step{Findings: st.findings}}
	until := st.masked
	if st.blocked {
		until = st.blockedAt
	}
	if err := d.draw(pending, until, t.Final); err != nil {
		return Step{}, err
	}
	st.blocked = st.blocked || d.Blocked
	c = terminalCursor{screen: d.screen, text: st.encode()}
	d.Blocked = st.blocked
	if d.Blocked {
		d.Consumed = len(pending)
	} else {
		c.shown = text[st.consumed-base : st.masked-base]
	}
	if d.Consumed == len(pending) { // What is held must read the same at the next step.
		c.screen.Cols = int64(t.Cols)
	}
	d.Cursor = c.encode()
	return d.Step, nil
}

func appendText(text []byte, state *screen.State, raw []byte, final bool) []byte {
	for len(raw) > 0 {
		token := state.Next(raw, final)
		if token.Kind == screen.Incomplete {
			break
		}
		if token.IsText() {
			text = append(text, token.Byte)
		}
		raw = raw[token.Size:]
	}
	return text
}

// isOverdue reports whether too much of raw would be left after so many bytes of its text.
func isOverdue(state screen.State, raw []byte, shown int64) bool {
	for len(raw) > maxWaiting && shown > 0 {
		token := state.Next(raw, true)
		if token.IsText() {
			shown--
		}
		raw = raw[token.Size:]
	}
	return len(raw) > maxWaiting
}

// mayShowEarly reports whether there is a reason to show the text that is held back.
func (st *stream) mayShowEarly(t Terminal, finished bool) bool {
	held, undecided := int(st.seen-st.masked), st.text[st.consumed-st.base:]
	if held <= t.Echoed {
		return true
	}
	digits := 0
	for _, b := range undecided {
		if '0' <= b && b <= '9' {
			digits++
		}
	}
	if t.Burst == 0 || digits > maxEarlyDigits {
		return false
	}
	word := st.text[bytes.LastIndexAny(st.text, " \t\n")+1:]
	atOnce := max(held, len(word)) <= t.Burst
	isPlain := held <= len(word) && minPlainWord <= len(word) && len(word) <= maxPlainWord && !unlikeAWord.Match(word)
	return t.Keyed || atOnce && (finished || isPlain)
}

// showEarly lets out the text that is held back, unless it shows enough of a secret for a stopped run to have it masked.
// Text that is overdue is decided as it would be then.
func (s *Scanner) showEarly(st *stream, t Terminal, overdue bool) error {
	c, err := decodeCursor(st.encode())
	if err != nil {
		return err
	}
	trial := stream{cursor: c, options: st.options, onTerminal: true}
	if err := s.advance(&trial, slices.Clone(st.text), stopped); err != nil {
		return err
	}
	isMasked := func(f Finding) bool { return f.Action != Allow }
	isSecret := func(f Finding) bool {
		asURL := st.text[max(f.Offset-st.base-int64(len("://")), 0):]
		return isMasked(f) && (f.Class != "url-password" || t.Echoed == 0 && !t.Keyed || !hostOfURL.Match(asURL))
	}
	// Text can be hidden with no new finding, where an earlier one goes on.
	if overdue {
		st.hidden, st.blocked, st.blockedAt = append(st.hidden, trial.hidden...), trial.blocked, trial.blockedAt
		st.findings = append(st.findings, trial.findings...)
	} else if slices.ContainsFunc(trial.findings, isSecret) || len(trial.hidden) > 0 && !slices.ContainsFunc(trial.findings, isMasked) {
		return nil
	}
	st.masked, st.flushed = st.seen, st.seen
	st.editor.Reset(st.seen)
	st.tables.Break()
	return nil
}

// A drawing turns what has been decided of the text back into a terminal's output.
type drawing struct {
	Step
	scanner *Scanner
	options Options
	screen  screen.State
	hidden  []hidden
	// at is the position in the text.
	at int64
}

// draw puts out raw as far as the text before until reaches, and the sequences that follow that.
func (d *drawing) draw(raw []byte, until int64, final bool) error {
	for d.Consumed < len(raw) && !d.Blocked {
		next := d.screen
		token := next.Next(raw[d.Consumed:], final)
		isText := token.IsText()
		if token.Kind == screen.Incomplete || isText && d.at == until {
			break
		}
		piece := raw[d.Consumed:][:token.Size]
		d.screen, d.Consumed = next, d.Consumed+token.Size
		for len(d.hidden) > 0 && d.hidden[0].to <= d.at {
			d.hidden = d.hidden[1:]
		}
		masked := len(d.hidden) > 0 && d.hidden[0].from <= d.at
		within := masked && (d.hidden[0].from < d.at || d.hidden[0].class == "")
		switch {
		case isText && masked && !within:
			d.Out = append(d.Out, "[REDACTED:"+d.hidden[0].class+"]"...)
		case within && token.Kind != screen.Setting: // A move would have later text drawn over the marker.
		case token.Kind == screen.String:
			if err := d.drawString(piece); err != nil {
				return err
			}
		default:
			d.Out = append(d.Out, piece...)
		}
		if isText {
			d.at++
		}
	}
	return nil
}

// drawString scans the text inside a sequence by itself.
func (d *drawing) drawString(sequence []byte) error {
	content := bytes.TrimSuffix(bytes.TrimSuffix(sequence[2:], []byte("\a")), []byte("\x1b\\"))
	step, err := d.scanner.Scan(content, d.options)
	d.Out = append(d.Out, slices.Concat(sequence[:2], step.Out, sequence[2+len(content):])...)
	d.Findings, d.Blocked = append(d.Findings, step.Findings...), step.Blocked
	return err
}
