package gitpush

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	"github.com/sluice-run/sluice/internal/scan/unpack"
	"github.com/sluice-run/sluice/stages/dispatch/egress/gitpack"
)

// maxCompareBytes bounds the earlier versions of one file that are held as a
// set of lines. A file whose past is larger is scanned whole.
const maxCompareBytes = 16 << 20

func (r *Review) visitFiles(ctx context.Context, files []change, visit func(Piece) error) error {
	var wanted []gitpack.ID
	for i := range files {
		f := &files[i]
		f.older = f.older[:min(len(f.older), maxOlder)]
		wanted = append(wanted, f.older...)
	}
	if err := r.prefetch(ctx, gitpack.Blob, wanted); err != nil {
		return err
	}
	for _, f := range files {
		if slices.Contains(f.older, f.blob) {
			continue // only moved
		}
		data, err := r.pushed(f.blob, gitpack.Blob)
		if err != nil {
			return err
		}
		piece := Piece{Place: fmt.Sprintf("%s (commit %s)", f.path, f.commit.Short()), Content: data}
		piece.Binary = isBinary(data) || !unpack.IsPlain(data) // A PDF can be all ASCII, and is read only whole.
		if !piece.Binary && len(f.older) > 0 {
			old, err := r.olderLines(ctx, f.older)
			if err != nil {
				return err
			}
			piece.Content = addedLines(data, old)
		}
		if len(piece.Content) > 0 {
			if err := visit(piece); err != nil {
				return err
			}
		}
	}
	return nil
}

// isBinary goes by control characters, which any compressed data has.
func isBinary(data []byte) bool {
	return bytes.IndexByte(data, 0) >= 0 || slices.ContainsFunc(data[:min(len(data), 8000)], func(c byte) bool {
		return c < '\a' || c > '\r' && c < ' ' && c != '\x1b'
	})
}

func (r *Review) olderLines(ctx context.Context, blobs []gitpack.ID) (map[string]bool, error) {
	lines, size := map[string]bool{}, 0
	for _, id := range blobs {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		data, err := r.older(ctx, id, gitpack.Blob)
		if err != nil {
			return nil, err
		}
		if size += len(data); size > maxCompareBytes {
			break
		}
		// Lines of a binary file were scanned as an archive, and not as lines.
		if !isBinary(data) {
			for line := range bytes.Lines(data) {
				lines[string(bare(line))] = true
			}
		}
	}
	return lines, nil
}

// bare drops what a formatter or another system's editor would change.
func bare(line []byte) []byte { return bytes.TrimSpace(bytes.TrimPrefix(line, []byte("\uFEFF"))) }

// addedLines returns the lines of data that are not in old. A PEM block counts
// as one line, since a key that replaces another keeps its first and last lines,
// and a scanner knows it by those.
func addedLines(data []byte, old map[string]bool) []byte {
	var added []byte
	start, end := 0, 0
	inBlock, changed := false, false
	for line := range bytes.Lines(data) {
		end += len(line)
		changed = changed || !old[string(bare(line))]
		if begin, finish := bytes.LastIndex(line, []byte("-----BEGIN ")), bytes.LastIndex(line, []byte("-----END ")); begin != finish {
			inBlock = begin > finish
		}
		if inBlock && end < len(data) {
			continue
		}
		if changed {
			added = append(added, data[start:end]...)
		}
		start, changed = end, false
	}
	return added
}
