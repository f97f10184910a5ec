package sandboxes

import (
	"context"
	"io"
	"regexp"
)

// A RootExporter is a [Sandbox] whose changes to its root file system can be taken out.
type RootExporter interface {
	// ExportRoot writes what differs from the template, outside /tmp, [WorkDir] and [HomeDir], as a layer of an OCI
	// image: a tar file, in which a name that starts with ".wh." stands for a removal. It holds no owners. The sandbox
	// chose all of it, and none of it is scanned. Without [Spec.Root] the error is [ErrUnsupported].
	ExportRoot(ctx context.Context, to io.Writer) error
}

// A DiskUser is a [Sandbox] whose files take room on the worker's disk.
type DiskUser interface {
	// DiskUse is measured from outside. The result is false if its files are elsewhere, or once it has been closed.
	DiskUse() (DiskUse, bool)
}

// A DiskUse describes the file system of the worker that holds a sandbox's files.
type DiskUse struct {
	// Device tells one file system from another.
	Device uint64
	// Used is what the sandbox's files take of it, and Free and Total are its own figures. All are in bytes.
	Used, Free, Total int64
}

// DefaultDiskMB is the disk that the default policy grants.
const DefaultDiskMB = 10240

// FitDisk returns limits that the back end can keep. Where files count as memory, a disk that is no smaller than
// the memory could never be filled: the program would be killed first. It is cut to half of the memory. Elsewhere,
// one sandbox gets at most half of the host's disk.
func (i Info) FitDisk(l Limits) Limits {
	if i.HostDiskMB > 0 {
		l.DiskMB = min(l.DiskMB, (i.HostDiskMB+1)/2)
	} else if l.DiskMB >= l.MemoryMB {
		l.DiskMB = min(l.DiskMB, max(512, l.MemoryMB/2))
	}
	return l
}

var loginPattern = regexp.MustCompile(`^[a-z_][a-z0-9_-]{0,31}$`)

// ValidLogin reports whether a name can be a [Spec.Login].
func ValidLogin(name string) bool { return loginPattern.MatchString(name) && name != "root" }
