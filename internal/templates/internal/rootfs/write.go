package rootfs

import (
	"archive/tar"
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"time"
)

// maxLinks keeps a file's hard links within what every file system takes.
const maxLinks = 1000

// WriteTar writes the tree in canonical form: sorted, owned by root, readable
// by all, and with equal files as hard links. Equal trees give equal bytes.
func (t *Tree) WriteTar(ctx context.Context, w io.Writer) error {
	type original struct {
		name  string
		links int
	}
	archive := tar.NewWriter(w)
	written := map[content]*original{}
	var walk func(dir string, n *node) error
	walk = func(dir string, n *node) error {
		for _, base := range slices.Sorted(maps.Keys(n.children)) {
			child, name := n.children[base], dir+base
			header := &tar.Header{
				Name:    name,
				Mode:    mode(!child.isFile() || child.file.executable),
				ModTime: time.Unix(child.file.modified, 0),
			}
			switch first := written[child.file]; {
			case child.children != nil:
				header.Typeflag, header.Name = tar.TypeDir, name+"/"
			case child.target != "":
				header.Typeflag, header.Linkname = tar.TypeSymlink, child.target
			case first != nil && first.links < maxLinks:
				header.Typeflag, header.Linkname = tar.TypeLink, first.name
				first.links++
			default:
				header.Typeflag, header.Size = tar.TypeReg, child.file.size
				written[child.file] = &original{name: name}
			}
			if err := errors.Join(ctx.Err(), archive.WriteHeader(header)); err != nil {
				return err
			}
			if _, err := io.Copy(archive, io.NewSectionReader(t.spool, child.offset, header.Size)); err != nil {
				return err
			}
			if err := walk(name+"/", child); err != nil {
				return err
			}
		}
		return nil
	}
	if err := walk("", t.top); err != nil {
		return err
	}
	return archive.Close()
}

func mode(executable bool) int64 {
	if executable {
		return 0o755
	}
	return 0o644
}

// Unpack writes the tree into an empty folder.
func (t *Tree) Unpack(ctx context.Context, dir string) error {
	r, w := io.Pipe()
	written := make(chan struct{})
	go func() {
		defer close(written)
		w.CloseWithError(t.WriteTar(ctx, w))
	}()
	err := Unpack(ctx, bufio.NewReaderSize(r, 1<<20), dir)
	r.Close()
	<-written
	return err
}

// Unpack writes a canonical stream into an empty folder. It does not trust the
// stream to be one: each entry must be new, and in a folder that came before.
func Unpack(ctx context.Context, r io.Reader, dir string) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	archive := tar.NewReader(r)
	kinds := map[string]byte{".": tar.TypeDir}
	for size := int64(0); ctx.Err() == nil; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return root.Chmod(".", 0o755)
		}
		if err != nil {
			return err
		}
		name := path.Clean(header.Name)
		if !filepath.IsLocal(name) || kinds[path.Dir(name)] != tar.TypeDir || kinds[name] != 0 {
			return fmt.Errorf("%q is out of place", header.Name)
		}
		if header.Size > MaxBytes-size || len(kinds) > MaxEntries {
			return fmt.Errorf("more than %d GiB or %d files", MaxBytes>>30, MaxEntries)
		}
		size += header.Size
		kinds[name] = header.Typeflag
		switch {
		case header.Typeflag == tar.TypeDir:
			// The explicit mode undoes a strict umask.
			err = errors.Join(root.Mkdir(name, 0o755), root.Chmod(name, 0o755))
		case header.Typeflag == tar.TypeSymlink:
			err = root.Symlink(header.Linkname, name)
		case header.Typeflag == tar.TypeLink && kinds[header.Linkname] == tar.TypeReg:
			err = root.Link(header.Linkname, name)
		case header.Typeflag == tar.TypeReg:
			err = unpackFile(root, name, header, archive)
		default:
			err = fmt.Errorf("%q is no file, folder or link", header.Name)
		}
		if err != nil {
			return err
		}
	}
	return ctx.Err()
}

func unpackFile(root *os.Root, name string, header *tar.Header, body io.Reader) error {
	file, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, body)
	return errors.Join(err, file.Chmod(fs.FileMode(mode(header.Mode&0o111 != 0))), file.Close(),
		root.Chtimes(name, header.ModTime, header.ModTime))
}
