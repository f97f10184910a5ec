package sandboxes

import (
	"context"
	"io"
	"io/fs"
	"time"
)

// A FileServer is a [Sandbox] whose files can be worked on at any time, alongside its other methods.
type FileServer interface {
	// Files acts with the rights of the programs' user, or with root's in a sandbox that has [Spec.Root].
	Files(root bool) Files
}

// Files works on any path of a sandbox, but for the processes' folders in /proc. Paths are absolute. It is safe for
// concurrent use. What the file system refuses is a [FileError] or [ErrDiskFull].
type Files interface {
	// Resolve returns a path with no link in it. Its last element is followed only if follow is set. It need not exist.
	Resolve(ctx context.Context, path string, follow bool) (string, error)
	// Stat describes a path, and does not follow its last element.
	Stat(ctx context.Context, path string) (Entry, error)
	// List describes a folder and a page of what it holds. Each folder is followed by its own entries, by name.
	List(ctx context.Context, path string, page Page) (Listing, error)
	// Read calls visit with a regular file. The content can be shorter than its size, or longer if that is zero.
	Read(ctx context.Context, path string, visit func(Entry, io.Reader) error) error
	// Write creates or replaces a regular file at once, and makes the folders above it.
	Write(ctx context.Context, path string, options WriteOptions, content io.Reader) (_ Entry, created bool, _ error)
	// Mkdir makes a folder and those above it, unless it is there.
	Mkdir(ctx context.Context, path string, mode fs.FileMode) (_ Entry, created bool, _ error)
	// Move renames, across file systems too, and makes the folders above the new path.
	Move(ctx context.Context, path, to string) (Entry, error)
	// Remove deletes a path, and with recursive all that is below it. It follows no link below it.
	Remove(ctx context.Context, path string, recursive bool) error
	// Watch returns once every later change in a folder will be seen. The context bounds only the start.
	Watch(ctx context.Context, path string, recursive bool) (Watcher, error)
}

// WriteOptions say how a file is written.
type WriteOptions struct {
	// Mode may have [KeepMode].
	Mode fs.FileMode
	// Version, if it is not empty, must still be the file's, or the error is [ErrChanged].
	Version string
	// Attributes become its extended attributes. If the file system has none, the error is [ErrNoAttributes].
	Attributes map[string]string
}

// MaxAttributeBytes bounds the names and values of a file's attributes together.
const MaxAttributeBytes = 4096

// A FileError says why a file operation was refused. Its value is a stable name.
type FileError string

func (e FileError) Error() string { return string(e) }

// The file errors.
const (
	ErrNoFile       FileError = "no-such-file"
	ErrPermission   FileError = "permission"
	ErrReadOnly     FileError = "read-only"
	ErrExists       FileError = "exists"
	ErrNotDirectory FileError = "not-a-directory"
	ErrIsDirectory  FileError = "is-a-directory"
	ErrNotRegular   FileError = "not-regular"
	ErrNotEmpty     FileError = "not-empty"
	// ErrBadPath is for a name that is too long, a loop of links, or a folder that is moved into itself.
	ErrBadPath FileError = "bad-path"
	// ErrInUse is for a mount point, and for the working and home folders.
	ErrInUse          FileError = "in-use"
	ErrChanged        FileError = "changed"
	ErrTooManyWatches FileError = "too-many-watches"
	ErrNoAttributes   FileError = "no-attributes"
	ErrFailed         FileError = "failed"
)

// An Entry describes a file, folder or link. The sandbox chose every string in it, and none need be UTF-8.
type Entry struct {
	// Path is clean and absolute, and no folder in it is a link.
	Path string
	// Type is "file", "directory", "symlink" or "other".
	Type string
	Size int64
	// Mode holds the permissions, and the set-id and sticky bits, as chmod takes them.
	Mode         uint32
	Owner, Group string
	Modified     time.Time
	// Target is what a link holds. TargetType is the type of what it leads to, or empty.
	Target, TargetType string
	// Attributes are a file's extended attributes in the namespace "user", without that prefix.
	Attributes map[string]string
	// Version changes when the file does.
	Version string
}

// A Page is a part of a listing.
type Page struct{ Depth, Skip, Limit int }

// A Listing is a folder and a page of its entries.
type Listing struct {
	Folder  Entry
	Entries []Entry
	// More reports that another page follows.
	More bool
}

// A Watcher follows the changes in a folder.
type Watcher interface {
	// Folder is the path that is watched, with no link in it.
	Folder() string
	// Next waits for a change. It fails once the watch has ended, as it does at a checkpoint or when the folder goes.
	Next() (Change, error)
	// Close may be called from any goroutine.
	Close() error
}

// A Change is one event of a watch.
type Change struct {
	// Type is "create", "write", "remove", "rename" or "chmod", or "overflow" if changes were missed.
	Type string
	// Path is relative to the folder, and empty for an overflow.
	Path string
	// Entry is nil if nothing was there just afterwards.
	Entry *Entry
}
