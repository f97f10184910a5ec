package release

import (
	"context"
	"sync"
	"time"

	innerv1 "github.com/sluice-run/sluice/internal/proto/sluice/inner/v1"
	"github.com/sluice-run/sluice/stages/dispatch/internal/typing"
)

// recordAfter is how long input gathers before it is stored, so that a key costs no write of its own.
const recordAfter = time.Second

// A Transcript records a program's live input. It is one stream to DLP, so a secret is masked however it was typed.
type Transcript struct {
	ctx      context.Context
	terminal *terminal

	mu     sync.Mutex
	typed  typing.Log
	size   int64
	timer  *time.Timer
	closed bool

	// storing guards the rest, and is taken before mu.
	storing sync.Mutex
	stream  *stream
	err     error
}

// NewTranscript starts the record of the input that goes with the output. Call it before anything is written, and
// after [Output.OnTerminal]. Close it.
func (o *Output) NewTranscript(ctx context.Context) *Transcript {
	t := &Transcript{ctx: ctx, terminal: o.terminal, stream: o.client.newStream("metadata", "stdin", asTranscript)}
	t.stream.event = &innerv1.EventPosition{Attempt: o.client.entry.Attempt}
	t.typed.Terminal = o.terminal != nil
	o.transcript = t
	return t
}

// Add records input just before the program is given it. If it reports false, the input must go no further.
func (t *Transcript) Add(input []byte) bool {
	t.mu.Lock()
	closed := t.closed
	if !closed {
		t.typed.Input(input)
		t.size += int64(len(input))
		t.schedule()
	}
	full := t.typed.Ready() >= batch
	t.mu.Unlock()
	if t.terminal != nil {
		t.terminal.typed(input)
	}
	return !closed && (!full || t.store(open) == nil)
}

func (t *Transcript) saw(output []byte) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.typed.Output(output)
}

func (t *Transcript) schedule() {
	if t.timer == nil && !t.closed {
		t.timer = time.AfterFunc(recordAfter, func() { _ = t.store(open) }) // A failure has halted the run.
	}
}

func (t *Transcript) store(end ending) error {
	t.storing.Lock()
	defer t.storing.Unlock()
	t.mu.Lock()
	if t.closed {
		t.mu.Unlock()
		return t.err
	}
	if t.timer != nil {
		t.timer.Stop()
	}
	t.timer, t.closed = nil, end != open
	text, waiting := t.typed.Take(t.closed)
	if waiting {
		t.schedule()
	}
	t.mu.Unlock()
	for ; len(text) > batch && t.err == nil; text = text[batch:] {
		_, t.err = t.stream.step(t.ctx, text[:batch], open)
	}
	if t.err == nil {
		_, t.err = t.stream.step(t.ctx, text, end)
	}
	return t.err
}

// Close stores the rest, and returns how much input there was. That may have ended in the middle of a secret.
func (t *Transcript) Close() (size int64, err error) {
	err = t.store(stopped)
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.size, err
}
