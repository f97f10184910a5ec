package remote

import (
	"archive/tar"
	"context"
	"fmt"
	"io"
	"path"
	"strings"
	"time"

	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

// The types of file, as stat gives them on Linux.
const (
	typeMask    = 0o170000
	typeRemoval = 0o020000
	typeFolder  = 0o040000
	typeFile    = 0o100000
	typeLink    = 0o120000
)

// A layerWriter turns the agent's archive of the root into a tar file.
type layerWriter struct {
	to *tar.Writer
	// folder is the one that the next entry is in.
	folder string
	// inFile is set between a file's entry and its end, and left is what remains of its size.
	inFile bool
	left   int64
}

// ExportRoot implements [sandboxes.RootExporter].
func (s *Sandbox) ExportRoot(ctx context.Context, to io.Writer) error {
	if !s.machine.Setup.Sudo {
		return fmt.Errorf("%w: exporting the root of a sandbox that has no root", sandboxes.ErrUnsupported)
	}
	disk := int64(s.limits.DiskMB) << 20
	w := &layerWriter{to: tar.NewWriter(to), folder: "."}
	return s.call(ctx, wire.Encode(wire.KindSave, wire.Save{MaxBytes: disk, Root: true}), func(r *reply) error {
		room := 2*disk + 16<<20
		result, err := r.until(func(kind wire.Kind, payload []byte) error {
			room -= int64(len(payload)) + 512 // That is the size of a tar header.
			if room < 0 {
				return s.tooLarge()
			}
			return w.record(kind, payload)
		})
		switch {
		case err != nil:
			return err
		case result.Fault == wire.FaultDiskFull:
			return s.tooLarge()
		case result.Fault != 0:
			return faultError(result.Fault)
		case w.inFile:
			return lost(wire.ErrMalformed)
		}
		return w.to.Close()
	})
}

func (w *layerWriter) record(kind wire.Kind, payload []byte) error {
	var entry wire.Entry
	switch {
	case kind == wire.KindEntry && !w.inFile && wire.Decode(payload, &entry) == nil:
		return w.entry(entry)
	case kind == wire.KindData && int64(len(payload)) <= w.left:
		w.left -= int64(len(payload))
		_, err := w.to.Write(payload)
		return err
	case kind != wire.KindEnd:
		return lost(wire.ErrMalformed)
	case w.left > 0:
		return fmt.Errorf("a file of the root was cut short while it was exported: %w", io.ErrUnexpectedEOF)
	case w.inFile:
		w.inFile = false
	default:
		w.folder = path.Dir(w.folder)
	}
	return nil
}

func (w *layerWriter) entry(entry wire.Entry) error {
	name := string(entry.Name)
	header := &tar.Header{
		Name: path.Join(w.folder, name), Linkname: string(entry.Target), Mode: int64(entry.Mode & 0o7777),
		ModTime: time.Unix(0, entry.Modified).Truncate(time.Second),
	}
	if name == "" || name == "." || name == ".." || strings.ContainsAny(name, "/\x00") || strings.ContainsRune(header.Linkname, 0) ||
		max(len(header.Name), len(header.Linkname)) > maxPath || entry.Size < 0 {
		return lost(wire.ErrMalformed)
	}
	switch kind := entry.Mode & typeMask; {
	case kind == typeRemoval:
		header = &tar.Header{Name: path.Join(w.folder, ".wh."+name)}
	case kind == typeFolder:
		header.Typeflag, w.folder = tar.TypeDir, header.Name
	case kind == typeLink:
		header.Typeflag = tar.TypeSymlink
	case kind != typeFile:
		return lost(wire.ErrMalformed)
	case entry.Target != nil:
		header.Typeflag = tar.TypeLink
	default:
		header.Size, w.left, w.inFile = entry.Size, entry.Size, true
	}
	if err := w.to.WriteHeader(header); err != nil || !entry.Opaque || header.Typeflag != tar.TypeDir {
		return err
	}
	return w.to.WriteHeader(&tar.Header{Name: path.Join(w.folder, ".wh..wh..opq")})
}
