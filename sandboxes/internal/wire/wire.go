// Package wire defines what the host and the agent say to each other.
//
// Each operation is a stream that the host opens with one request record. A
// stream that the agent opens is a connection to the egress proxy, in raw bytes.
//
// The agent uses this package, so it must not import net.
package wire

// Version changes whenever a host and an older agent would misunderstand each other.
const Version = 5

// These repeat constants of package sandboxes, which the agent cannot import.
const (
	WorkDir   = "/workspace"
	HomeDir   = "/home/sandbox"
	ProxyPort = 3128
	UserID    = 1000
	GroupID   = 1000
)

// AgentThreads is how many tasks to allow for the agent under a process limit
// that it shares with programs. It starts that many before any program runs.
const AgentThreads = 14

// MaxFiles is how many files one [List] returns.
const MaxFiles = 10_000

// A Kind says what a record holds.
type Kind byte

// Requests, each a JSON record of the type that it is named for.
const (
	KindHello       Kind = iota + 1 // answered by a Result
	KindWarm                        // answered by a Result
	KindWrite                       // followed by Data records and an empty one; answered by a Result
	KindRun                         // followed by the code as Data, then raw input; answered by output and a Result
	KindList                        // answered by File records and a Result
	KindRead                        // answered by a File record and raw bytes, or by a Result if there is no such file
	KindDial                        // answered by a Result, then raw bytes both ways
	KindSave                        // answered by an archive and a Result
	KindRestore                     // followed by an archive; answered by a Result
	KindPause                       // answered by a Result, once every other stream is closed and no more will open
	KindWake                        // undoes a pause; answered by a Result
	KindIdle                        // answered by a Result that says whether any program could have work to do
	KindSaveTree                    // answered by a layer as Data, a listing as Listing records, and a Result
	KindRestoreTree                 // a [Tree], followed by its listing and each layer as Data and an End; answered by a Result
	KindRest                        // answered as Idle is, with the memory in use as PeakBytes
	KindControl                     // answered by a Result
)

// Other records.
const (
	KindData Kind = iota + 64
	KindStdout
	KindStderr
	KindFile
	KindResult
	KindDisplay       // starts a bundle
	KindValue         // starts the bundle of a cell's last expression
	KindException     // starts a bundle whose parts are "name", "message" and "traceback"
	KindPart          // names a part of the bundle, whose content follows as Data
	KindEntry         // an [Entry] of an archive
	KindEnd           // ends an archive's file or folder
	KindSkippedStdout // the last of the output that was dropped between turns
	KindSkippedStderr
	KindListing
	KindStarted // comes before a command's output, if [Run.Announce] is set
)

// Hello is the first request.
type Hello struct {
	Version int
	Setup   Setup
	// Env is the environment that every program starts from.
	Env []string
	// Need is a program that must be on PATH, or empty.
	Need string
}

// Setup is what the agent does before it runs anything.
type Setup struct {
	// Root, if set, is entered first, and the agent then confines itself.
	Root *Root
	// The agent makes the disk the root, and mounts the template's folders on it. The disk is one that is mounted at
	// /tmp already, or else a tmpfs of DiskMB. With neither, the mounts stay as they are.
	DiskMounted bool `json:",omitempty"`
	DiskMB      int
	// Sudo makes the root writable, and lets programs become root. The agent must be root, and have a disk.
	Sudo bool `json:",omitempty"`
	// Binds lists the mount points within the template, and OverlayOptions adds to the options of the mounts that
	// make its folders writable.
	Binds          []string `json:",omitempty"`
	OverlayOptions string   `json:",omitempty"`
	// Login, if set, renames the programs' user and their home folder.
	Login string `json:",omitempty"`
	// Mounts are made on the disk, if the agent makes that the root.
	Mounts []Mount `json:",omitempty"`
	// Loopback brings the loopback interface up.
	Loopback bool
	// Processes, if positive, is the programs' RLIMIT_NPROC.
	Processes int
	// Watch says how the agent notices that a run is out of memory.
	Watch string
	// Throttle has the agent pause programs that exceed their CPU share.
	Throttle bool
}

// Values of [Setup.Watch].
const (
	// WatchKernel reads the totals of a kernel that serves this sandbox alone.
	WatchKernel = "kernel"
	// WatchCgroup reads the count of kills of the cgroup at /sys/fs/cgroup.
	WatchCgroup = "cgroup"
	// WatchProcesses adds up the processes and the files.
	WatchProcesses = "processes"
)

// Root is a root file system, to be entered from fresh namespaces.
type Root struct {
	Dir string
	// Binds are host paths that appear at the same place below Dir.
	Binds []string
	// SwitchUser is set when the agent starts as the host's root.
	SwitchUser bool
}

// Warm asks for an interpreter that waits for its entry file.
type Warm struct {
	// Args begins with "python3" or "node".
	Args []string
	// Kernel asks for Python's kernel, which Args then starts as a cell's Command would.
	Kernel bool
}

// Write creates a file.
type Write struct {
	// Dir is [WorkDir] or [HomeDir], and Path is relative to it.
	Dir  string
	Path []byte
	Mode uint32
	// KeepMode gives a file that is replaced its own mode again.
	KeepMode bool `json:",omitempty"`
}

// Run starts a command. An interrupt on its stream kills what it started.
type Run struct {
	// ID is what a [Control] names it by.
	ID uint64
	// Command is the program, and Args the caller's own additions to it.
	Command, Args []string
	Env           []string
	// File, if set, is where the code is saved.
	File     string
	HasStdin bool
	// AllowWarm says that nothing in Env is read while an interpreter starts.
	AllowWarm bool
	MemoryMB  int
	CPUs      float64
	// Turn keeps what the command leaves running.
	Turn bool `json:",omitempty"`
	// Cell, if set, has a kernel run the code. Command is then the bare interpreter.
	Cell *Cell `json:",omitempty"`
	// Count asks for the CPU time of a turn, which the host cannot measure.
	Count bool `json:",omitempty"`
	// Concurrent lets a turn run beside other commands, with output of its own.
	Concurrent bool `json:",omitempty"`
	// Dir, if set, is the working directory: absolute, or relative to [WorkDir].
	Dir string `json:",omitempty"`
	// Terminal, if set, puts it on a pseudo-terminal. It cannot go with Cell.
	Terminal *WindowSize `json:",omitempty"`
	// Announce asks for a [Started].
	Announce bool `json:",omitempty"`
}

// List asks for the files that match any of the globs, in path order.
type List struct{ Globs []string }

// Read asks for the content of a regular file.
type Read struct{ Path []byte }

// File is one match. Paths are bytes because they need not be UTF-8.
type File struct {
	Path []byte
	Mode uint32
	Size int64
}

// Result ends an operation.
type Result struct {
	Fault Fault `json:",omitempty"`
	// Detail explains a failed Hello. After that a program may have had its say,
	// so the host shows no text of the agent's.
	Detail string `json:",omitempty"`

	Code        int   `json:",omitempty"`
	OutOfMemory bool  `json:",omitempty"`
	Warm        bool  `json:",omitempty"`
	CPUNanos    int64 `json:",omitempty"`
	PeakBytes   int64 `json:",omitempty"`
	Idle        bool  `json:",omitempty"`
	StateLost   bool  `json:",omitempty"`
	// Keep has a bit for each stored layer that a saved tree still needs.
	Keep uint32 `json:",omitempty"`
}

// A Fault is why an operation failed. Zero is success.
type Fault int

// The faults.
const (
	FaultOther Fault = iota + 1
	FaultDiskFull
	FaultBadPath
	FaultMissingProgram
	FaultTooManyFiles
	FaultRefused
	FaultNoFolder
	FaultEnded
)
