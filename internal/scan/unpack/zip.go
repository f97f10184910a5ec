package unpack

import (
	"archive/zip"
	"cmp"
	"compress/bzip2"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/sluice-run/sluice/internal/scan/unpack/internal/format"
)

// maxDirectory bounds the memory that a zip file's list of members can take.
const maxDirectory = 32 << 20

// Compression methods that Python's zipfile and 7-Zip write, beside store and deflate.
const (
	methodBzip2 = 12
	methodZstd  = 93
	methodXZ    = 95
)

func (w *walker) zip(path string, at *io.SectionReader) {
	rationed := &rationed{r: at, left: maxDirectory}
	archive, err := zip.NewReader(rationed, at.Size())
	if err != nil && !errors.Is(err, zip.ErrInsecurePath) {
		w.text(path, io.NewSectionReader(at, 0, at.Size()))
		if rationed.left < 0 {
			w.opaque(path, Limit)
		} else {
			w.damaged(path)
		}
		return
	}
	rationed.lifted = true
	archive.RegisterDecompressor(methodBzip2, func(r io.Reader) io.ReadCloser { return io.NopCloser(bzip2.NewReader(r)) })

	kind := workbookFormat(archive)
	for _, f := range archive.File {
		if !w.admit(path) {
			return
		}
		if !kind.IsSheetPart(f.Name) || isEncrypted(f) {
			w.zipMember(inside(path, f.Name), f, at.Size())
		}
	}
	if kind != format.Zip {
		w.readInChild(path, kind, at)
	}
	w.text(path, between(at, archive.File))
}

// workbookFormat tells spreadsheets from other zip files.
func workbookFormat(archive *zip.Reader) format.Format {
	const odsType = "application/vnd.oasis.opendocument.spreadsheet"
	for _, f := range archive.File {
		switch f.Name {
		case "xl/workbook.xml":
			return format.XLSX
		case "mimetype":
			if r, err := f.Open(); err == nil {
				mediaType, _ := io.ReadAll(io.LimitReader(r, int64(len(odsType)))) // Damage is reported when the member is walked.
				r.Close()
				if string(mediaType) == odsType {
					return format.ODS
				}
			}
			return format.Zip
		}
	}
	return format.Zip
}

func isEncrypted(f *zip.File) bool { return f.Flags&1 != 0 }

func (w *walker) zipMember(path string, f *zip.File, size int64) {
	if isEncrypted(f) {
		w.opaque(path, Encrypted)
		return
	}
	if f.CompressedSize64 == 0 {
		return
	}
	read := func(use func(io.Reader)) bool {
		// Members can share their data, and data can unpack to nothing.
		if !w.spend(int64(min(f.CompressedSize64, uint64(size)))) {
			w.exhaust(path)
			return false
		}
		r, err := openMember(f)
		switch {
		case errors.Is(err, zip.ErrAlgorithm):
			w.opaque(path, Compression)
		case err != nil:
			w.damaged(path)
		default:
			defer r.Close()
			w.bounded(path, r, use)
		}
		return err == nil && !w.stopped()
	}
	if read(func(r io.Reader) { w.file(path, r, nil) }) && strings.HasSuffix(f.Name, ".xml") {
		read(func(r io.Reader) { w.text(path, newXMLText(r)) })
	}
}

// openMember leaves zstd and xz as they are, to be recognised and opened like any such file.
func openMember(f *zip.File) (io.ReadCloser, error) {
	if f.Method == methodZstd || f.Method == methodXZ {
		raw, err := f.OpenRaw()
		return io.NopCloser(raw), err
	}
	return f.Open()
}

// between returns all of a zip file that is not a member's data, with a line
// break for each member. That is its names, comments and extra fields, and
// anything that the directory does not own up to.
func between(at *io.SectionReader, files []*zip.File) io.Reader {
	type extent struct{ from, size int64 }
	var data []extent
	for _, f := range files {
		if from, err := f.DataOffset(); err == nil && from < at.Size() {
			data = append(data, extent{from, int64(min(f.CompressedSize64, uint64(at.Size()-from)))})
		}
	}
	slices.SortFunc(data, func(a, b extent) int { return cmp.Compare(a.from, b.from) })
	var parts []io.Reader
	var pos int64
	for _, e := range append(data, extent{from: at.Size()}) {
		if e.from > pos {
			parts = append(parts, io.NewSectionReader(at, pos, e.from-pos), strings.NewReader("\n"))
		}
		pos = max(pos, e.from+e.size)
	}
	// In the raw bytes a name runs into the fields around it, so it comes clean too.
	for _, f := range files {
		parts = append(parts, strings.NewReader(f.Name+"\n"+f.Comment+"\n"))
	}
	return io.MultiReader(parts...)
}

// rationed fails once more than some bytes have been read, until it is lifted.
type rationed struct {
	r      io.ReaderAt
	left   int64
	lifted bool
}

func (r *rationed) ReadAt(p []byte, off int64) (int, error) {
	if r.left -= int64(len(p)); r.left < 0 && !r.lifted {
		return 0, errors.New("the directory is too large")
	}
	return r.r.ReadAt(p, off)
}
