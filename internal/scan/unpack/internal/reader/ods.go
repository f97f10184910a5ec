package reader

import (
	"cmp"
	"encoding/xml"
	"strconv"
	"strings"
)

// An odsContent reads the sheets of an OpenDocument spreadsheet.
type odsContent struct {
	sheet *sheet

	column, repeat int
	// stored is the cell's value, and shown is its text, which a number format may have rounded.
	stored string
	shown  []byte
	// paragraphs counts the open paragraphs.
	paragraphs int
	inCell     bool
}

func (o *odsContent) start(e xml.StartElement) bool {
	switch e.Name.Local {
	case "table-row":
		o.column = 0
	case "table-cell", "covered-table-cell":
		o.endParagraph()
		o.inCell = true
		o.stored = cmp.Or(fullNumber(attribute(e, "value")), attribute(e, "date-value"), attribute(e, "string-value"))
		repeat, _ := strconv.Atoi(attribute(e, "number-columns-repeated")) // It is mostly left out.
		o.repeat = min(max(repeat, 1), maxColumns)
		o.sheet.loose(attribute(e, "formula"))
	case "annotation": // A comment on the cell is not its value.
		o.inCell = false
	case "p":
		o.paragraphs++
	case "s", "tab":
		o.shown = append(o.shown, ' ')
	case "line-break":
		o.shown = append(o.shown, '\n')
	default:
		return false
	}
	return true
}

func (o *odsContent) text(text []byte) bool {
	if o.paragraphs > 0 {
		o.shown = append(o.shown, text...)
	}
	return o.paragraphs > 0
}

func (o *odsContent) end(name string) {
	switch name {
	case "p":
		o.paragraphs--
		o.endParagraph()
	case "annotation":
		o.inCell = true
	case "table-cell", "covered-table-cell":
		o.endCell()
	case "table-row":
		o.sheet.endRow()
	case "table":
		*o.sheet = sheet{out: o.sheet.out, name: o.sheet.name}
	case "document-content":
		o.sheet.loose(string(o.shown))
	}
}

func (o *odsContent) endParagraph() {
	if o.inCell {
		o.shown = append(o.shown, '\n')
		return
	}
	o.sheet.loose(string(o.shown))
	o.shown = o.shown[:0]
}

func (o *odsContent) endCell() {
	shown := strings.TrimSpace(string(o.shown))
	value := cmp.Or(o.stored, shown)
	if fullNumber(shown) != value {
		o.sheet.loose(shown)
	}
	if value != "" {
		for i := range min(o.repeat, max(maxColumns-o.column, 1)) {
			o.sheet.set(o.column+i, value)
		}
	}
	o.column += o.repeat
	o.stored, o.shown, o.inCell = "", o.shown[:0], false
}
