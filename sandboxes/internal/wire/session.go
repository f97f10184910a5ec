package wire

import "time"

// The interpreters that last from turn to turn.
const (
	Python     = "python"
	JavaScript = "javascript"
	Bash       = "bash"
)

// Cell says how a kernel or a shell runs a turn's code.
type Cell struct {
	// Kernel is [Python], [JavaScript] or [Bash], and Name tells several of one kind apart.
	Kernel string
	Name   string `json:",omitempty"`
	// Restart ends the one of that name first, with all that it started.
	Restart bool `json:",omitempty"`
	// Patience is how long an interrupted kernel may take to answer before it is killed.
	Patience time.Duration
}

// CodeKilled is the exit status after SIGKILL.
const CodeKilled = 128 + 9

// A WindowSize is the size of a terminal, in characters.
type WindowSize struct{ Rows, Cols uint16 }

// Started says that a command can be sent a [Control].
type Started struct{ PID int }

// A Control does one thing to a running command: it signals it, resizes its terminal, or has the
// next interrupt leave its program running.
// It has a stream of its own, so that it does not wait behind unread input.
type Control struct {
	ID     uint64
	Signal int         `json:",omitempty"`
	Size   *WindowSize `json:",omitempty"`
	Detach bool        `json:",omitempty"`
}

// Dial asks for a connection to a port on the loopback interface.
type Dial struct{ Port uint16 }

// MaxDials is how many such connections the host keeps open at once.
const MaxDials = 128

// Save asks for an archive: the working folder, then the home folder.
type Save struct {
	// MaxBytes bounds the content of all files together.
	MaxBytes int64
	// Root asks for what has changed of the root, in place of the two folders.
	Root bool `json:",omitempty"`
}

// An Entry is a file, folder or link in an archive. A file's Data records follow
// it, or a folder's entries, and then an End record.
type Entry struct {
	// Name is one element of a path.
	Name []byte
	// Mode is as stat gives it, with the type.
	Mode     uint32
	Modified int64
	// Target is a symbolic link's. For a file it makes the entry a hard link to
	// that earlier path, below the same top folder.
	Target []byte `json:",omitempty"`
	// Size is a file's, as its reading began. Opaque is as in a [Node].
	Size   int64 `json:",omitempty"`
	Opaque bool  `json:",omitempty"`
}

// Wake ends a pause.
type Wake struct {
	// Copy says that this sandbox was resumed from a checkpoint, as others may be.
	Copy bool
}
