package remote

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

const maxPath = 4095

var errShrank = fmt.Errorf("%w: a file shrank while it was being read", fs.ErrInvalid)

// WriteFile implements [sandboxes.Sandbox].
func (s *Sandbox) WriteFile(ctx context.Context, name string, mode fs.FileMode, content io.Reader) error {
	dir, rel := sandboxes.WorkDir, path.Clean(name)
	if rest, ok := strings.CutPrefix(rel, sandboxes.HomeDir+"/"); ok {
		dir, rel = sandboxes.HomeDir, rest
	}
	if !isLocal(rel) {
		return fmt.Errorf("%w: %.200q is not a file in the working or home folder", fs.ErrInvalid, name)
	}
	write := wire.Write{Dir: dir, Path: []byte(rel), Mode: uint32(mode.Perm()), KeepMode: mode&sandboxes.KeepMode != 0}
	request := wire.Encode(wire.KindWrite, write)
	err := s.call(ctx, request, func(r *reply) error {
		if err := r.send(content); err != nil {
			// Any record but data fails the write. Its result comes once the part that was written is gone.
			_, _ = r.Write(wire.Append(nil, wire.KindResult, nil))
			_ = r.success()
			return err
		}
		return r.success()
	})
	if errors.Is(err, sandboxes.ErrLost) && s.measure().OOMKills > 0 {
		err = fmt.Errorf("%w: files are kept in memory, and these need more than %d MB: raise memory_mb (%w)",
			fs.ErrInvalid, s.limits.MemoryMB, sandboxes.ErrLost)
	}
	if err != nil {
		return fmt.Errorf("writing %.200q: %w", name, err)
	}
	return nil
}

// send passes on a file's content as Data records and an empty one. It fails only if reading does.
func (r *reply) send(content io.Reader) error {
	var record []byte
	write := func(chunk []byte) (int, error) {
		record = wire.Append(record[:0], wire.KindData, chunk)
		return r.Write(record)
	}
	// If a write fails the agent has given up, and its result says why.
	readErr, writeErr := feed(content, write)
	if readErr == nil && writeErr == nil {
		_, _ = write(nil)
	}
	return readErr
}

// Collect implements [sandboxes.Sandbox].
func (s *Sandbox) Collect(ctx context.Context, globs []string, visit func(sandboxes.File, io.Reader) error) error {
	files, more, err := s.list(ctx, globs)
	if err != nil {
		return err
	}
	for _, file := range files {
		if file.Size == 0 {
			err = visit(file, strings.NewReader(""))
		} else {
			err = s.read(ctx, file, visit)
		}
		if err != nil {
			return err
		}
	}
	if more {
		return faultError(wire.FaultTooManyFiles)
	}
	return nil
}

// read visits a file as it is now, which a background process may have changed
// since it was listed. The window keeps one that visit does not read from being sent.
func (s *Sandbox) read(ctx context.Context, file sandboxes.File, visit func(sandboxes.File, io.Reader) error) error {
	return s.call(ctx, wire.Encode(wire.KindRead, wire.Read{Path: []byte(file.Path)}), func(r *reply) error {
		kind, payload, err := r.records.Next()
		if err != nil {
			return lost(err)
		}
		var result wire.Result
		if kind == wire.KindResult && wire.Decode(payload, &result) == nil && result.Fault != 0 {
			if result.Fault == wire.FaultBadPath {
				return nil // it is gone
			}
			return faultError(result.Fault)
		}
		var now wire.File
		if kind != wire.KindFile || wire.Decode(payload, &now) != nil || now.Size < 0 {
			return lost(wire.ErrMalformed)
		}
		file.Size = now.Size
		return visit(file, &exactly{r, file.Size})
	})
}

// list returns the files that match, and whether there are more than a list holds.
func (s *Sandbox) list(ctx context.Context, globs []string) (files []sandboxes.File, more bool, err error) {
	var request wire.List
	for _, glob := range globs {
		clean := path.Clean(glob)
		if !isLocal(clean) || !doublestar.ValidatePattern(clean) {
			return nil, false, fmt.Errorf("%w: %.200q is not a glob within the working folder", fs.ErrInvalid, glob)
		}
		request.Globs = append(request.Globs, clean)
	}
	if len(globs) == 0 {
		return nil, false, nil
	}
	err = s.call(ctx, wire.Encode(wire.KindList, request), func(r *reply) error {
		last := ""
		result, err := r.until(func(kind wire.Kind, payload []byte) error {
			var f wire.File
			if kind != wire.KindFile || wire.Decode(payload, &f) != nil || len(files) == wire.MaxFiles {
				return lost(wire.ErrMalformed)
			}
			file := sandboxes.File{Path: string(f.Path), Mode: fs.FileMode(f.Mode) & (fs.ModeType | fs.ModePerm), Size: f.Size}
			// A client saves what comes back, so a name that it did not ask for could replace a file of its own.
			asked := slices.ContainsFunc(request.Globs, func(glob string) bool { return doublestar.MatchUnvalidated(glob, file.Path) })
			if !asked || !isLocal(file.Path) || file.Path <= last || file.Size < 0 || file.Mode.IsDir() {
				return lost(wire.ErrMalformed)
			}
			if !file.Mode.IsRegular() {
				file.Size = 0
			}
			files, last = append(files, file), file.Path
			return nil
		})
		more = result.Fault == wire.FaultTooManyFiles
		if err != nil || more {
			return err
		}
		return faultError(result.Fault)
	})
	return files, more, err
}

// isLocal reports whether a path is clean and names something below its folder.
func isLocal(name string) bool {
	return name == path.Clean(name) && len(name) <= maxPath && !strings.ContainsRune(name, 0) &&
		name != "." && name != ".." && !strings.HasPrefix(name, "../") && !path.IsAbs(name)
}

// exactly yields the number of bytes that was announced, or an error.
type exactly struct {
	from io.Reader
	left int64
}

func (e *exactly) Read(p []byte) (int, error) {
	if e.left == 0 {
		return 0, io.EOF
	}
	n, err := e.from.Read(p[:min(int64(len(p)), e.left)])
	e.left -= int64(n)
	if err == io.EOF {
		return n, errShrank
	}
	return n, lost(err)
}
