package dockerfile

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/patternmatcher"

	"github.com/sluice-run/sluice/internal/templates/internal/rootfs"
)

// contextFiles is the folder of the host that a build is given. No link leads out of it.
type contextFiles struct {
	root   *os.Root
	ignore *patternmatcher.PatternMatcher
}

func openContext(dir string, patterns []string) (*contextFiles, error) {
	ignore, err := patternmatcher.New(patterns)
	if err != nil {
		return nil, fmt.Errorf(".dockerignore: %w", err)
	}
	root, err := os.OpenRoot(dir)
	return &contextFiles{root, ignore}, err
}

func relative(name string) string { return path.Join(".", name) }

// hides reports whether .dockerignore leaves out a path, and for a folder all that is in it.
func (c *contextFiles) hides(name string, isFolder bool) bool {
	name = relative(name)
	ignored, err := c.ignore.MatchesOrParentMatches(name)
	if name == "." || err == nil && !ignored {
		return false
	}
	// A later "!" line may bring back something inside.
	return !isFolder || !c.ignore.Exclusions() || len(c.list(name)) == 0
}

func (c *contextFiles) list(dir string) (names []string) {
	entries, _ := fs.ReadDir(c.root.FS(), relative(dir)) // What is no folder has no names.
	for _, entry := range entries {
		if !c.hides(path.Join(dir, entry.Name()), entry.IsDir()) {
			names = append(names, entry.Name())
		}
	}
	return names
}

// resolve returns the path that links lead to, since .dockerignore knows a file by that.
func (c *contextFiles) resolve(name string) (string, error) {
	top, err := filepath.EvalSymlinks(c.root.Name())
	if err != nil {
		return "", err
	}
	found, err := filepath.EvalSymlinks(filepath.Join(top, name))
	if err != nil {
		return "", err
	}
	return filepath.Rel(top, found)
}

func (c *contextFiles) open(name string) (*tar.Header, io.ReadCloser, error) {
	var target string
	info, err := c.root.Stat(relative(name))
	if err == nil {
		target, err = c.resolve(name)
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil, fmt.Errorf("there is no such file in %s", c.root.Name())
	case err != nil:
		return nil, nil, err
	case c.hides(name, info.IsDir()), c.hides(target, info.IsDir()):
		return nil, nil, errors.New(".dockerignore leaves it out")
	case info.IsDir():
		return &tar.Header{Typeflag: tar.TypeDir}, nil, nil
	case !info.Mode().IsRegular():
		return nil, nil, errors.New("it is neither a file nor a folder")
	}
	file, err := c.root.Open(relative(name))
	return &tar.Header{Typeflag: tar.TypeReg, Mode: int64(info.Mode().Perm()), Size: info.Size(), ModTime: info.ModTime()}, file, err
}

func (c *contextFiles) walk(dir string, visit visitor) error {
	dir, err := c.resolve(dir)
	if err != nil {
		return err
	}
	return fs.WalkDir(c.root.FS(), dir, func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == dir {
			return err
		}
		if c.hides(name, entry.IsDir()) {
			if entry.IsDir() {
				return fs.SkipDir
			}
			return nil
		}
		return c.visit(name, strings.TrimPrefix(name, dir+"/"), visit)
	})
}

// visit passes over sockets, pipes and devices, which no template can hold.
func (c *contextFiles) visit(name, as string, visit visitor) error {
	info, err := c.root.Lstat(name)
	if err != nil {
		return err
	}
	header := &tar.Header{Name: as, Mode: int64(info.Mode().Perm()), ModTime: info.ModTime()}
	switch info.Mode().Type() {
	case fs.ModeDir:
		header.Typeflag = tar.TypeDir
		return visit(header, nil)
	case fs.ModeSymlink:
		header.Typeflag = tar.TypeSymlink
		if header.Linkname, err = c.root.Readlink(name); err != nil {
			return err
		}
		return visit(header, nil)
	case 0:
		file, err := c.root.Open(name)
		if err != nil {
			return err
		}
		defer file.Close()
		header.Typeflag, header.Size = tar.TypeReg, info.Size()
		return visit(header, file)
	}
	return nil
}

// treeFiles is a stage that has no sandbox.
type treeFiles struct{ tree *rootfs.Tree }

func (t treeFiles) list(dir string) []string { return t.tree.List(dir) }

func (t treeFiles) open(name string) (*tar.Header, io.ReadCloser, error) {
	header, body := t.tree.Stat(name)
	if header == nil {
		return nil, nil, errors.New("there is no such file in that stage")
	}
	return header, io.NopCloser(body), nil
}

func (t treeFiles) walk(dir string, visit visitor) error { return t.tree.Walk(dir, visit) }

// owner finds nothing, since a tree has no owners.
func (treeFiles) owner(context.Context, string) (user, group int, err error) { return 0, 0, nil }

func (t treeFiles) isFolder(_ context.Context, name string) (bool, error) {
	return t.tree.IsFolder(name), nil
}

func (t treeFiles) makeFolder(_ context.Context, name, _ string) error {
	return t.tree.MakeFolder(name)
}

func (t treeFiles) unpack(_ context.Context, dir string, pack func(*tar.Writer) error) error {
	return piped(archived(pack), func(r io.Reader) error {
		return walkArchive(r, func(header *tar.Header, body io.Reader) error { return t.tree.Put(dir, header, body) })
	})
}

var archivedTypes = []byte{tar.TypeReg, tar.TypeDir, tar.TypeSymlink, tar.TypeLink}

// walkArchive visits the files, folders and links of a tar archive, which may be compressed.
func walkArchive(r io.Reader, visit visitor) error {
	plain, err := rootfs.Decompress(r)
	if err != nil {
		return err
	}
	defer plain.Close()
	for archive := tar.NewReader(plain); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("not a whole tar archive: %w", err)
		}
		if header.Typeflag == tar.TypeGNUSparse {
			header.Typeflag = tar.TypeReg
		}
		if !slices.Contains(archivedTypes, header.Typeflag) {
			continue
		}
		if err := visit(header, archive); err != nil {
			return err
		}
	}
}
