package dispatch

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"slices"

	"golang.org/x/text/encoding/unicode"

	innerv1 "github.com/sluice-run/sluice/internal/proto/sluice/inner/v1"
	"github.com/sluice-run/sluice/internal/refusal"
	"github.com/sluice-run/sluice/internal/request"
	"github.com/sluice-run/sluice/internal/scan"
	"github.com/sluice-run/sluice/internal/scan/marker"
	"github.com/sluice-run/sluice/internal/scan/unpack"
	"github.com/sluice-run/sluice/internal/spool"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/stages/dispatch/internal/release"
)

const (
	toArtifact = "artifact"
	// maxRestored is the size of the largest file in which masked values are put back.
	maxRestored = 64 << 20
	// A session remembers this many masked lines of the files that were read, and this many of one file.
	maxMaskedLines, maxMaskedLinesOfFile = 16 << 10, 1 << 10
)

// writeFiles puts the request's files in the working directory. If one is refused, none is written.
func (r *run) writeFiles(ctx context.Context) error {
	restored := map[string]*spool.Spool{}
	for _, file := range r.request.Files {
		text, err := r.restore(ctx, file, func() ([]byte, error) { return r.readFile(ctx, file.Path) })
		if err != nil {
			return err
		}
		if text == nil {
			continue
		}
		if restored[file.Path], err = spool.New(bytes.NewReader(text)); err != nil {
			return err
		}
		defer restored[file.Path].Close()
	}
	for _, file := range r.request.Files {
		content, err := r.content(ctx, file)
		if err != nil {
			return err
		}
		if text := restored[file.Path]; text != nil {
			content = text.Reader()
		}
		mode, keep := request.Mode(file)
		if keep {
			mode |= sandboxes.KeepMode
		}
		if err := r.box.WriteFile(ctx, file.Path, mode, content); err != nil {
			return err
		}
	}
	return nil
}

// content returns a file's bytes as they were sent.
func (r *run) content(ctx context.Context, file *sluicev1.File) (io.Reader, error) {
	if file.GetObject() == "" {
		return bytes.NewReader(request.Content(file)), nil
	}
	return r.Store.Objects.Read(ctx, r.x.Tenant, file.GetObject())
}

// restore returns a file with the real values in place of the markers that a
// read gave, or nil if it is to be written as it was sent. readCurrent gives the text that it replaces.
func (r *run) restore(ctx context.Context, file *sluicev1.File, readCurrent func() ([]byte, error)) ([]byte, error) {
	if r.live == nil && r.request.Repo == nil && len(r.request.Volumes) == 0 {
		return nil, nil // The working directory is empty.
	}
	content, err := r.content(ctx, file)
	if err != nil {
		return nil, err
	}
	buffered := bufio.NewReader(content)
	mark, _ := buffered.Peek(2) // Reading reports a failure again.
	isUTF16 := string(mark) == "\xff\xfe" || string(mark) == "\xfe\xff"
	content = buffered
	if isUTF16 {
		content = unicode.UTF16(unicode.LittleEndian, unicode.ExpectBOM).NewDecoder().Reader(buffered)
	}
	written, hasMarker, err := readMarked(content)
	if err != nil || !hasMarker {
		return nil, err
	}
	current, err := readCurrent()
	if err != nil {
		return nil, err
	}
	if len(current) > 0 && max(len(current), len(written)) > maxRestored {
		return nil, maskedWrite(file.Path,
			"it has a redaction marker, and values are put back only in files of up to %d MiB", maxRestored>>20)
	}
	text, err := r.putBack(ctx, file.Path, current, written)
	switch {
	case errors.Is(err, release.ErrTooManyFindings), errors.Is(err, release.ErrOutOfTime):
		return nil, maskedWrite(file.Path, "%v", err)
	case err != nil || bytes.Equal(text, written):
		return nil, err
	case isUTF16:
		return nil, maskedWrite(file.Path, "it is UTF-16, and masked values are put back only in the encoding that they were read in")
	}
	return text, nil
}

// putBack aligns what was written with the masked form of the file as it is now.
func (r *run) putBack(ctx context.Context, path string, current, written []byte) ([]byte, error) {
	before, err := r.dlp.Survey(ctx, toArtifact, path, current)
	if err != nil {
		return nil, err
	}
	restored := marker.Restore(current, before.Edits, written)
	after, err := r.dlp.Survey(ctx, toArtifact, path, restored.Text)
	if err != nil {
		return nil, err
	}

	// Any other marker is only a mention, and is written as it is.
	standsForValue := func(m marker.Marker) bool {
		isMasked := func(f scan.Finding) bool { return f.Class == m.Class && f.Action != scan.Allow }
		wasRead := false
		r.withState(func(state *innerv1.SessionState) { wasRead = slices.Contains(state.MaskedLines, lineHash(m)) })
		return wasRead || slices.ContainsFunc(before.Findings, isMasked)
	}
	lost, found := marker.Replacing(restored.Unmatched, before.Findings, after.Findings)
	if i := slices.IndexFunc(restored.Unmatched, standsForValue); i >= 0 {
		lost, found = restored.Unmatched[i], true
	}
	if found {
		return nil, maskedWrite(path, "on line %d, [REDACTED:%s] cannot be matched with certainty to a value in that file as it is now. "+
			"Read the file again, and leave each marker once among the lines around it", lost.Line, lost.Class)
	}
	for _, value := range restored.Values {
		if !after.Masks(int64(value.From), int64(value.To)) {
			return nil, maskedWrite(path, "after this edit DLP would no longer know the masked value on line %d. "+
				"Keep the name or header that goes with it", value.Line)
		}
	}
	return restored.Text, nil
}

func maskedWrite(path, format string, args ...any) error {
	const advice = "To copy, move or rename what is masked, edit the file inside the sandbox, as with sed"
	return refusal.New(sluicev1.Status_STATUS_DENIED, "dlp", "masked-write", "%s was not written: %s. %s",
		path, fmt.Sprintf(format, args...), advice)
}

// readMarked returns the start of a text, one byte past maxRestored at most, and whether any of it has a marker.
func readMarked(content io.Reader) (start []byte, hasMarker bool, err error) {
	const sniffed, longestMarker = 8 << 10, 80
	if start, err = io.ReadAll(io.LimitReader(content, sniffed)); err != nil || !unpack.IsPlain(start) {
		return nil, false, err
	}
	if start, err = io.ReadAll(io.LimitReader(io.MultiReader(bytes.NewReader(start), content), maxRestored+1)); err != nil {
		return nil, false, err
	}
	for part := start; len(marker.Find(part)) == 0; {
		overlap := part[max(len(part)-longestMarker, 0):]
		part, err = io.ReadAll(io.MultiReader(bytes.NewReader(overlap), io.LimitReader(content, 1<<20)))
		if err != nil || len(part) == len(overlap) {
			return nil, false, err
		}
	}
	return start, true, nil
}

// readFile returns a text file of the working directory, one byte past maxRestored at most, or nil if there is none.
func (r *run) readFile(ctx context.Context, path string) (text []byte, err error) {
	err = r.box.Collect(ctx, []string{request.Literal(path)}, func(_ sandboxes.File, content io.Reader) (err error) {
		text, err = io.ReadAll(io.LimitReader(content, maxRestored+1))
		return err
	})
	if !unpack.IsPlain(text) {
		return nil, err
	}
	return text, err
}

// rememberMasked notes the masked lines of a file that a session has released.
// Their markers are then known to stand for values, even once those have moved or gone.
func (r *run) rememberMasked(masked io.Reader) error {
	if r.live == nil {
		return nil
	}
	text, err := io.ReadAll(io.LimitReader(masked, maxRestored))
	markers := marker.Find(text)
	r.withState(func(state *innerv1.SessionState) {
		for _, m := range markers[:min(len(markers), maxMaskedLinesOfFile)] {
			state.MaskedLines = append(state.MaskedLines, lineHash(m))
		}
		state.MaskedLines = slices.Delete(state.MaskedLines, 0, max(len(state.MaskedLines)-maxMaskedLines, 0))
	})
	return err
}

func lineHash(m marker.Marker) uint64 {
	hash := fnv.New64a()
	hash.Write(m.Context)
	return hash.Sum64()
}
