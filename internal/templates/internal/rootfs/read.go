package rootfs

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
)

// How an image layer marks what it deletes from the layers below.
const (
	whiteout = ".wh."
	opaque   = ".wh..wh..opq"
)

// AddLayer lays a tar stream over the tree, as one layer of an OCI image.
// Devices, pipes, owners, special mode bits and attributes are left out. It
// reads the stream to its end, so that a checksum behind it is verified.
func (t *Tree) AddLayer(ctx context.Context, r io.Reader) error {
	t.layer++
	archive := tar.NewReader(r)
	for ctx.Err() == nil {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			_, err = io.Copy(io.Discard, io.LimitReader(r, MaxBytes))
			return err
		}
		if err != nil {
			return fmt.Errorf("not a whole tar archive: %w", err)
		}
		if err := t.add(header, archive); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (t *Tree) add(header *tar.Header, body io.Reader) error {
	if slices.Contains(strings.Split(header.Name, "/"), "..") {
		return fmt.Errorf("the archive holds %q, a path with \"..\"", header.Name)
	}
	name := path.Join("/", header.Name)
	dir, base := path.Split(name)
	switch {
	case name == "/":
		return nil
	case base == opaque:
		n, err := t.find(dir, true)
		if err == nil {
			t.dropLower(n)
		}
		return err
	case strings.HasPrefix(base, whiteout):
		victim := dir + strings.TrimPrefix(base, whiteout)
		if n := t.entry(victim); n != nil && n.layer < t.layer {
			t.Remove(victim)
		}
		return nil
	}
	switch header.Typeflag {
	case tar.TypeDir:
		return t.putFolder(name)
	case tar.TypeReg, tar.TypeGNUSparse:
		return t.putFile(name, body, header.FileInfo())
	case tar.TypeSymlink:
		return t.Symlink(header.Linkname, name)
	case tar.TypeLink:
		original := t.entry(path.Join("/", header.Linkname))
		if original == nil || original.children != nil {
			return fmt.Errorf("%q is a hard link to %q, which is no file of the archive", header.Name, header.Linkname)
		}
		twin := *original
		return t.put(name, &twin)
	}
	return nil
}

func (t *Tree) putFolder(name string) error {
	if n := t.entry(name); n != nil && n.children != nil {
		_, err := t.find(name, true)
		return err
	}
	return t.put(name, folder())
}

// dropLower removes all that earlier layers put below a folder.
func (t *Tree) dropLower(n *node) {
	for name, child := range n.children {
		if child.layer < t.layer {
			delete(n.children, name)
		} else {
			t.dropLower(child)
		}
	}
}

// AddFolder copies a folder of the host into the tree. It follows no link, and
// does not enter the folder's own dev, proc and sys, which may be mounted.
func (t *Tree) AddFolder(ctx context.Context, dir string) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	return fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
		if err = errors.Join(err, ctx.Err()); err != nil || name == "." {
			return err
		}
		switch entry.Type() {
		case fs.ModeDir:
			if name == "dev" || name == "proc" || name == "sys" {
				return fs.SkipDir
			}
			return t.putFolder(name)
		case fs.ModeSymlink:
			target, err := root.Readlink(name)
			if err != nil {
				return err
			}
			return t.Symlink(target, name)
		case 0:
			return t.copyFile(root, name)
		}
		return nil
	})
}

func (t *Tree) copyFile(root *os.Root, name string) error {
	file, err := root.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	return t.putFile(name, file, info)
}
