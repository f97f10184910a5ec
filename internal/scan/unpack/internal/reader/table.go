package reader

import (
	"bytes"
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/sluice-run/sluice/internal/scan/unpack/internal/format"
)

// longestDigest is the size up to which a binary cell is taken for an id or a hash, and never for a file.
// Among millions of those, some would start with a signature.
const longestDigest = 32

// A table writes rows as CSV under a header line, which the scanner takes as context for the values.
type table struct {
	out     *output
	key     textKey
	tallies []idTally
}

func (o *output) table(name string, header []string) *table {
	o.line("names", strings.Join(header, "\n")) // They are scanned even if no row follows.
	fields := make([]string, len(header))
	for i, column := range header {
		fields[i] = csvField(column)
	}
	key := textKey{name, strings.Join(fields, ",") + "\n"}
	if o.tallies[key] == nil {
		o.tallies[key] = make([]idTally, len(header))
	}
	return &table{out: o, key: key, tallies: o.tallies[key]}
}

// row adds a row, which has a cell for each column.
func (t *table) row(cells []string) {
	empty := true
	for _, cell := range cells {
		empty = empty && cell == ""
		if strings.ContainsAny(cell, "\"\n") { // It may be a document, such as JSON, which CSV's quoting would disguise.
			t.out.line(t.key.name, cell)
		}
	}
	if empty {
		return
	}
	t.out.add(t.key, func(text *bytes.Buffer) {
		for i, cell := range cells {
			if i > 0 {
				text.WriteByte(',')
			}
			text.WriteString(csvField(cell))
			t.tallies[i].add(cell, text.Len())
		}
	})
}

// pair adds an entry of a map, whose key is the context of its value.
func (o *output) pair(name, key, value string) {
	if value != "" {
		o.line(name, key+": "+value)
	}
}

func csvField(cell string) string {
	if strings.ContainsAny(cell, ",\"\r\n") {
		return `"` + strings.ReplaceAll(cell, `"`, `""`) + `"`
	}
	return cell
}

// cell returns the bytes of a cell if they are text. Otherwise it sends them on by themselves, and returns nothing.
func (o *output) cell(table string, value []byte) string {
	f := format.Binary
	if len(value) > longestDigest {
		f = format.Sniff(value)
	} else if isText(value) {
		f = format.Text
	}
	switch {
	case f == format.Text:
		return string(value)
	case f.IsContainer():
		_ = o.file(table, bytes.NewReader(value)) // A bytes.Reader cannot fail.
	default:
		o.line(table+" (binary)", string(value))
		o.uninspected(f.Reason())
	}
	return ""
}

func isText(b []byte) bool {
	for _, c := range b {
		if c < ' ' && c != '\t' && c != '\n' && c != '\r' {
			return false
		}
	}
	return utf8.Valid(b)
}

func formatUUID(b []byte) string {
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}

// formatFloat writes all the digits of a number that could be a card or an id.
func formatFloat(f float64, bits int) string {
	if size := math.Abs(f); size >= 1 && size < 1e21 {
		return strconv.FormatFloat(f, 'f', -1, bits)
	}
	return strconv.FormatFloat(f, 'g', -1, bits)
}
