// Package sandboxes defines what Sluice asks of a place that runs code. Each
// back end is a package below this one, and sandboxtest is the suite that they
// all pass.
//
// Nothing here or below imports NATS, Rego or a stage.
package sandboxes

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"net"
	"time"
)

// Fixed places inside every sandbox.
const (
	// WorkDir is the working directory. It starts empty.
	WorkDir = "/workspace"
	// HomeDir is the program's writable home. It starts empty.
	HomeDir = "/home/sandbox"
	// ProxyAddr is where a program reaches [Spec.Egress].
	ProxyAddr = "127.0.0.1:3128"
)

// KeepMode is added to the mode of [Sandbox.WriteFile] to let a file that is replaced keep its own.
const KeepMode = fs.ModeAppend

// Errors that callers tell apart with [errors.Is]. The text of an error that
// wraps one of them holds nothing that a sandbox chose.
var (
	// ErrUnavailable means that the back end cannot start a sandbox now.
	ErrUnavailable = errors.New("back end unavailable")
	// ErrUnsupported means that the back end cannot give what the Spec asks for:
	// a limit, a template or a language.
	ErrUnsupported = errors.New("not supported by this back end")
	// ErrLost means that the sandbox died or stopped answering.
	ErrLost = errors.New("sandbox lost")
	// ErrDiskFull means that a file did not fit within the disk limit.
	ErrDiskFull = errors.New("sandbox disk is full")
)

// A Backend starts sandboxes of one kind. It is safe for concurrent use.
type Backend interface {
	// Info describes the back end as it is set up on this host.
	Info() Info
	// Start returns a sandbox that has never been used. The context bounds
	// the start only, and a start that hangs fails with [ErrUnavailable] even if
	// the context never ends. After an error no code has run and nothing is left.
	Start(ctx context.Context, spec Spec) (Sandbox, error)
	// Sweep destroys what dead workers left, and nothing of a live one.
	Sweep(ctx context.Context) error
	// Close destroys every sandbox that the back end still holds.
	Close() error
}

// Info is what policy may know of a back end.
type Info struct {
	Name string
	// Isolation is "namespaces", "container", "userspace-kernel" or "microvm".
	Isolation string
	// Runtime names the program that isolates, such as "runc" or "runsc".
	Runtime string
	// SoftLimits reports that rlimits and a watchdog stand in for cgroups.
	SoftLimits bool
	// HostMemoryMB is the memory that all its sandboxes share: the host's, or a cgroup's limit if that is
	// less. Zero means that it is not known, or not this worker's to count.
	HostMemoryMB int

	// Hosted reports that sandboxes run on a provider's machines, so that the
	// provider can see code, files and output.
	Hosted bool
	// StandIn reports that the provider's API is configured to be on this
	// machine, so that what is measured there says nothing of the provider.
	StandIn bool
	// Region is where they run, in the operator's words. Empty means unknown.
	Region string
	// MaxMemoryMB, MaxCPUs and MaxLifetime bound a [Spec]. Beyond them Start
	// answers [ErrUnsupported]. Zero means that no bound is known.
	MaxMemoryMB int
	MaxCPUs     float64
	MaxLifetime time.Duration
	// Pauses reports that sandboxes are [Pauser]s.
	Pauses bool
	// Root reports that [Spec.Root] can be given.
	Root bool
	// HostDiskMB is the size of the worker's disk that holds its sandboxes' files. Zero means that a sandbox's files
	// are in its memory, and count towards that limit too.
	HostDiskMB int
	// SharesFolders reports that a [Mount] can have a source.
	SharesFolders bool
}

// A Spec is all that is fixed for the life of a sandbox.
type Spec struct {
	// Template names the environment. Empty means the back end's default.
	Template string
	// Language is the language that will run first, if that is known. It lets
	// a pool hand out a sandbox whose interpreter is already waiting.
	Language string
	// Cells says that the language will run as the cells of a session, so that what should wait is its kernel.
	Cells  bool
	Limits Limits
	// Root gives programs passwordless sudo, and a writable root file system of the sandbox's own.
	Root bool
	// Login, if set, is the name of the programs' user in place of "sandbox". Their home folder is then
	// /home/ and that name, and [HomeDir] is a link to it.
	Login string
	// Mounts are the folders of volumes that have to be there from the start. None is within another.
	Mounts []Mount
	// Lifetime is the longest that the sandbox will be needed, pauses included.
	// A hosted one is destroyed after it. Zero leaves that to the back end.
	Lifetime time.Duration
	// Egress serves one connection that a program made to [ProxyAddr], in a
	// goroutine of its own, and closes it. Nil refuses every connection.
	Egress func(net.Conn)
}

// Limits bound all the processes of a sandbox together. None may be zero.
type Limits struct {
	MemoryMB  int
	CPUs      float64
	Processes int
	DiskMB    int
	// AllowSoft accepts rlimits and a watchdog where there is no cgroup.
	// Without it such a host answers [ErrUnsupported].
	AllowSoft bool
}

// A Sandbox serves one execution and is then closed. WriteFile, Collect and Close may be
// called at any time, beside each other and beside running commands. Run is called one at a time.
type Sandbox interface {
	// WriteFile creates or replaces a file, and the folders above it. A
	// relative path is taken from [WorkDir]; an absolute one must be in [HomeDir].
	// If the write fails, a file that was there is still there.
	WriteFile(ctx context.Context, path string, mode fs.FileMode, content io.Reader) error
	// Run runs a command and returns when its first process has
	// ended, all that it wrote has been delivered, and its descendants are dead.
	// If the context ends or a writer fails, Run kills them all and returns that
	// cause, with the resources used. A sandbox can run several commands in turn.
	Run(ctx context.Context, cmd Command) (Exit, error)
	// Collect calls visit for each file below [WorkDir] that matches a glob, in
	// path order. A glob may use "**". It follows no link. If more than 10,000
	// match, it visits that many and then fails.
	Collect(ctx context.Context, globs []string, visit func(File, io.Reader) error) error
	// Close destroys the sandbox and all that it holds. It may be called twice.
	Close() error
}

// A Command is either source code in a language, or an argument list.
type Command struct {
	// Language and Code run as the language's entry file would, such as
	// "python3 main.py", with Args after it.
	Language string
	Code     []byte
	// Args is the whole argument list when Language is empty.
	Args []string
	// Env holds NAME=value pairs, which override the sandbox's own.
	Env []string
	// Dir is the working directory: absolute, or relative to [WorkDir]. If there is no such folder,
	// the command fails with [fs.ErrNotExist]. Empty means [WorkDir], or where a shell or kernel already is.
	Dir string
	// Stdin may be nil, for an immediate end of file. Each piece reaches the program as soon as it is
	// read, and the command does not wait for a Read that blocks.
	Stdin io.Reader
	// Terminal, if set, runs the command on a pseudo-terminal, all of whose output goes to Stdout.
	// The end of Stdin is typed as Ctrl-D. Such a turn is a program of its own, and never a cell.
	Terminal *WindowSize
	// Started may be nil. It is called once the program is running, or is in line for a busy kernel or shell,
	// and before any output is written. A program that cannot be started ends with 126 or 127 instead.
	Started func(Process)

	// Concurrent lets a turn go on beside later ones. See [Session.Turn].
	Concurrent bool
	// Shell names a lasting shell for a turn in Bash, and Kernel the interpreter of a turn that is a cell.
	Shell, Kernel string
	// Restart ends that shell or kernel first, with all that it started and a turn that it is running,
	// so that the code starts in a new one.
	Restart bool

	// Stdout and Stderr may be nil, and may be written to concurrently. A writer
	// that blocks holds the program back.
	Stdout, Stderr io.Writer
	// SkippedStdout and SkippedStderr may be nil. Where a session has dropped output,
	// they get the last of it just before the stream goes on, so that a scanner
	// can recognise a secret whose start was dropped.
	SkippedStdout, SkippedStderr io.Writer
	// Timeout ends the command with [Exit.TimedOut], after delivering what it
	// had written. Zero means none.
	Timeout time.Duration
}

// An Exit says how a command ended.
type Exit struct {
	// Code is the exit status, or 128 plus the number of a fatal signal.
	Code        int
	TimedOut    bool
	OutOfMemory bool
	// Warm reports that the interpreter was already waiting.
	Warm            bool
	CPUTime         time.Duration
	PeakMemoryBytes int64
}

// A File is one match of [Sandbox.Collect]. The sandbox chose its path, which
// has been checked to be clean, relative and inside [WorkDir].
type File struct {
	Path string
	// Mode tells a regular file from a link, pipe or socket, which has no content.
	Mode fs.FileMode
	Size int64
}
