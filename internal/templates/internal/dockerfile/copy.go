package dockerfile

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
)

// A visitor is given a file, folder or link, by its path below the folder that is walked.
type visitor = func(header *tar.Header, body io.Reader) error

// A source is what COPY reads: the build's context, or another stage. Its paths start with "/".
type source interface {
	// list returns the names in a folder, or nothing if there is no such folder.
	list(dir string) []string
	// open follows links. It returns no body for a folder, and fs.ErrNotExist if there is nothing of that name.
	open(name string) (header *tar.Header, body io.ReadCloser, err error)
	walk(dir string, visit visitor) error
}

// A destination is where a stage's files are: in its sandbox, or in its tree if nothing runs.
type destination interface {
	owner(ctx context.Context, name string) (user, group int, err error)
	isFolder(ctx context.Context, name string) (bool, error)
	// makeFolder makes a folder for an owner, unless it is there.
	makeFolder(ctx context.Context, name, owner string) error
	// unpack puts an archive's files in a folder that exists.
	unpack(ctx context.Context, dir string, pack func(*tar.Writer) error) error
}

// A transfer is a COPY or ADD line.
type transfer struct {
	instructions.SourcesAndDest
	from, owner, mode string
	isAdd             bool
}

func (s *stage) expanded(t transfer) (_ transfer, err error) {
	expand := s.expander(s.variables(), false)
	t.SourcePaths, t.SourceContents = slices.Clone(t.SourcePaths), slices.Clone(t.SourceContents)
	for _, word := range []*string{&t.from, &t.owner, &t.mode} {
		if *word, err = expand(*word); err != nil {
			return t, err
		}
	}
	err = errors.Join(t.Expand(expand), t.ExpandRaw(s.expander(s.variables(), true)))
	return t, err
}

func (s *stage) copy(ctx context.Context, t transfer) error {
	t, err := s.expanded(t)
	if err != nil {
		return err
	}
	from, done, err := s.sourceOf(ctx, t.from)
	if err != nil {
		return err
	}
	defer done()
	names, err := t.match(from)
	if err != nil {
		return err
	}
	c := &copier{transfer: t, source: from, path: s.abs(t.DestPath)}
	if c.destination, err = s.files(ctx); err != nil {
		return err
	}
	if err := c.prepare(ctx, len(names)+len(t.SourceContents)); err != nil {
		return err
	}
	for _, name := range names {
		if err := c.copyPath(ctx, name); err != nil {
			return fmt.Errorf("%q: %w", name[1:], err)
		}
	}
	for _, inline := range t.SourceContents {
		header := &tar.Header{Typeflag: tar.TypeReg, Mode: 0o644, Size: int64(len(inline.Data)), ModTime: time.Unix(0, 0)}
		if err := c.copyFile(ctx, inline.Path, header, strings.NewReader(inline.Data)); err != nil {
			return err
		}
	}
	return nil
}

func (s *stage) sourceOf(ctx context.Context, name string) (_ source, done func(), _ error) {
	if name != "" {
		tree, err := s.source(ctx, name, s.number)
		return treeFiles{tree}, func() {}, err
	}
	files, err := openContext(s.Context, s.Ignore)
	if err != nil {
		return nil, nil, err
	}
	return files, func() { files.root.Close() }, nil
}

// match returns the paths that the line's sources name. As in Docker, a pattern may match nothing.
func (t transfer) match(from source) (all []string, _ error) {
	for _, pattern := range t.SourcePaths {
		if t.isAdd && (strings.Contains(pattern, "://") || strings.HasPrefix(pattern, "git@")) {
			return nil, errors.New("ADD of a URL is not supported: download it in a RUN line, and name its host with --network")
		}
		found := []string{"/"}
		for part := range strings.SplitSeq(path.Join("/", pattern)[1:], "/") {
			if _, err := path.Match(part, ""); err != nil {
				return nil, fmt.Errorf("%q: %w", pattern, err)
			}
			var below []string
			for _, dir := range found {
				below = append(below, matchIn(from, dir, part)...)
			}
			found = below
		}
		if isPattern(pattern) {
			found = slices.DeleteFunc(found, func(name string) bool {
				return !isPattern(path.Base(pattern)) && !slices.Contains(from.list(path.Dir(name)), path.Base(name))
			})
		}
		all = append(all, found...)
	}
	if len(all)+len(t.SourceContents) == 0 {
		return nil, fmt.Errorf("nothing matches %q", strings.Join(t.SourcePaths, " "))
	}
	return all, nil
}

func isPattern(text string) bool { return strings.ContainsAny(text, "*?[") }

func matchIn(from source, dir, part string) (found []string) {
	if !isPattern(part) {
		return []string{path.Join(dir, part)}
	}
	for _, name := range from.list(dir) {
		if ok, _ := path.Match(part, name); ok { // The pattern has been checked.
			found = append(found, path.Join(dir, name))
		}
	}
	return found
}

// A copier carries out a transfer.
type copier struct {
	transfer
	source      source
	destination destination
	// path is where the files go, and intoFolder says that it is a folder's.
	path       string
	intoFolder bool
	// permissions is negative if files keep their own.
	permissions int64
	user, group int
}

func (c *copier) prepare(ctx context.Context, sources int) (err error) {
	c.permissions = -1
	if c.mode != "" {
		mode, err := strconv.ParseUint(c.mode, 8, 12)
		if err != nil {
			return fmt.Errorf("--chmod=%s is not supported: write the mode in octal, such as 755", c.mode)
		}
		c.permissions = int64(mode)
	}
	if c.user, c.group, err = c.destination.owner(ctx, c.owner); err != nil {
		return err
	}
	if c.intoFolder, err = c.destination.isFolder(ctx, c.path); err != nil {
		return err
	}
	c.intoFolder = c.intoFolder || strings.HasSuffix(c.DestPath, "/") || path.Base(c.DestPath) == "."
	if sources > 1 && !c.intoFolder {
		return fmt.Errorf("with several sources, the destination must be a folder: write %s/", c.DestPath)
	}
	return nil
}

func (c *copier) copyPath(ctx context.Context, name string) error {
	header, body, err := c.source.open(name)
	if err != nil {
		return err
	}
	if header.Typeflag == tar.TypeDir {
		return c.put(ctx, c.path, func(visit visitor) error { return c.source.walk(name, visit) })
	}
	defer body.Close()
	if c.isAdd && c.isArchive(name) {
		return c.put(ctx, c.path, func(visit visitor) error { return walkArchive(body, visit) })
	}
	return c.copyFile(ctx, path.Base(name), header, body)
}

// isArchive tells by a file's content, as Docker does.
func (c *copier) isArchive(name string) bool {
	_, body, err := c.source.open(name)
	if err != nil {
		return false
	}
	defer body.Close()
	found := false
	_ = walkArchive(body, func(*tar.Header, io.Reader) error { // Any fault past the first entry is met again.
		found = true
		return io.EOF
	})
	return found
}

func (c *copier) copyFile(ctx context.Context, name string, header *tar.Header, body io.Reader) error {
	dir := c.path
	if !c.intoFolder {
		dir, name = path.Split(c.path)
	}
	header.Name = name
	return c.put(ctx, dir, func(visit visitor) error { return visit(header, body) })
}

// put sends all that walk visits to a folder, with the line's owner and mode.
func (c *copier) put(ctx context.Context, dir string, walk func(visitor) error) error {
	if err := c.destination.makeFolder(ctx, dir, c.owner); err != nil {
		return err
	}
	return c.destination.unpack(ctx, dir, func(w *tar.Writer) error {
		return walk(func(from *tar.Header, body io.Reader) error {
			if slices.Contains(strings.Split(from.Name, "/"), "..") {
				return fmt.Errorf(`%q is a path with ".."`, from.Name)
			}
			header := &tar.Header{
				Typeflag: from.Typeflag, Name: path.Join("/", from.Name)[1:], Linkname: from.Linkname, Size: from.Size,
				Mode: from.Mode & 0o7777, ModTime: from.ModTime.Truncate(time.Second), Uid: c.user, Gid: c.group,
			}
			if c.permissions >= 0 {
				header.Mode = c.permissions
			}
			if header.Name == "" {
				return nil
			}
			return errors.Join(ctx.Err(), packInto(w)(header, body))
		})
	})
}
