package release

import (
	"bytes"
	"context"
	"sync"
	"time"

	innerv1 "github.com/sluice-run/sluice/internal/proto/sluice/inner/v1"
	"github.com/sluice-run/sluice/internal/scan"
	"github.com/sluice-run/sluice/internal/scan/known"
	"github.com/sluice-run/sluice/internal/scan/screen"
	"github.com/sluice-run/sluice/stages/dispatch/internal/typing"
)

const (
	// silence is how long a program must have written nothing to be taken as waiting.
	silence = 25 * time.Millisecond
	// answerWithin is how soon after a key a burst of output must begin, to count as the answer to it.
	answerWithin = 500 * time.Millisecond
	// maxKeys bounds the keys that wait for their echo, and maxLag how many of them the echo may be behind.
	maxKeys, maxLag = 4 << 10, 16
)

// A terminal is what an [Output] knows of its terminal beside the bytes. See [scan.Terminal].
type terminal struct {
	// These belong to the goroutine that carries the output.
	masker *known.Screen
	reader screen.Reader
	hints  scan.Terminal
	// burst counts the text since the last silence.
	burst int

	mu   sync.Mutex
	cols int
	// keys holds the characters that have been typed since the last control key, and have not been echoed.
	keys []byte
	// pressed is when a key other than Enter was last pressed, until some output has answered it.
	pressed time.Time
}

// OnTerminal says that standard output is a terminal's. Call it before anything is written.
func (o *Output) OnTerminal(cols int) {
	o.terminal = &terminal{masker: o.client.Known.NewScreen(), cols: cols}
	s := o.client.newStream("stdout", "stdout", asEvents) // It is no part of a session's stream.
	s.event, s.terminal = o.streams[0].event, o.terminal
	o.streams[0] = s
}

// Resize says how wide the terminal is from now on.
func (o *Output) Resize(cols int) {
	o.terminal.mu.Lock()
	defer o.terminal.mu.Unlock()
	o.terminal.cols = cols
}

func (t *terminal) typed(keys []byte) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.pressed = time.Now()
	if bytes.ContainsAny(keys, "\r\n") { // What follows Enter is a program's own output.
		t.pressed = time.Time{}
	}
	control := bytes.LastIndexFunc(keys, func(r rune) bool { return r < ' ' || r == 0x7F })
	if control >= 0 {
		t.keys = nil
	}
	t.keys = append(t.keys, keys[control+1:]...)
	t.keys = t.keys[max(len(t.keys)-maxKeys, 0):]
}

// note brings the hints up to date with a piece of output.
func (t *terminal) note(raw []byte) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.reader.Cols, t.hints.Cols, t.hints.Burst = int64(t.cols), t.cols, 0
	text := t.reader.Text(raw)
	if len(text) == 0 {
		return
	}
	if t.burst == 0 {
		t.hints.Keyed, t.pressed = time.Since(t.pressed) < answerWithin, time.Time{}
	}
	t.burst += len(text)

	// A key explains one byte of output, once.
	echoed, spent := 0, 0
	for end := max(len(t.keys)-maxLag, 1); end <= len(t.keys); end++ {
		if n := typing.CommonSuffix(text, t.keys[:end]); n > echoed {
			echoed, spent = n, end
		}
	}
	t.keys = t.keys[spent:]
	if echoed == len(text) {
		echoed += t.hints.Echoed
	}
	t.hints.Echoed = echoed
}

// fellSilent is called after each burst of output, and has what is held back looked at again.
func (o *Output) fellSilent(ctx context.Context) error {
	t, s := o.terminal, o.streams[0]
	t.hints.Burst, t.burst = t.burst, 0
	if !t.masker.Holding() && s.pending.Len() == 0 {
		return nil
	}
	return o.send(ctx, piece{}, open)
}

// maskScreen is [stream.mask] on a terminal. It returns the hints for the DLP stage.
func (s *stream) maskScreen(raw []byte, end ending) (*innerv1.TerminalHints, error) {
	t := s.terminal
	if len(raw) > 0 {
		t.note(raw)
	}
	hints := t.hints
	hints.Final, hints.Stopped = end != open, end == stopped
	masked, err := t.masker.Step(raw, hints)
	s.pending.Write(masked)
	if t.masker.Holding() { // The hints speak of an end that the stage has not been sent.
		hints = scan.Terminal{Cols: hints.Cols}
	}
	return &innerv1.TerminalHints{Cols: int32(hints.Cols), Echoed: int64(hints.Echoed), Burst: int64(hints.Burst), Keyed: hints.Keyed}, err
}
