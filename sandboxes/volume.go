package sandboxes

import (
	"context"
	"errors"
	"strings"
)

// MaxVolumes is how many volumes one sandbox can have.
const MaxVolumes = 16

// MaxVolumeEntries bounds the files, folders and links of one volume.
const MaxVolumeEntries = 500_000

// ErrVolumeTooLarge means that a volume holds more bytes than it may, or more than [MaxVolumeEntries].
var ErrVolumeTooLarge = errors.New("the volume is too large")

// ErrDamagedVolume means that a volume's tree is not whole.
var ErrDamagedVolume = errors.New("the sandbox that wrote it did not send all of its files")

// A Mount is a folder that a sandbox has from its start, and that no save of the sandbox includes.
type Mount struct {
	// Path is clean and absolute.
	Path string
	// Source is a folder of this host that appears there, read-only. It needs [Info.SharesFolders], and must not change
	// while the sandbox lasts. With no source the folder is empty, and ready for [VolumeHolder.AttachVolume].
	Source string
}

// NeedsMount reports whether a volume at a path may need a [Mount], because programs cannot make a folder there.
func NeedsMount(path string) bool {
	return !strings.HasPrefix(path, WorkDir+"/") && !strings.HasPrefix(path, HomeDir+"/") && !strings.HasPrefix(path, "/tmp/")
}

// A Volume is a folder whose files are stored apart from any sandbox's.
type Volume struct {
	// Path is clean and absolute.
	Path string
	// Tree is what it holds. It comes from [VolumeHolder.SaveVolume], or is the zero value.
	Tree Tree
	// Write gives the files to programs. Otherwise they have no permission to change them.
	Write bool
	// Mounted says that the folder is a [Mount] with a source, so there is nothing to copy.
	Mounted bool
}

// An Extent is how much a volume holds.
type Extent struct {
	// Bytes is the sum of its files' sizes. Entries counts its files, folders and links.
	Bytes, Entries int64
}

// A VolumeHolder is a [Sandbox] that can have copies of volumes. Its methods may be called while turns run.
type VolumeHolder interface {
	// AttachVolume copies a volume into the sandbox's disk, or checks that it is mounted. From then on
	// [TreeSaver.SaveTree] leaves its folder out, although a checkpoint holds a copy.
	// It fails with [io/fs.ErrInvalid] unless the path is an empty folder, or can be made one.
	AttachVolume(ctx context.Context, volume Volume, from Objects) error
	// SaveVolume is [TreeSaver.SaveTree] for a volume that was attached for writing. If nothing has changed, the tree has
	// the listing that it had, and the extent is zero. It fails with [io/fs.ErrInvalid] if the folder is gone, and with
	// [ErrVolumeTooLarge].
	SaveVolume(ctx context.Context, path string, changes Changes, maxBytes int64, to Objects) (Tree, Extent, error)
}
