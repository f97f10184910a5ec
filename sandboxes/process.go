package sandboxes

import (
	"context"
	"errors"
)

// MaxConcurrent is how many concurrent turns can run in one session.
const MaxConcurrent = 64

var (
	// ErrEnded means that the command has already ended.
	ErrEnded = errors.New("the command has ended")
	// ErrDetached can be the cause of the end of a turn's context. It lets the program go on as a background process
	// whose output is dropped. A turn in a kernel or a shell is interrupted all the same.
	ErrDetached = errors.New("the turn has let go of its program")
	// ErrTooMany means that [MaxConcurrent] concurrent turns are running.
	ErrTooMany = errors.New("too many concurrent turns are running in the session")
)

// A Process is a command that is running. Its methods may be called from any goroutine, alongside any of
// the sandbox's.
type Process interface {
	// PID is its id in the sandbox, as the sandbox reports it.
	PID() int
	// Signal sends a signal, by its number on Linux, to the command's process group. For a turn in a kernel
	// or a shell, that is the interpreter and what the turn has started.
	Signal(ctx context.Context, number int) error
	// Resize sets the size of its terminal, or fails with [ErrUnsupported] if it has none.
	Resize(ctx context.Context, size WindowSize) error
}

// A WindowSize is the size of a terminal, in characters.
type WindowSize struct {
	Rows, Cols int
}
