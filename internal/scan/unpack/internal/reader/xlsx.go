package reader

import (
	"encoding/xml"
	"strconv"

	"github.com/sluice-run/sluice/internal/scan/unpack/internal/format"
)

// An xlsx holds the strings that a workbook's sheets share.
type xlsx struct {
	out     *output
	strings []string
	used    []bool
}

func (x *xlsx) writeUnusedStrings() {
	for i, text := range x.strings {
		if !x.used[i] {
			x.out.line(format.SharedStrings, text)
		}
	}
}

// An xlsxPart reads a sheet or the shared strings.
type xlsxPart struct {
	*xlsx
	sheet *sheet

	row, column int
	cellType    string
	inValue     bool
	value       []byte
}

func (x *xlsxPart) start(e xml.StartElement) bool {
	switch e.Name.Local {
	case "row":
		row, _ := strconv.Atoi(attribute(e, "r")) // The number is optional.
		if row > x.row+1 {
			x.sheet.endRow() // Empty rows are left out.
		}
		x.row, x.column = row, -1
	case "c":
		x.cellType = attribute(e, "t")
		x.column = columnOf(attribute(e, "r"), x.column+1)
	case "v", "t":
		x.inValue = true
	default:
		return false
	}
	return true
}

// columnOf returns the column of a reference such as "AB12", counting from 0.
func columnOf(reference string, otherwise int) int {
	column := 0
	for _, c := range reference[:min(len(reference), 3)] {
		if c >= 'A' && c <= 'Z' {
			column = column*26 + int(c-'A') + 1
		}
	}
	if column == 0 {
		return otherwise
	}
	return column - 1
}

func (x *xlsxPart) text(text []byte) bool {
	if x.inValue {
		x.value = append(x.value, text...)
	}
	return x.inValue
}

func (x *xlsxPart) end(name string) {
	switch name {
	case "v", "t":
		x.inValue = false
		return
	case "si":
		x.strings = append(x.strings, string(x.value))
		x.used = append(x.used, false)
	case "c":
		x.sheet.set(x.column, x.cell(string(x.value)))
	case "row":
		x.sheet.endRow()
		fallthrough
	case "worksheet", "sst":
		x.sheet.loose(string(x.value))
	default:
		return
	}
	x.value = x.value[:0]
}

func (x *xlsxPart) cell(value string) string {
	switch x.cellType {
	case "s":
		if i, err := strconv.Atoi(value); err == nil && i >= 0 && i < len(x.strings) {
			x.used[i] = true
			return x.strings[i]
		}
	case "", "n":
		return fullNumber(value)
	}
	return value
}
