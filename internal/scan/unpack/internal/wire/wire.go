// Package wire defines what passes, as gobs, between a walk and the child
// process that reads files for it. Only one side sends at a time:
//
//	parent: Job
//	child:  for each part, Text or File, any number of Data, and End; at last Done
//
// At any point the child may send Read, which the parent answers with Data.
package wire

import (
	"time"

	"github.com/sluice-run/sluice/internal/scan/unpack/internal/format"
)

// ChildName is the name under which the program runs as the child.
const ChildName = "sluice-unpack"

// MaxData is the most that one message carries or asks for.
const MaxData = 256 << 10

// Setup is the first thing that a child is sent.
type Setup struct {
	// CPU and Memory limit the whole life of the process.
	CPU    time.Duration
	Memory int64
	// CacheDir keeps PDFium's machine code, unless it is empty.
	CacheDir string
}

// A Job asks the child to read one file.
type Job struct {
	Format format.Format
	Size   int64
}

// Op is the type of a [Message].
type Op int

const (
	// Text starts a part that is scanned as it is.
	Text Op = iota + 1
	// File starts a part that is a file, which may be opened in turn.
	File
	// Data carries bytes of the current part, or the answer to Read.
	Data
	// End ends the current part.
	End
	// Read asks for Size bytes of the job's file, from Offset.
	Read
	// Done ends the job.
	Done
)

// A Message is one step of a job.
type Message struct {
	Op           Op
	Name         string
	Data         []byte
	Offset, Size int64

	// Reasons comes with Done, and says why some of the file was not inspected.
	Reasons []format.Reason
	// CPU comes with Done, and is the time that the process has used so far.
	CPU time.Duration
}
