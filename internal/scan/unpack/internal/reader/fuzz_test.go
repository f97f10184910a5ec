package reader

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-run/sluice/internal/scan/unpack/internal/wire"
)

// collect returns all that write sends.
func collect(write func(*output)) string {
	var text strings.Builder
	out := newOutput(func(m wire.Message) { text.Write(m.Data) })
	write(out)
	out.flush()
	return text.String()
}

// Whatever is in a page, the carver loses no text: what it does not take for a row, it gives raw.
func FuzzCarver(f *testing.F) {
	f.Add([]byte("\x0D\x00\x00\x00\x00\x02\x00\x00"), []byte("\x00\x00\x00\x12\x13\x23Ana"))
	f.Add([]byte("\x0D\x00\x10\x00\x00\x00\x10\x00"), []byte("\x12\x01\x04\x00\x13\x23Ana"))
	f.Fuzz(func(t *testing.T, header, before []byte) {
		const value = "~~~~~~~~~~~"
		page := slices.Concat(before, []byte(value), make([]byte, 512))
		text := collect(func(out *output) {
			columns := []string{"id", "name", "note"}
			table := &sqlTable{columns: columns, types: []string{"INTEGER", "TEXT", "TEXT"}, csv: out.table("t", columns)}
			(&carver{out: out, tables: []*sqlTable{table}, page: page}).carve(0, len(page))
			(&carver{out: out, tables: []*sqlTable{table}, page: slices.Concat(header, page)}).gaps(0)
		})
		// Only the first column can hold a number, which has up to eight bytes.
		if !strings.Contains(text, "~") {
			t.Errorf("the value is lost in %q", text)
		}
	})
}

func FuzzPDFObjects(f *testing.F) {
	f.Add([]byte("a (nested) \\ text"), []byte("1 0 obj<</Filter/FlateDecode/Length 2/Type/Metadata>>stream\r\nab\r\nendstream endobj<FE"))
	f.Fuzz(func(t *testing.T, value, after []byte) {
		value = append([]byte("v"), value...)
		escaped := strings.NewReplacer(`\`, `\\`, "(", `\(`, ")", `\)`, "\n", `\n`, "\r", `\r`).Replace(string(value))
		text := collect(func(out *output) { readPDFObjects(out, slices.Concat([]byte("<</Title("+escaped+")>>"), after)) })
		if !bytes.Contains([]byte(text), slices.Concat([]byte("Title: "), value)) {
			t.Errorf("the title is lost in %q", text)
		}
	})
}
