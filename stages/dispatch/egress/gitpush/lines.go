package gitpush

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"sort"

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
		piece := Piece{Place: fmt.Sprintf("%s (commit %s)", f.path, f.commit.Short()), Path: f.path, Content: data}
		piece.Binary = isBinary(data) || !unpack.IsPlain(data) // A PDF can be all ASCII, and is read only whole.
		if !piece.Binary {
			if piece.Older, err = r.olderTexts(ctx, f.older); err != nil {
				return err
			}
			piece.added = addedLines(data, piece.Older)
			if len(piece.added) == 0 {
				continue
			}
		}
		if err := visit(piece); err != nil {
			return err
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

func (r *Review) olderTexts(ctx context.Context, blobs []gitpack.ID) (texts [][]byte, err error) {
	size := 0
	for _, id := range blobs {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		data, err := r.older(ctx, id, gitpack.Blob)
		if err != nil {
			return nil, err
		}
		size += len(data)
		if size > maxCompareBytes {
			break
		}
		// Lines of a binary file were scanned as an archive, and not as lines.
		if !isBinary(data) {
			texts = append(texts, data)
		}
	}
	return texts, nil
}

// bare drops what a formatter or another system's editor would change.
func bare(line []byte) []byte { return bytes.TrimSpace(bytes.TrimPrefix(line, []byte("\uFEFF"))) }

// A span is a range of bytes.
type span struct{ from, to int }

// addedLines returns the runs of lines in data that no older version has.
func addedLines(data []byte, older [][]byte) (added []span) {
	old := map[string]bool{}
	for _, text := range older {
		for line := range bytes.Lines(text) {
			old[string(bare(line))] = true
		}
	}
	offset := 0
	for line := range bytes.Lines(data) {
		switch last := len(added) - 1; {
		case old[string(bare(line))]:
		case last >= 0 && added[last].to == offset:
			added[last].to += len(line)
		default:
			added = append(added, span{offset, offset + len(line)})
		}
		offset += len(line)
	}
	return added
}

// Adds reports whether a range of a text file touches a line that no older version has.
func (p Piece) Adds(from, to int) bool {
	i := sort.Search(len(p.added), func(i int) bool { return p.added[i].to > from })
	return i < len(p.added) && p.added[i].from < to
}
