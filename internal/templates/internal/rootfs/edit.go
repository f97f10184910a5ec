package rootfs

import (
	"archive/tar"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"
	"time"
)

// Fork returns a copy that changes on its own. All copies share one temporary file, so they are valid until the
// first tree is closed, and only one may be changed at a time.
func (t *Tree) Fork() *Tree {
	fork := *t
	fork.top = t.top.clone()
	return &fork
}

func (n *node) clone() *node {
	twin := *n
	twin.children = maps.Clone(n.children)
	for name, child := range n.children {
		twin.children[name] = child.clone()
	}
	return &twin
}

// Become makes the tree hold what a fork of it does.
func (t *Tree) Become(fork *Tree) { *t = *fork }

// IsFolder reports whether a path leads to a folder.
func (t *Tree) IsFolder(name string) bool {
	n, _ := t.find(name, false)
	return n != nil && n.children != nil
}

// MakeFolder makes a path lead to a folder, with those above it.
func (t *Tree) MakeFolder(name string) error {
	n, err := t.find(name, true)
	if err == nil && n.children == nil {
		err = fmt.Errorf("%q is a file", name)
	}
	return err
}

// Put adds an entry of an archive below a folder. Unlike in a layer, a name is never a whiteout, and a link to a
// folder counts as that folder.
func (t *Tree) Put(dir string, header *tar.Header, body io.Reader) error {
	placed := *header
	placed.Name = path.Join(dir, path.Join("/", header.Name))
	switch {
	case strings.HasPrefix(path.Base(placed.Name), whiteout):
		return fmt.Errorf("the name %q is reserved by the image format", path.Base(placed.Name))
	case header.Typeflag == tar.TypeDir && t.IsFolder(placed.Name):
		return nil
	case header.Typeflag == tar.TypeLink:
		placed.Linkname = path.Join(dir, path.Join("/", header.Linkname))
	}
	return t.add(&placed, body)
}

// Stat describes what a path leads to, with a file's content. It returns nil if that is nothing.
func (t *Tree) Stat(name string) (*tar.Header, io.Reader) {
	n, _ := t.find(name, false)
	if n == nil {
		return nil, nil
	}
	return t.describe(path.Base(name), n)
}

func (t *Tree) describe(name string, n *node) (*tar.Header, io.Reader) {
	header := &tar.Header{Name: name, Mode: mode(!n.isFile() || n.file.executable), ModTime: time.Unix(n.file.modified, 0)}
	switch {
	case n.children != nil:
		header.Typeflag = tar.TypeDir
	case n.target != "":
		header.Typeflag, header.Linkname = tar.TypeSymlink, n.target
	default:
		header.Typeflag, header.Size = tar.TypeReg, n.file.size
	}
	return header, io.NewSectionReader(t.spool, n.offset, header.Size)
}

// Walk visits all that is in a folder, in order and by its path from there. It follows no link below the folder.
func (t *Tree) Walk(dir string, visit func(*tar.Header, io.Reader) error) error {
	top, err := t.find(dir, false)
	if top == nil {
		return err
	}
	return t.walk("", top, visit)
}

func (t *Tree) walk(prefix string, n *node, visit func(*tar.Header, io.Reader) error) error {
	for _, base := range slices.Sorted(maps.Keys(n.children)) {
		if err := visit(t.describe(prefix+base, n.children[base])); err != nil {
			return err
		}
		if err := t.walk(prefix+base+"/", n.children[base], visit); err != nil {
			return err
		}
	}
	return nil
}
