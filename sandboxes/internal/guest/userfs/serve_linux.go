package userfs

import (
	"errors"
	"io"

	"golang.org/x/sys/unix"

	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

var (
	errNotRegular = errors.New("not a regular file")
	errChanged    = errors.New("the file has changed")
	errTooMany    = errors.New("too many folders")
	errPageFull   = errors.New("the page is full")
)

// A call is one operation.
type call struct {
	wire.Files
	stream io.ReadWriter
	// out holds the records that have not been sent yet.
	out  []byte
	done wire.Done
}

var operations = map[string]func(*call) error{
	wire.DoResolve: (*call).resolve, wire.DoStat: (*call).stat, wire.DoList: (*call).list, wire.DoRead: (*call).read,
	wire.DoWrite: (*call).write, wire.DoMkdir: (*call).mkdir, wire.DoMove: (*call).move, wire.DoRemove: (*call).remove,
	wire.DoWatch: (*call).watch,
}

// Serve carries out a request, and answers it. Any number may be served at once. hasRoot says that programs may become root.
func Serve(request wire.Files, stream io.ReadWriter, hasRoot bool) {
	c := &call{Files: request, stream: stream}
	err := wire.ErrMalformed
	if request.Root && !hasRoot {
		err = unix.EPERM
	} else if operation := operations[request.Do]; operation != nil {
		err = operation(c)
	}
	c.done.Problem = problemOf(err)
	c.add(wire.KindDone, c.done)
	_ = c.flush() // It fails only if the host has stopped listening.
}

// Changes reports whether a request may change files.
func Changes(request wire.Files) bool {
	return request.Do == wire.DoWrite || request.Do == wire.DoMkdir || request.Do == wire.DoMove || request.Do == wire.DoRemove
}

var problems = map[error]string{
	unix.ENOENT: "no-such-file", unix.EACCES: "permission", unix.EPERM: "permission", unix.EROFS: "read-only",
	unix.EEXIST: "exists", unix.ENOTDIR: "not-a-directory", unix.EISDIR: "is-a-directory", unix.ENOTEMPTY: "not-empty",
	unix.ELOOP: "bad-path", unix.ENAMETOOLONG: "bad-path", unix.EINVAL: "bad-path", unix.EBUSY: "in-use",
	unix.ENOSPC: wire.ProblemDiskFull, unix.EDQUOT: wire.ProblemDiskFull, unix.EFBIG: wire.ProblemDiskFull,
	errNotRegular: "not-regular", errChanged: "changed", errTooMany: "too-many-watches",
	unix.EOPNOTSUPP: "no-attributes",
}

func problemOf(err error) string {
	if err == nil {
		return ""
	}
	for ; err != nil; err = errors.Unwrap(err) {
		if problem, ok := problems[err]; ok {
			return problem
		}
	}
	return "failed"
}

func (c *call) add(kind wire.Kind, message any) { c.out = append(c.out, wire.Encode(kind, message)...) }

func (c *call) flush() error {
	_, err := c.stream.Write(c.out)
	c.out = c.out[:0]
	return err
}

// at runs do at the request's path, with its rights.
func (c *call) at(how int, do func(place) error) error {
	return withRights(c.Root, func() error {
		p, err := resolve(string(c.Path), how)
		if err != nil {
			return err
		}
		defer p.close()
		return do(p)
	})
}

func (c *call) describe(p place) error {
	info, err := describe(p)
	if err == nil {
		c.add(wire.KindInfo, info)
	}
	return err
}

func (c *call) resolve() error {
	how := 0
	if c.Follow {
		how = followLast
	}
	var found string
	err := c.at(how, func(p place) error {
		found = p.path
		return nil
	})
	if missing, ok := errors.AsType[missingFolder](err); ok {
		found, err = missing.path, nil
	}
	if err == nil {
		c.add(wire.KindInfo, wire.Info{Path: []byte(found)})
	}
	return err
}

func (c *call) stat() error { return c.at(0, c.describe) }

func (c *call) list() error {
	err := c.at(followLast, func(top place) error {
		if err := c.describe(top); err != nil {
			return err
		}
		return c.listBelow(top, c.Depth)
	})
	if c.done.More = errors.Is(err, errPageFull); c.done.More {
		return nil
	}
	return err
}

func (c *call) listBelow(folder place, depth int) error {
	return folder.each(func(p place) error {
		switch {
		case len(p.path) >= unix.PathMax: // No program could open it by that name either.
			return nil
		case c.Skip > 0:
			c.Skip--
		case c.Limit == 0:
			return errPageFull
		case c.describe(p) == nil:
			c.Limit--
		}
		// What is not a folder, or is one that may not be read, has nothing more to list.
		if depth > 1 && errors.Is(c.listBelow(p, depth-1), errPageFull) {
			return errPageFull
		}
		return nil
	})
}

func (c *call) read() error {
	var fd int
	var stat unix.Stat_t
	err := c.at(followLast, func(p place) (err error) {
		if fd, stat, err = p.openContent(unix.O_RDONLY, unix.S_IFREG); err == nil {
			c.add(wire.KindInfo, infoOf(p, &stat))
		}
		return err
	})
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	// A file that grows is read as far as it went. One of the kernel's own has no size, and is read to its end.
	left := stat.Size
	if left == 0 {
		left = 1 << 62
	}
	for buf := make([]byte, min(left, wire.MaxChunk)); left > 0; {
		n, err := unix.Read(fd, buf[:min(left, wire.MaxChunk)])
		if errors.Is(err, unix.EINTR) {
			continue
		} else if n == 0 || errors.Is(err, unix.EAGAIN) {
			return nil
		} else if err != nil {
			return err
		}
		left -= int64(n)
		c.out = wire.Append(c.out, wire.KindData, buf[:n])
		if len(c.out) >= wire.MaxChunk {
			if err := c.flush(); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *call) mkdir() error {
	return c.at(followLast|makeFolders, func(p place) error {
		if stat, err := p.stat(); err == nil && typeOf(&stat) == unix.S_IFDIR {
			return c.describe(p)
		}
		if err := unix.Mkdirat(p.dir, p.name, 0o700); err != nil {
			return err
		}
		c.done.Created = true
		if err := setFolderMode(p, c.Mode); err != nil {
			return err
		}
		return c.describe(p)
	})
}

func setFolderMode(p place, mode uint32) error {
	fd, _, err := p.openContent(unix.O_RDONLY, unix.S_IFDIR)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return unix.Fchmod(fd, mode&modeBits)
}
