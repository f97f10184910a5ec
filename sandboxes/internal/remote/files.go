package remote

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

const maxPath = 4095

// WriteFile implements [sandboxes.Sandbox].
func (s *Sandbox) WriteFile(ctx context.Context, name string, mode fs.FileMode, content io.Reader) error {
	dir, rel := sandboxes.WorkDir, path.Clean(name)
	if rest, ok := strings.CutPrefix(rel, sandboxes.HomeDir+"/"); ok {
		dir, rel = sandboxes.HomeDir, rest
	}
	if !isLocal(rel) {
		return fmt.Errorf("%w: %.200q is not a file in the working or home folder", fs.ErrInvalid, name)
	}
	request := wire.Encode(wire.KindWrite, wire.Write{Dir: dir, Path: []byte(rel), Mode: uint32(mode.Perm())})
	err := s.call(ctx, request, func(r *reply) error {
		var record []byte
		send := func(chunk []byte) (int, error) {
			record = wire.Append(record[:0], wire.KindData, chunk)
			return r.Write(record)
		}
		// If a write fails the agent has given up, and its result says why.
		readErr, writeErr := feed(content, send)
		if readErr != nil {
			return readErr
		} else if writeErr == nil {
			_, _ = send(nil)
		}
		return r.success()
	})
	if err != nil {
		return fmt.Errorf("writing %.200q: %w", name, err)
	}
	return nil
}

// Collect implements [sandboxes.Sandbox].
func (s *Sandbox) Collect(ctx context.Context, globs []string, visit func(sandboxes.File, io.Reader) error) error {
	files, err := s.list(ctx, globs)
	if err != nil {
		return err
	}
	for _, file := range files {
		if file.Size == 0 {
			err = visit(file, strings.NewReader(""))
		} else {
			// The window keeps a file that visit does not read from being sent.
			err = s.call(ctx, wire.Encode(wire.KindRead, wire.Read{Path: []byte(file.Path)}), func(r *reply) error {
				return visit(file, &exactly{r, file.Size})
			})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *Sandbox) list(ctx context.Context, globs []string) (files []sandboxes.File, err error) {
	var request wire.List
	for _, glob := range globs {
		clean := path.Clean(glob)
		if !isLocal(clean) || !doublestar.ValidatePattern(clean) {
			return nil, fmt.Errorf("%w: %.200q is not a glob within the working folder", fs.ErrInvalid, glob)
		}
		request.Globs = append(request.Globs, clean)
	}
	if len(globs) == 0 {
		return nil, nil
	}
	err = s.call(ctx, wire.Encode(wire.KindList, request), func(r *reply) error {
		last := ""
		result, err := r.until(func(kind wire.Kind, payload []byte) error {
			var f wire.File
			if kind != wire.KindFile || wire.Decode(payload, &f) != nil || len(files) == wire.MaxFiles {
				return lost(wire.ErrMalformed)
			}
			file := sandboxes.File{Path: string(f.Path), Mode: fs.FileMode(f.Mode) & (fs.ModeType | fs.ModePerm), Size: f.Size}
			if !isLocal(file.Path) || file.Path <= last || file.Size < 0 || file.Mode.IsDir() {
				return lost(wire.ErrMalformed)
			}
			if !file.Mode.IsRegular() {
				file.Size = 0
			}
			files, last = append(files, file), file.Path
			return nil
		})
		if err != nil {
			return err
		}
		return faultError(result.Fault)
	})
	return files, err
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
	return n, lost(err)
}
