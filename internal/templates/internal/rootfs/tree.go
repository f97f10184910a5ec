// Package rootfs turns archives and folders that nobody has vetted into one canonical tar stream, and that stream
// into a folder. Paths and links are resolved in memory, so no input can name a file of the host.
package rootfs

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
)

// Limits on one root file system.
const (
	MaxBytes   = 32 << 30
	MaxEntries = 2_000_000
	maxPath    = 2048
	maxName    = 255
	maxHops    = 40
)

// A Tree is a root file system under construction. Its structure is in memory
// and the content of its files in one temporary file.
type Tree struct {
	top   *node
	spool *os.File
	// size is the spool's, which forks share.
	size    *int64
	entries int
	layer   int
}

// A node is a folder if it has children, a link if it has a target, and
// otherwise a file.
type node struct {
	children map[string]*node
	target   string
	file     content
	offset   int64
	layer    int
}

// Files of equal content are stored once.
type content struct {
	sum  [sha256.Size]byte
	size int64
	// Python trusts a compiled module only while its source keeps its time.
	modified   int64
	executable bool
}

func folder() *node { return &node{children: map[string]*node{}} }

func (n *node) isFile() bool { return n != nil && n.children == nil && n.target == "" }

// New returns an empty tree that keeps content in a nameless file in dir.
func New(dir string) (*Tree, error) {
	spool, err := os.CreateTemp(dir, "spool-")
	if err != nil {
		return nil, err
	}
	return &Tree{top: folder(), spool: spool, size: new(int64)}, os.Remove(spool.Name())
}

// Close frees the tree's disk space.
func (t *Tree) Close() error { return t.spool.Close() }

// find follows a path as a process confined to the tree would, links included.
// With create it makes missing folders; without, it returns nil for them.
func (t *Tree) find(name string, create bool) (*node, error) {
	trail := []*node{t.top}
	lengths := []int{0}
	todo := strings.Split(name, "/")
	for hops := 0; len(todo) > 0; {
		part, here := todo[0], trail[len(trail)-1]
		todo = todo[1:]
		switch {
		case here.children == nil:
			return nil, fmt.Errorf("%q leads through a file", name)
		case part == "" || part == ".":
			continue
		case part == "..":
			up := max(1, len(trail)-1)
			trail, lengths = trail[:up], lengths[:up]
			continue
		}
		length := lengths[len(lengths)-1] + 1 + len(part)
		if length > maxPath {
			return nil, fmt.Errorf("%.60q leads to a path of over %d bytes", name, maxPath)
		}
		next := here.children[part]
		if next == nil {
			if !create {
				return nil, nil
			}
			next = folder()
			if err := t.attach(here, part, next); err != nil {
				return nil, err
			}
		}
		if create {
			next.layer = t.layer
		}
		if next.target == "" {
			trail, lengths = append(trail, next), append(lengths, length)
			continue
		}
		hops++
		if hops > maxHops {
			return nil, fmt.Errorf("%q leads into a loop of links", name)
		}
		if path.IsAbs(next.target) {
			trail, lengths = trail[:1], lengths[:1]
		}
		todo = append(strings.Split(next.target, "/"), todo...)
	}
	return trail[len(trail)-1], nil
}

func (t *Tree) attach(parent *node, name string, n *node) error {
	if len(name) > maxName {
		return fmt.Errorf("the name %.60q is over %d bytes long", name, maxName)
	}
	// Docker would read such a name as a whiteout, and delete a file.
	if strings.HasPrefix(name, whiteout) {
		return fmt.Errorf("the name %q is reserved by the image format", name)
	}
	t.entries++
	if t.entries > MaxEntries {
		return fmt.Errorf("more than %d files", MaxEntries)
	}
	n.layer = t.layer
	parent.children[name] = n
	return nil
}

// put places a node, in place of whatever has that name.
func (t *Tree) put(name string, n *node) error {
	parent, err := t.find(path.Dir(name), true)
	if err != nil {
		return err
	}
	if parent.children == nil {
		return fmt.Errorf("%q leads through a file", name)
	}
	return t.attach(parent, path.Base(name), n)
}

// entry returns what has a name, without following a last link.
func (t *Tree) entry(name string) *node {
	if parent, _ := t.find(path.Dir(name), false); parent != nil {
		return parent.children[path.Base(name)]
	}
	return nil
}

func (t *Tree) putFile(name string, r io.Reader, info fs.FileInfo) error {
	if info.Size() > MaxBytes-*t.size {
		return fmt.Errorf("more than %d GiB of files", MaxBytes>>30)
	}
	return t.store(name, r, content{size: info.Size(), modified: max(0, info.ModTime().Unix()), executable: info.Mode()&0o111 != 0})
}

func (t *Tree) store(name string, r io.Reader, file content) error {
	hash := sha256.New()
	if _, err := io.CopyN(io.MultiWriter(io.NewOffsetWriter(t.spool, *t.size), hash), r, file.size); err != nil {
		return fmt.Errorf("reading %q: %w", name, err)
	}
	hash.Sum(file.sum[:0])
	n := &node{file: file, offset: *t.size}
	*t.size += file.size
	return t.put(name, n)
}

// WriteFile creates or replaces a file.
func (t *Tree) WriteFile(name string, data []byte) error {
	return t.store(name, bytes.NewReader(data), content{size: int64(len(data))})
}

// Symlink creates or replaces a symbolic link.
func (t *Tree) Symlink(target, name string) error {
	if target == "" || len(target) > maxPath {
		return fmt.Errorf("the link %q has an empty or overlong target", name)
	}
	return t.put(name, &node{target: target})
}

// Remove deletes what has a name, if anything does.
func (t *Tree) Remove(name string) {
	if parent, _ := t.find(path.Dir(name), false); parent != nil {
		delete(parent.children, path.Base(name))
	}
}

// MountPoint makes an empty folder that no link leads to, so that the host may
// join its name to the root's.
func (t *Tree) MountPoint(name string) {
	here := t.top
	for part := range strings.SplitSeq(strings.Trim(name, "/"), "/") {
		if next := here.children[part]; next == nil || next.children == nil {
			here.children[part] = folder()
		}
		here = here.children[part]
	}
	clear(here.children)
}

// Exists reports whether anything, even a broken link, has a name.
func (t *Tree) Exists(name string) bool { return t.entry(name) != nil }

// Executable reports whether a path leads to a program.
func (t *Tree) Executable(name string) bool {
	n, _ := t.find(name, false)
	return n.isFile() && n.file.executable
}

// Detach empties the tree and returns a view of what it held, which is valid
// until the tree is closed.
func (t *Tree) Detach() *Tree {
	view := &Tree{top: t.top, spool: t.spool}
	t.top = folder()
	return view
}

// Open returns the content of the file that a path leads to.
func (t *Tree) Open(name string) (io.ReadCloser, error) {
	n, _ := t.find(name, false)
	if !n.isFile() {
		return nil, fmt.Errorf("%q: %w", name, fs.ErrNotExist)
	}
	return io.NopCloser(io.NewSectionReader(t.spool, n.offset, n.file.size)), nil
}

// Head returns a file's first bytes, or nil if the path leads to no file.
func (t *Tree) Head(name string, limit int64) ([]byte, error) {
	n, _ := t.find(name, false)
	if !n.isFile() {
		return nil, nil
	}
	return io.ReadAll(io.NewSectionReader(t.spool, n.offset, min(limit, n.file.size)))
}

// List returns the sorted names in a folder, or nil if there is no such folder.
func (t *Tree) List(name string) []string {
	if n, _ := t.find(name, false); n != nil {
		return slices.Sorted(maps.Keys(n.children))
	}
	return nil
}
