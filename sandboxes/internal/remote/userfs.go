package remote

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

var _ sandboxes.FileServer = (*Sandbox)(nil)

// Files implements [sandboxes.FileServer].
func (s *Sandbox) Files(root bool) sandboxes.Files { return userFiles{s, root} }

type userFiles struct {
	box  *Sandbox
	root bool
}

// A fileReply is the agent's answer to one file operation.
type fileReply struct {
	*reply
	// done is set once the last record has been read.
	done *wire.Done
}

var errOldAgent = fmt.Errorf("%w: the sandbox was started by a release that had no file operations", sandboxes.ErrUnsupported)

var fileErrors = []sandboxes.FileError{
	sandboxes.ErrNoFile, sandboxes.ErrPermission, sandboxes.ErrReadOnly, sandboxes.ErrExists, sandboxes.ErrNotDirectory,
	sandboxes.ErrIsDirectory, sandboxes.ErrNotRegular, sandboxes.ErrNotEmpty, sandboxes.ErrBadPath, sandboxes.ErrInUse,
	sandboxes.ErrChanged, sandboxes.ErrTooManyWatches, sandboxes.ErrNoAttributes,
}

// next returns the next record, which must be of a kind. After the last it returns io.EOF, or why the operation failed.
func (r *fileReply) next(want wire.Kind) ([]byte, error) {
	if r.done == nil {
		kind, payload, err := r.records.Next()
		switch {
		case err != nil:
			return nil, lost(err)
		case kind == want:
			return payload, nil
		case kind == wire.KindResult:
			return nil, errOldAgent
		case kind != wire.KindDone || wire.Decode(payload, &r.done) != nil || r.done == nil:
			return nil, lost(wire.ErrMalformed)
		}
	}
	switch problem := sandboxes.FileError(r.done.Problem); {
	case problem == "":
		return nil, io.EOF
	case problem == wire.ProblemDiskFull:
		return nil, sandboxes.ErrDiskFull
	case slices.Contains(fileErrors, problem):
		return nil, problem
	}
	return nil, sandboxes.ErrFailed
}

// end reads the last record.
func (r *fileReply) end() error {
	if _, err := r.next(wire.KindInfo); err == nil {
		return lost(wire.ErrMalformed)
	} else if err != io.EOF { //nolint:errorlint // next does not wrap it.
		return err
	}
	return nil
}

// entry reads an Info record. If there are no more, ok is false.
func (r *fileReply) entry() (_ sandboxes.Entry, ok bool, _ error) {
	payload, err := r.next(wire.KindInfo)
	if err == io.EOF { //nolint:errorlint // next does not wrap it.
		return sandboxes.Entry{}, false, nil
	} else if err != nil {
		return sandboxes.Entry{}, false, err
	}
	var info wire.Info
	if wire.Decode(payload, &info) != nil {
		return sandboxes.Entry{}, false, lost(wire.ErrMalformed)
	}
	entry, err := entryOf(info)
	return entry, err == nil, err
}

// first reads the Info record that a reply begins with.
func (r *fileReply) first() (sandboxes.Entry, error) {
	entry, ok, err := r.entry()
	if err == nil && !ok {
		err = lost(wire.ErrMalformed)
	}
	return entry, err
}

func entryOf(info wire.Info) (sandboxes.Entry, error) {
	const longestWord = 128
	name, attributes, size := string(info.Path), map[string]string{}, 0
	for key, value := range info.Attributes {
		attributes[key] = string(value)
		size += len(key) + len(value)
	}
	isClean := name == "/" || path.IsAbs(name) && isLocal(name[1:])
	if !isClean || info.Size < 0 || len(info.Target) > maxPath+1 || size > wire.MaxAttributeBytes ||
		max(len(info.Owner), len(info.Group), len(info.Version)) > longestWord {
		return sandboxes.Entry{}, lost(wire.ErrMalformed)
	}
	return sandboxes.Entry{
		Path: name, Type: typeName(info.Mode), Size: info.Size, Mode: info.Mode & 0o7777, Owner: info.Owner, Group: info.Group,
		Modified: time.Unix(0, info.Modified), Target: string(info.Target), TargetType: typeName(info.TargetMode), Version: info.Version,
		Attributes: attributes,
	}, nil
}

// typeName goes by the type bits of a mode on Linux.
func typeName(mode uint32) string {
	switch mode >> 12 {
	case 0:
		return ""
	case 0o10:
		return "file"
	case 0o04:
		return "directory"
	case 0o12:
		return "symlink"
	}
	return "other"
}

func (f userFiles) encode(name string, request wire.Files) ([]byte, error) {
	if !path.IsAbs(name) || request.Do == wire.DoMove && !path.IsAbs(string(request.To)) {
		return nil, sandboxes.ErrBadPath
	}
	request.Path, request.Root = []byte(name), f.root
	return wire.Encode(wire.KindFiles, request), nil
}

func (f userFiles) call(ctx context.Context, name string, request wire.Files, handle func(*fileReply) error) error {
	record, err := f.encode(name, request)
	if err != nil {
		return err
	}
	return f.box.call(ctx, record, func(r *reply) error { return handle(&fileReply{reply: r}) })
}

// one performs an operation that is answered with one entry. If content is not nil, it is sent first.
func (f userFiles) one(
	ctx context.Context, name string, request wire.Files, content io.Reader,
) (entry sandboxes.Entry, created bool, err error) {
	err = f.call(ctx, name, request, func(r *fileReply) (err error) {
		if content != nil {
			if err := r.send(content); err != nil {
				return err
			}
		}
		if entry, err = r.first(); err != nil {
			return err
		}
		if err := r.end(); err != nil {
			return err
		}
		created = r.done.Created
		return nil
	})
	return entry, created, err
}

func (f userFiles) Resolve(ctx context.Context, name string, follow bool) (string, error) {
	entry, _, err := f.one(ctx, name, wire.Files{Do: wire.DoResolve, Follow: follow}, nil)
	return entry.Path, err
}

func (f userFiles) Stat(ctx context.Context, name string) (sandboxes.Entry, error) {
	entry, _, err := f.one(ctx, name, wire.Files{Do: wire.DoStat}, nil)
	return entry, err
}

func (f userFiles) Write(
	ctx context.Context, name string, options sandboxes.WriteOptions, content io.Reader,
) (sandboxes.Entry, bool, error) {
	request := wire.Files{
		Do: wire.DoWrite, Mode: uint32(options.Mode.Perm()), KeepMode: options.Mode&sandboxes.KeepMode != 0,
		Version: options.Version, Attributes: map[string][]byte{},
	}
	for key, value := range options.Attributes {
		request.Attributes[key] = []byte(value)
	}
	return f.one(ctx, name, request, content)
}

func (f userFiles) Mkdir(ctx context.Context, name string, mode fs.FileMode) (sandboxes.Entry, bool, error) {
	return f.one(ctx, name, wire.Files{Do: wire.DoMkdir, Mode: uint32(mode.Perm())}, nil)
}

func (f userFiles) Move(ctx context.Context, name, to string) (sandboxes.Entry, error) {
	entry, _, err := f.one(ctx, name, wire.Files{Do: wire.DoMove, To: []byte(to)}, nil)
	return entry, err
}

func (f userFiles) Remove(ctx context.Context, name string, recursive bool) error {
	return f.call(ctx, name, wire.Files{Do: wire.DoRemove, Recursive: recursive}, (*fileReply).end)
}

func (f userFiles) List(ctx context.Context, name string, page sandboxes.Page) (listing sandboxes.Listing, err error) {
	request := wire.Files{Do: wire.DoList, Depth: page.Depth, Skip: page.Skip, Limit: page.Limit}
	err = f.call(ctx, name, request, func(r *fileReply) (err error) {
		if listing.Folder, err = r.first(); err != nil {
			return err
		}
		for below := strings.TrimSuffix(listing.Folder.Path, "/") + "/"; ; {
			entry, ok, err := r.entry()
			switch {
			case err != nil:
				return err
			case !ok:
				listing.More = r.done.More && len(listing.Entries) > 0
				return nil
			// A client may save what is listed, so a name must not lead elsewhere.
			case len(listing.Entries) == page.Limit || !strings.HasPrefix(entry.Path, below) || entry.Path == below:
				return lost(wire.ErrMalformed)
			}
			listing.Entries = append(listing.Entries, entry)
		}
	})
	return listing, err
}

func (f userFiles) Read(ctx context.Context, name string, visit func(sandboxes.Entry, io.Reader) error) error {
	return f.call(ctx, name, wire.Files{Do: wire.DoRead}, func(r *fileReply) error {
		entry, err := r.first()
		if err != nil {
			return err
		}
		return visit(entry, &fileContent{from: r})
	})
}

// fileContent yields the Data records of a reply.
type fileContent struct {
	from *fileReply
	left []byte
}

func (c *fileContent) Read(p []byte) (n int, err error) {
	if len(c.left) == 0 {
		if c.left, err = c.from.next(wire.KindData); err != nil {
			return 0, err
		} else if len(c.left) == 0 {
			return 0, lost(wire.ErrMalformed)
		}
	}
	n = copy(p, c.left)
	c.left = c.left[n:]
	return n, nil
}

func (f userFiles) Watch(ctx context.Context, name string, recursive bool) (sandboxes.Watcher, error) {
	record, err := f.encode(name, wire.Files{Do: wire.DoWatch, Recursive: recursive})
	if err != nil {
		return nil, err
	}
	defer f.box.unthrottle()()
	r, err := f.box.open(record)
	if err != nil {
		return nil, err
	}
	w := &watcher{from: &fileReply{reply: r}}
	detach := context.AfterFunc(ctx, func() { r.Close() })
	folder, err := w.from.first()
	if !detach() {
		err = context.Cause(ctx)
	}
	if err != nil {
		r.Close()
		return nil, err
	}
	w.folder = folder.Path
	return w, nil
}

type watcher struct {
	from   *fileReply
	folder string
}

func (w *watcher) Folder() string { return w.folder }

func (w *watcher) Close() error { return w.from.Close() }

func (w *watcher) Next() (sandboxes.Change, error) {
	payload, err := w.from.next(wire.KindChange)
	if err != nil {
		return sandboxes.Change{}, err
	}
	var sent wire.Change
	err = wire.Decode(payload, &sent)
	change := sandboxes.Change{Type: sent.Type, Path: string(sent.Path)}
	switch {
	case err == nil && change.Type == "overflow":
		return sandboxes.Change{Type: change.Type}, nil
	case err != nil || !isLocal(change.Path) || !slices.Contains([]string{"create", "write", "remove", "rename", "chmod"}, change.Type):
		return sandboxes.Change{}, lost(wire.ErrMalformed)
	case sent.Info != nil:
		entry, err := entryOf(*sent.Info)
		change.Entry = &entry
		return change, err
	}
	return change, nil
}
