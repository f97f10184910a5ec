package wire

// The records of file operations.
const (
	// KindFiles is a [Files] request. It is answered by Info, Data or Change records, and then by Done.
	KindFiles Kind = 32

	KindInfo   Kind = 112
	KindChange Kind = 113
	KindDone   Kind = 114
)

// The values of [Files.Do].
const (
	DoResolve = "resolve"
	DoStat    = "stat"
	DoList    = "list"
	DoRead    = "read"
	DoWrite   = "write" // followed by Data records and an empty one
	DoMkdir   = "mkdir"
	DoMove    = "move"
	DoRemove  = "remove"
	DoWatch   = "watch"
)

// Files asks for an operation on any path, with the rights of the programs' user or of root.
type Files struct {
	Do         string
	Path       []byte
	To         []byte            `json:",omitempty"`
	Root       bool              `json:",omitempty"`
	Follow     bool              `json:",omitempty"`
	Recursive  bool              `json:",omitempty"`
	Mode       uint32            `json:",omitempty"`
	KeepMode   bool              `json:",omitempty"`
	Version    string            `json:",omitempty"`
	Depth      int               `json:",omitempty"`
	Skip       int               `json:",omitempty"`
	Limit      int               `json:",omitempty"`
	Attributes map[string][]byte `json:",omitempty"`
}

// MaxAttributeBytes repeats a constant of package sandboxes.
const MaxAttributeBytes = 4096

// Info describes a path. The first of a reply is the one that was asked for.
type Info struct {
	Path []byte
	// Mode and TargetMode are as stat gives them, with the type.
	Mode, TargetMode uint32
	Size, Modified   int64
	Owner, Group     string
	Target           []byte            `json:",omitempty"`
	Version          string            `json:",omitempty"`
	Attributes       map[string][]byte `json:",omitempty"`
}

// A Change is one event of a watch.
type Change struct {
	Type string
	Path []byte
	Info *Info `json:",omitempty"`
}

// Done ends a file operation.
type Done struct {
	// Problem is empty, [ProblemDiskFull], or the value of a FileError of package sandboxes.
	Problem string `json:",omitempty"`
	Created bool   `json:",omitempty"`
	More    bool   `json:",omitempty"`
}

// ProblemDiskFull says that there was no room.
const ProblemDiskFull = "disk-full"
