package reader

import (
	"archive/zip"
	"bytes"
	"cmp"
	"encoding/xml"
	"errors"
	"io"
	"io/fs"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice-run/sluice/internal/scan/unpack/internal/format"
)

// maxColumns is the width of a sheet, in Excel and in LibreOffice.
const maxColumns = 16384

// readWorkbook reads the members of a spreadsheet that hold its cells. The parent reads the others.
func readWorkbook(out *output, f format.Format, file *io.SectionReader) error {
	archive, err := zip.NewReader(file, file.Size())
	if err != nil && !errors.Is(err, zip.ErrInsecurePath) {
		return err
	}
	book := &xlsx{out: out}
	defer book.writeUnusedStrings()
	for _, sharedStrings := range []bool{true, false} {
		for _, member := range archive.File {
			if !f.IsSheetPart(member.Name) || (member.Name == format.SharedStrings) != sharedStrings {
				continue
			}
			sheet := &sheet{out: out, name: member.Name}
			var handler xmlHandler = &xlsxPart{xlsx: book, sheet: sheet}
			if f == format.ODS {
				handler = &odsContent{sheet: sheet}
			}
			if err := readXML(member, sheet, handler); err != nil {
				if manifest, _ := fs.ReadFile(archive, "META-INF/manifest.xml"); bytes.Contains(manifest, []byte("encryption-data")) {
					return format.ReasonEncrypted
				}
				return err
			}
		}
	}
	return nil
}

// An xmlHandler takes the cells out of a document. Start and text report whether they took all of their token.
type xmlHandler interface {
	start(xml.StartElement) (taken bool)
	text([]byte) (taken bool)
	end(name string)
}

// readXML writes all that the handler does not take, such as formulas and page headers, as loose text.
func readXML(member *zip.File, sheet *sheet, handler xmlHandler) error {
	in, err := member.Open()
	if err != nil {
		return err
	}
	defer in.Close()
	defer sheet.endRow()
	decoder := xml.NewDecoder(in)
	for {
		token, err := decoder.RawToken()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		switch token := token.(type) {
		case xml.StartElement:
			if !handler.start(token) {
				for _, attribute := range token.Attr {
					sheet.loose(attribute.Value)
				}
			}
		case xml.EndElement:
			handler.end(token.Name.Local)
		case xml.CharData:
			if !handler.text(token) {
				sheet.loose(string(token))
			}
		case xml.Comment:
			sheet.loose(string(token))
		}
	}
}

func attribute(e xml.StartElement, name string) string {
	for _, a := range e.Attr {
		if a.Name.Local == name {
			return a.Value
		}
	}
	return ""
}

// A sheet writes rows as tables. Nothing marks a header, so the first row is taken for one. A later
// row of words alone may be the real header, under a title or another table, or it may be data.
// So from there on, rows are written under both.
type sheet struct {
	out   *output
	name  string
	cells []string
	// afterGap reports that an empty row came before this one.
	afterGap bool
	first    *sheetTable
	latest   *sheetTable
}

type sheetTable struct {
	*table
	width, filled int
}

func (s *sheet) loose(text string) { s.out.line(s.name, strings.TrimSpace(text)) }

func (s *sheet) set(column int, value string) {
	if value == "" {
		return
	}
	if column < len(s.cells) || column >= maxColumns { // It is out of place, and is kept all the same.
		column = len(s.cells)
	}
	s.cells = append(s.cells, make([]string, column-len(s.cells))...)
	s.cells = append(s.cells, value)
}

func (s *sheet) endRow() {
	if len(s.cells) == 0 {
		s.afterGap = true
		return
	}
	filled := 0
	for _, cell := range s.cells {
		if cell != "" {
			filled++
		}
	}
	newTable := func() *sheetTable { return &sheetTable{s.out.table(s.name, s.cells), len(s.cells), filled} }
	words := !slices.ContainsFunc(s.cells, isNumber)
	switch {
	case s.first == nil:
		s.first = newTable()
	case words && s.first.filled == 1 && filled > 1: // The first row was a title.
		s.first, s.latest = newTable(), nil
	case words && (s.afterGap || filled > cmp.Or(s.latest, s.first).filled):
		s.latest = newTable()
		s.first.write(s.cells)
	default:
		s.first.write(s.cells)
		if s.latest != nil {
			s.latest.write(s.cells)
		}
	}
	s.cells, s.afterGap = s.cells[:0], false
}

// write fits a row to the header. Cells beyond it are written loose.
func (t *sheetTable) write(cells []string) {
	row := make([]string, t.width)
	for _, cell := range cells[copy(row, cells):] {
		t.out.line(t.key.name, cell)
	}
	t.row(row)
}

func isNumber(cell string) bool {
	_, err := strconv.ParseFloat(cell, 64)
	return err == nil
}

// fullNumber writes out a number that was stored with an exponent.
func fullNumber(stored string) string {
	if !strings.ContainsAny(stored, "eE") {
		return stored
	}
	f, err := strconv.ParseFloat(stored, 64)
	if err != nil {
		return stored
	}
	return formatFloat(f, 64)
}
