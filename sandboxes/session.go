package sandboxes

import (
	"context"
	"errors"
	"io"
	"net"
	"time"
)

// ErrRefused means that nothing in the sandbox listens on the port.
var ErrRefused = errors.New("nothing listens on that port in the sandbox")

// Limits on the rich results of one turn.
const (
	MaxResults     = 64
	MaxResultBytes = 16 << 20
)

// A Session is a [Sandbox] that can last for many turns.
//
// Once a turn has run, Run too leaves alone the processes that it did not start.
type Session interface {
	Sandbox
	// Turn is Run, except that what the command leaves running stays, and that
	// Python, JavaScript and TypeScript are cells of a notebook: they share
	// their variables with earlier turns.
	//
	// A timeout, the end of the context or a failed writer interrupts the turn
	// and kills the processes that it started. The session can go on after any
	// error but [ErrLost], and the outcome is valid with an error too.
	//
	// What background processes wrote since the last turn comes first on this
	// one's Stdout and Stderr. Only the last 256 KiB of each is kept.
	//
	// Ordinary turns and Run go one at a time. Beside them, [MaxConcurrent] turns that are
	// [Command.Concurrent] may be called from other goroutines, and one more fails with [ErrTooMany].
	// Such a turn, like one on a terminal, gets its own output alone, and what it leaves running
	// writes to nowhere. Turns of one kernel or shell wait for each other, in the order of their
	// [Command.Started]. Memory is shared: when it runs out, the largest process is killed.
	Turn(ctx context.Context, cmd Command) (Outcome, error)
}

// An Outcome says how a turn ended. The sandbox chose every string and byte in it.
type Outcome struct {
	Exit
	// Results holds what the turn displayed, in order.
	Results []Bundle
	// Error is the exception that ended the turn, or nil.
	Error *Exception
	// StateLost reports that an interpreter ended during this turn or since the
	// one before, and its variables with it. Files are still there.
	StateLost bool
}

// A Bundle is one value in several forms.
type Bundle struct {
	// Main marks the value of the turn's last expression.
	Main bool
	// Data holds raw bytes by media type, and always has "text/plain". A type is
	// in lower case, has no parameters and is at most 127 bytes long.
	Data map[string][]byte
}

// An Exception is an error that a program did not catch. Its fields are valid UTF-8.
type Exception struct {
	Name, Message, Traceback string
}

// A Dialer is a [Sandbox] whose servers can be reached.
type Dialer interface {
	// Dial connects to a TCP port on the sandbox's loopback interface, or fails
	// with [ErrRefused]. It may be called at any time, alongside other methods.
	// The connection has deadlines and a CloseWrite method.
	Dial(ctx context.Context, port int) (net.Conn, error)
}

// A Meter is a [Sandbox] that is measured from outside.
type Meter interface {
	// CPUTime is all that the sandbox has used since its start, during commands and
	// between them, or zero if that is not known.
	CPUTime() time.Duration
}

// A Weigher is a [Sandbox] that can give way to others when their host's CPUs are all busy.
type Weigher interface {
	// Weigh sets its weight, from 0.01 to the 1 that it starts with. Its limit stays as it is. Where the back end
	// has no say in how CPUs are shared, it does nothing.
	Weigh(weight float64) error
}

// A Saver is a [Sandbox] whose files can move to another, on any back end.
type Saver interface {
	// Save writes [WorkDir] and [HomeDir] as a stream, which is unscanned, and
	// for Restore alone. The disk limit bounds its size. It waits for an ordinary
	// turn, and not for concurrent ones.
	Save(ctx context.Context, to io.Writer) error
	// Restore puts saved files into a sandbox that has run nothing.
	Restore(ctx context.Context, from io.Reader) error
}

// A Checkpointer is a [Sandbox] that can be saved with its memory and processes.
type Checkpointer interface {
	// Checkpoint writes the whole sandbox as a stream, which is unscanned, and
	// for [Resumer.Resume] alone. The sandbox goes on, but its connections to
	// the outside are closed. [ErrUnsupported] means that nothing was written,
	// as when a command is running, concurrent or not. No file operation may be in progress.
	Checkpoint(ctx context.Context, to io.Writer) error
}

// A Resumer is a [Backend] that can start a sandbox from a checkpoint.
type Resumer interface {
	// Resume starts a copy of the sandbox, whose template and limits the spec
	// must repeat. The stream must be authentic: the runtime trusts it.
	// [ErrUnsupported] means that this host differs too much from the one that
	// wrote it. Files from [Saver.Save] can still be restored then.
	Resume(ctx context.Context, spec Spec, from io.Reader) (Sandbox, error)
}
