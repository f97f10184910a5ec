// Package unpack turns a file into the plain streams that DLP can scan. It opens
// archives, compression, PDFs, office documents and UTF-16, and gives tables as CSV.
//
// It treats the file as hostile. Formats that the standard library reads as a stream
// are read in this process, in bounded memory. The others are read in a child process.
package unpack

import (
	"cmp"
	"context"
	"io"
	"sync/atomic"
	"time"

	"github.com/sluice-run/sluice/internal/scan/unpack/internal/format"
)

// Kind says whether a file may be masked in place.
type Kind int

const (
	// Packed is a file that masking would corrupt. With a finding, it is withheld.
	Packed Kind = iota
	// Plain is text. Its one part is the file's own bytes.
	Plain
)

// Reason says why a part cannot be inspected.
type Reason = format.Reason

// The reasons. After Image and Binary the raw bytes have been given, in which strings can still be found.
const (
	Image       = format.ReasonImage
	Binary      = format.ReasonBinary
	Encrypted   = format.ReasonEncrypted
	Compression = format.ReasonCompression
	Corrupt     = format.ReasonCorrupt
	Limit       = format.ReasonLimit
)

// Part is a stream to scan, or else word of something that cannot be inspected.
// One path can have several parts.
type Part struct {
	// Path leads to the part, as in "a.tar.gz!docs/b.zip!c.txt". The file chose
	// it, so it is no safer to show than Text, and comes as a Text part too.
	Path string
	// Text is valid until visit returns. Where the file is damaged or a limit is
	// reached it just ends, and an opaque part follows.
	Text io.Reader
	// Opaque is set if Text is nil.
	Opaque Reason
}

// Limits bound the work that all the files of an [Unpacker] can cause. Zero means the default.
type Limits struct {
	// Tenant says whose files they are. Tenants share the process's cores and child processes fairly.
	Tenant string
	// Depth is how many containers may lie inside each other: 8.
	Depth int
	// Bytes is how much may be unpacked, over all depths, counting what is read from zip members too: 1 GiB.
	Bytes int64
	// Ratio is how many times its own size a file given to [Unpacker.Walk] may unpack to
	// before it draws on Bytes: 10. A negative number means none.
	Ratio int64
	// Members is how many members all the archives may have: 200,000.
	Members int64
	// CPU is how much time the child processes may use: [DefaultCPU].
	CPU time.Duration
	// Memory is how much one child process may use: 2 GiB.
	Memory int64
}

// DefaultCPU is the default of [Limits.CPU].
const DefaultCPU = 2 * time.Minute

// An Unpacker opens the files of one execution, which share its limits. It is safe for concurrent use.
type Unpacker struct {
	limits Limits
	// bytes and members are what is left of their limits.
	bytes, members atomic.Int64
	// childTime is the CPU time that children have used, in nanoseconds.
	childTime atomic.Int64

	// turn is held by the one walk that uses children, and guards the fields below.
	turn chan struct{}
	cpu  time.Duration
	idle []*child
}

// New returns an Unpacker. It needs no closing: its children end soon after their last file.
func New(limits Limits) *Unpacker {
	u := &Unpacker{turn: make(chan struct{}, 1), cpu: cmp.Or(limits.CPU, DefaultCPU), limits: Limits{
		Tenant: limits.Tenant,
		Depth:  cmp.Or(limits.Depth, 8),
		Ratio:  max(cmp.Or(limits.Ratio, 10), 0),
		Memory: cmp.Or(limits.Memory, 2<<30),
	}}
	u.bytes.Store(cmp.Or(limits.Bytes, 1<<30))
	u.members.Store(cmp.Or(limits.Members, 200_000))
	return u
}

// ChildTime returns the CPU time that child processes have used on the files that they have finished.
func (u *Unpacker) ChildTime() time.Duration { return time.Duration(u.childTime.Load()) }

// Walk calls visit for each part of a file. It returns an error if visit does, if r cannot be read,
// if ctx ends, or if the host cannot give it a process. A bad file is no error.
func (u *Unpacker) Walk(ctx context.Context, name string, r io.ReaderAt, size int64, visit func(Part) error) (Kind, error) {
	w := &walker{Unpacker: u, ctx: ctx, visit: visit, credit: size * u.limits.Ratio}
	file := io.NewSectionReader(source{r, w}, 0, size)
	return w.walk(name, io.NewSectionReader(file, 0, size), file)
}

// WalkStream is [Unpacker.Walk] for a file that can be read only once.
func (u *Unpacker) WalkStream(ctx context.Context, name string, r io.Reader, visit func(Part) error) error {
	w := &walker{Unpacker: u, ctx: ctx, visit: visit}
	_, err := w.walk(name, stream{r, w}, nil)
	return err
}

// SniffLen is how much of the start of a file tells its format.
const SniffLen = format.SniffLen

// IsPlain reports whether a file that starts so is of the kind [Plain].
func IsPlain(start []byte) bool { return format.Sniff(start) == format.Text }
