package reader

import (
	"bufio"
	"io"
	"math/big"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/ipc"

	"github.com/sluice-run/sluice/internal/scan/unpack/internal/wire"
)

func readArrowFile(out *output, in *io.SectionReader) error {
	file, err := ipc.NewFileReader(in, ipc.WithBodySizeLimit(in.Size()))
	if err != nil {
		return err
	}
	defer file.Close()
	w := newArrowWriter(out, file.Schema())
	for i := range file.NumRecords() {
		batch, err := file.RecordBatch(i)
		if err != nil {
			return err
		}
		w.batch(batch)
	}
	return nil
}

func readArrowStream(out *output, file *io.SectionReader) error {
	in := bufio.NewReaderSize(file, wire.MaxData)
	stream, err := ipc.NewReader(in, ipc.WithBodySizeLimit(file.Size()))
	if err != nil {
		return err
	}
	defer stream.Release()
	w := newArrowWriter(out, stream.Schema())
	for stream.Next() {
		w.batch(stream.RecordBatch())
	}
	if err := stream.Err(); err != nil {
		return err
	}
	if rest, _ := in.Peek(1); len(rest) > 0 {
		return out.file("", in)
	}
	return nil
}

// An arrowWriter writes record batches as tables. The fields of a struct become
// columns, and the elements of a list or map become a table of their own.
type arrowWriter struct {
	out *output
	// dictionaries holds the dictionary that was last written for each column.
	dictionaries map[string]arrow.ArrayData
}

// An arrowColumn is a name, and the text of each row.
type arrowColumn struct {
	name string
	text func(row int) string
}

func newArrowWriter(out *output, schema *arrow.Schema) *arrowWriter {
	out.line("metadata", schema.String()) // It has the names, and the metadata of the fields.
	for key, value := range schema.Metadata().ToMap() {
		out.line("metadata", key+": "+value)
	}
	return &arrowWriter{out: out, dictionaries: map[string]arrow.ArrayData{}}
}

func (w *arrowWriter) batch(batch arrow.RecordBatch) {
	var columns []arrowColumn
	for i, values := range batch.Columns() {
		columns = append(columns, w.columns(batch.ColumnName(i), values)...)
	}
	w.table("rows", columns, int(batch.NumRows()))
}

func (w *arrowWriter) table(name string, columns []arrowColumn, rows int) {
	if len(columns) == 0 {
		return
	}
	cells := make([]string, len(columns))
	for i, column := range columns {
		cells[i] = column.name
	}
	table := w.out.table(name, cells)
	for row := range rows {
		for i, column := range columns {
			cells[i] = column.text(row)
		}
		table.row(cells)
	}
}

// nested writes values that do not line up with the rows of their parent.
func (w *arrowWriter) nested(name string, values arrow.Array) {
	w.table(name, w.columns(name, values), values.Len())
}

// columns returns the flat columns of an array, and writes the rest of it at once.
func (w *arrowWriter) columns(name string, values arrow.Array) (columns []arrowColumn) {
	switch a := values.(type) {
	case array.ExtensionArray:
		return w.columns(name, a.Storage())
	case *array.Struct:
		for i, field := range a.DataType().(*arrow.StructType).Fields() {
			columns = append(columns, w.columns(name+"."+field.Name, a.Field(i))...)
		}
	case *array.Map:
		w.pairs(name, a.Keys(), a.Items())
	case array.ListLike:
		w.nested(name, a.ListValues())
	case array.Union:
		for i := range a.NumFields() {
			w.nested(name, a.Field(i))
		}
	case *array.RunEndEncoded:
		w.nested(name, a.Values())
	case *array.Dictionary: // All of it, since it keeps the values of rows that were filtered out.
		if data := a.Dictionary().Data(); w.dictionaries[name] != data {
			w.dictionaries[name] = data
			w.nested(name, a.Dictionary())
		}
	default:
		text := w.text(name, values)
		return []arrowColumn{{name, func(row int) string {
			if values.IsNull(row) {
				return ""
			}
			return text(row)
		}}}
	}
	return columns
}

func (w *arrowWriter) pairs(name string, keys, items arrow.Array) {
	keyColumns := w.columns(name+".key", keys)
	columns := append(keyColumns, w.columns(name+".value", items)...) //nolint:gocritic // keyColumns stays a prefix.
	w.table(name, columns, keys.Len())
	if len(keyColumns) != 1 {
		return
	}
	for row := range keys.Len() {
		for _, value := range columns[1:] {
			w.out.pair(name, columns[0].text(row), value.text(row))
		}
	}
}

func (w *arrowWriter) text(name string, values arrow.Array) func(row int) string {
	switch a := values.(type) {
	case interface{ Value(int) []byte }:
		return func(row int) string { return w.out.cell(name, a.Value(row)) }
	case interface{ Value(int) string }:
		return func(row int) string { return w.out.cell(name, []byte(a.Value(row))) }
	case *array.Float64:
		return func(row int) string { return formatFloat(a.Value(row), 64) }
	case *array.Float32:
		return func(row int) string { return formatFloat(float64(a.Value(row)), 32) }
	case *array.Decimal64:
		scale := int(a.DataType().(arrow.DecimalType).GetScale())
		return func(row int) string { return formatDecimal(big.NewInt(int64(a.Value(row))), scale) }
	case *array.Decimal128:
		scale := int(a.DataType().(arrow.DecimalType).GetScale())
		return func(row int) string { return formatDecimal(a.Value(row).BigInt(), scale) }
	case *array.Decimal256:
		scale := int(a.DataType().(arrow.DecimalType).GetScale())
		return func(row int) string { return formatDecimal(a.Value(row).BigInt(), scale) }
	case *array.Timestamp: // In UTC, since the host may not know the column's time zone.
		unit := a.DataType().(*arrow.TimestampType).Unit
		return func(row int) string { return a.Value(row).ToTime(unit).Format(time.DateTime) }
	case *array.Null:
		return func(int) string { return "" }
	default:
		return values.ValueStr
	}
}
