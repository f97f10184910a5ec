package wire

import (
	"crypto/sha256"
	"encoding/binary"
	"iter"
	"math"
)

// MaxLayers repeats a constant of package sandboxes.
const MaxLayers = 16

// BlockSize is the length of each block of a file but the last.
const BlockSize = 256 << 10

// A Hash names a block by its content.
type Hash = [sha256.Size]byte

// Blocks returns how many blocks a file has.
func Blocks(size int64) int64 { return (size + BlockSize - 1) / BlockSize }

// A Tree names a listing and the layers that hold its blocks.
//
// A layer is a run of blocks, each of them its hash, its length in four bytes, and its content.
// A listing is a run of [Node]s.
type Tree struct {
	Listing string
	Layers  []string
}

// SaveTree asks for the blocks that a stored tree lacks, and for the listing if that has changed.
type SaveTree struct {
	// MaxBytes bounds the content of all files together.
	MaxBytes int64
	Since    Tree
	// Layer and Listing are the names under which the host will store what it is sent.
	Layer, Listing string
	Thorough       bool
	// Volume, if set, is the path of the one folder to save, in place of the sandbox's own.
	Volume string `json:",omitempty"`
}

// A Node is a file, folder or link in a listing. It is in the nearest folder before it whose depth is one
// less. The working and the home folder have depth zero, and their paths as names. So has [RootDir], below which a
// character device stands for something of the template's that has been removed.
type Node struct {
	Depth int
	Name  string
	// Mode is as stat gives it, with the type.
	Mode     uint32
	Modified int64
	// Target is as in an [Entry], but a hard link's is absolute if it leads into another top folder.
	Target string
	Size   int64
	Blocks []Hash
	// Owned says that User and Group are set. Otherwise it belongs to the programs' user.
	Owned       bool
	User, Group uint32
	// Opaque marks a folder that hides all that the template has at its path.
	Opaque bool
}

// These flags follow the sixteen bits of a node's mode. With the first, its user and group follow the other numbers.
const (
	flagOwned = 1 << (16 + iota)
	flagOpaque
	largestMode = flagOpaque<<1 - 1
)

// Append adds the node to a listing.
func (n *Node) Append(listing []byte) []byte {
	mode := int64(n.Mode)
	if n.Owned {
		mode |= flagOwned
	}
	if n.Opaque {
		mode |= flagOpaque
	}
	for _, number := range []int64{int64(n.Depth), mode, n.Modified, n.Size, int64(len(n.Name)), int64(len(n.Target))} {
		listing = binary.AppendVarint(listing, number)
	}
	if n.Owned {
		listing = binary.AppendVarint(binary.AppendVarint(listing, int64(n.User)), int64(n.Group))
	}
	listing = append(append(listing, n.Name...), n.Target...)
	for _, hash := range n.Blocks {
		listing = append(listing, hash[:]...)
	}
	return listing
}

// Nodes parses a listing, which may be forged. It stops after an error.
func Nodes(listing []byte) iter.Seq2[Node, error] {
	return func(yield func(Node, error) bool) {
		for rest := listing; len(rest) > 0; {
			var node Node
			var err error
			node, rest, err = cutNode(rest)
			if !yield(node, err) || err != nil {
				return
			}
		}
	}
}

func cutNode(rest []byte) (Node, []byte, error) {
	var depth, mode, modified, size, name, target, user, group int64
	for _, number := range []*int64{&depth, &mode, &modified, &size, &name, &target, &user, &group} {
		if number == &user && mode&flagOwned == 0 {
			break
		}
		var n int
		if *number, n = binary.Varint(rest); n <= 0 {
			return Node{}, nil, ErrMalformed
		}
		rest = rest[n:]
	}
	const deepest, largestFile = 2048, 1 << 50
	left := int64(len(rest))
	if min(depth, mode, size, name, target, user, group) < 0 || depth > deepest || mode > largestMode || size > largestFile ||
		max(user, group) > math.MaxUint32 || max(name, target) > left || name+target+Blocks(size)*sha256.Size > left {
		return Node{}, nil, ErrMalformed
	}
	node := Node{
		Depth: int(depth), Mode: uint32(uint16(mode)), Modified: modified, Size: size,
		Owned: mode&flagOwned != 0, User: uint32(user), Group: uint32(group), Opaque: mode&flagOpaque != 0,
		Name: string(rest[:name]), Target: string(rest[name : name+target]),
	}
	rest = rest[name+target:]
	for range Blocks(size) {
		node.Blocks = append(node.Blocks, Hash(rest))
		rest = rest[sha256.Size:]
	}
	return node, rest, nil
}
