package wire

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io"
	"iter"
	"path"
	"strings"
)

// KindAttachVolume is followed by the volume's tree, as [KindRestoreTree] is, unless that is empty. It is answered by a Result.
const KindAttachVolume Kind = 48

// FaultDamaged says that a volume's tree is not whole.
const FaultDamaged Fault = 48

// AttachVolume asks for a folder that is saved apart from the others.
type AttachVolume struct {
	Path           string
	Tree           Tree
	Write, Mounted bool
}

// A Mount is a folder that the agent prepares for a volume before it gives up the right to.
type Mount struct {
	Path string
	// Source, if set, is a folder to mount there, read-only.
	Source string `json:",omitempty"`
}

// VolumeTop is the name of the one folder of depth zero in a volume's listing, wherever the volume is attached.
const VolumeTop = "."

// The types in a [Node]'s mode.
const (
	TypeMask   = 0o170000
	TypeFolder = 0o040000
	TypeFile   = 0o100000
	TypeLink   = 0o120000
)

// Linux's limits on the length of a name and of a path.
const longestName, longestPath = 255, 4095

// A Placed is a node and its path in its volume.
type Placed struct {
	Node
	Path string
}

// VolumeNodes parses a volume's listing, which may be forged, and yields all but its top. It stops after an error.
// Each path that it yields is new, and is in a folder that it has yielded. A hard link leads to a file that it has yielded.
func VolumeNodes(listing []byte) iter.Seq2[Placed, error] {
	return func(yield func(Placed, error) bool) {
		var check volumeCheck
		for node, err := range Nodes(listing) {
			var name string
			if err == nil {
				name, err = check.next(node)
			}
			if err != nil {
				yield(Placed{}, err)
				return
			}
			if node.Depth > 0 && !yield(Placed{node, name}, nil) {
				return
			}
		}
		if len(check.folders) == 0 {
			yield(Placed{}, ErrMalformed)
		}
	}
}

type volumeCheck struct {
	// folders has the one at each depth.
	folders []listedFolder
	// files has the hashes of their paths, which could together be far longer than the listing.
	files map[Hash]bool
}

type listedFolder struct{ path, lastName string }

// next returns the path of a node, if it may follow those before it.
func (c *volumeCheck) next(node Node) (string, error) {
	kind := node.Mode & TypeMask
	if len(c.folders) == 0 && node.Depth == 0 && node.Name == VolumeTop && kind == TypeFolder {
		c.folders, c.files = make([]listedFolder, 1), map[Hash]bool{}
		return "", nil
	}
	if node.Depth == 0 || node.Depth > len(c.folders) {
		return "", ErrMalformed
	}
	c.folders = c.folders[:node.Depth]
	above := &c.folders[node.Depth-1]
	name := path.Join(above.path, node.Name)
	plain := node.Name != "." && node.Name != ".." && !strings.ContainsAny(node.Name, "/\x00")
	if !plain || node.Name <= above.lastName || len(node.Name) > longestName || len(name) > longestPath {
		return "", ErrMalformed
	}
	above.lastName = node.Name
	switch {
	case kind == TypeFile && node.Target == "":
		c.files[sha256.Sum256([]byte(name))] = true
	case node.Size > 0:
		return "", ErrMalformed
	case kind == TypeFolder:
		c.folders = append(c.folders, listedFolder{path: name})
	case kind == TypeFile && c.files[sha256.Sum256([]byte(node.Target))]:
	case kind == TypeLink && node.Target != "" && len(node.Target) <= longestPath && !strings.Contains(node.Target, "\x00"):
	default:
		return "", ErrMalformed
	}
	return name, nil
}

// EachBlock calls use with each block of a layer, which may be forged. The content is valid until use returns.
func EachBlock(layer io.Reader, use func(hash Hash, content []byte) error) error {
	buf := make([]byte, BlockSize)
	for {
		var header [sha256.Size + 4]byte
		if _, err := io.ReadFull(layer, header[:]); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return ErrMalformed
		}
		size := binary.BigEndian.Uint32(header[sha256.Size:])
		if size > BlockSize {
			return ErrMalformed
		}
		if _, err := io.ReadFull(layer, buf[:size]); err != nil {
			return ErrMalformed
		}
		if err := use(Hash(header[:]), buf[:size]); err != nil {
			return err
		}
	}
}
