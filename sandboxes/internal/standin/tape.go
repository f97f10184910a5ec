package standin

import (
	"bytes"
	"context"
	"io"
	"sync"
)

// A Tape keeps a command's output, as providers do, so that it can be replayed.
// The zero value is ready, and it is safe for concurrent use.
type Tape struct {
	mu      sync.Mutex
	pieces  []Piece
	ended   bool
	changed chan struct{}
}

// A Piece is one write to "stdout" or "stderr".
type Piece struct {
	Stream string
	Data   []byte
}

type track struct {
	tape   *Tape
	stream string
}

// Writer returns the writer for a stream.
func (t *Tape) Writer(stream string) io.Writer { return track{t, stream} }

func (w track) Write(p []byte) (int, error) {
	w.tape.change(func() { w.tape.pieces = append(w.tape.pieces, Piece{w.stream, bytes.Clone(p)}) })
	return len(p), nil
}

// End says that nothing more will be written.
func (t *Tape) End() { t.change(func() { t.ended = true }) }

func (t *Tape) change(f func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	f()
	if t.changed != nil {
		close(t.changed)
		t.changed = nil
	}
}

// Play calls visit for each piece from the first, and waits for more until the end.
func (t *Tape) Play(ctx context.Context, visit func(Piece) error) error {
	for played := 0; ; {
		t.mu.Lock()
		if t.changed == nil {
			t.changed = make(chan struct{})
		}
		fresh, ended, changed := t.pieces[played:], t.ended, t.changed
		t.mu.Unlock()
		for _, piece := range fresh {
			if err := visit(piece); err != nil {
				return err
			}
		}
		if played += len(fresh); ended {
			return nil
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-changed:
		}
	}
}
