package sandboxes

import (
	"context"
	"io"
)

// MaxLayers bounds the layers of a [Tree].
const MaxLayers = 16

// A Tree names the objects that hold [WorkDir] and [HomeDir] as they were saved. Their content is
// unscanned, and for [TreeSaver.RestoreTree] alone. The zero value holds nothing.
type Tree struct {
	// Listing has the name, mode and time of each file, folder and link, and the hashes of each file's blocks.
	Listing string
	// Layers have the blocks. Each was written by one save.
	Layers []string
}

// Objects stores the parts of trees.
type Objects interface {
	// Create names a new object, which is complete once Close has succeeded. If it is never written to, it need
	// not be closed. After a failed save the caller removes what was created.
	Create() (name string, content io.WriteCloser)
	// Read calls use with the content of an object.
	Read(name string, use func(io.Reader) error) error
}

// Changes says what [TreeSaver.SaveTree] is to save.
type Changes struct {
	// Since is a tree that is safely stored. The blocks that it holds are not written again, unless their
	// layer is mostly unused or is merged to stay within [MaxLayers].
	Since Tree
	// Thorough reads every file, as fast as it can. Otherwise the save gives way to running programs, and trusts
	// the sizes and times of most files. That misses a write through a memory mapping that has been closed since,
	// so each save also reads a different part of the files that look unchanged.
	Thorough bool
}

// A TreeSaver is a [Sandbox] whose files can be saved incrementally, and move to another on any back end.
type TreeSaver interface {
	// SaveTree stores what has changed, and returns the tree of all the files. The disk limit bounds their size.
	// It may be called alongside any method but itself, Checkpoint and Pause. Programs go on meanwhile, so a
	// file that is being written is saved as it was found.
	//
	// Settled reports that no program was running, and that there is nothing more to save until the next command.
	SaveTree(ctx context.Context, changes Changes, to Objects) (tree Tree, settled bool, err error)
	// RestoreTree puts saved files into a sandbox that has run nothing. Later saves can build on the tree.
	RestoreTree(ctx context.Context, tree Tree, from Objects) error
}

// A Rester is a [Session] that can tell when it is at rest.
type Rester interface {
	// Resting reports whether nothing runs but interpreters that wait for their next turn. If so, memoryMB is
	// what those and the files use, which cannot grow until that turn. It takes the sandbox's word.
	Resting(ctx context.Context) (memoryMB int, resting bool, err error)
}
