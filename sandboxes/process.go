package sandboxes

import (
	"context"
	"errors"
)

// MaxConcurrent is how many concurrent turns can run in one session.
const MaxConcurrent = 64

// ErrEnded means that the command has already ended.
var ErrEnded = errors.New("the command has ended")

// A Process is a command that is running. Its methods may be called from any goroutine, alongside any of
// the sandbox's.
type Process interface {
	// PID is its id in the sandbox, as the sandbox reports it.
	PID() int
	// Signal sends a signal, by its number on Linux, to the command's process group.
	Signal(ctx context.Context, number int) error
	// Resize sets the size of its terminal, or fails with [ErrUnsupported] if it has none.
	Resize(ctx context.Context, size WindowSize) error
}

// A WindowSize is the size of a terminal, in characters.
type WindowSize struct {
	Rows, Cols int
}
