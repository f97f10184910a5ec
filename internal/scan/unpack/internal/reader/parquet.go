package reader

import (
	"errors"
	"io"
	"math/big"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/parquet-go/parquet-go"
	thrift "github.com/parquet-go/parquet-go/format"

	"github.com/sluice-run/sluice/internal/scan/unpack/internal/format"
)

// A columnGroup is the leaves that repeat together, and so have as many values
// each: the top level of the file, or the elements of one list or map.
type columnGroup struct {
	name   string
	isMap  bool
	leaves []*parquet.Column
	header []string
}

func readParquet(out *output, in *io.SectionReader) error {
	file, err := parquet.OpenFile(in, in.Size(),
		parquet.SkipPageIndex(true), parquet.SkipBloomFilters(true), parquet.ReadBufferSize(16<<10))
	if err != nil {
		if strings.Contains(err.Error(), "DecryptionConfig") { // The library has no error value for it.
			return format.ReasonEncrypted
		}
		return err
	}
	metadata := file.Metadata()
	out.line("metadata", metadata.CreatedBy)
	for _, entry := range metadata.KeyValueMetadata {
		out.line("metadata", entry.Key+": "+entry.Value)
	}
	top := &columnGroup{name: "rows"}
	for _, group := range top.gather(file.Root(), nil, []*columnGroup{top}) {
		table := out.table(group.name, group.header)
		for _, rows := range file.RowGroups() {
			if err := group.read(table, rows.ColumnChunks()); err != nil {
				return err
			}
		}
	}
	return nil
}

// gather puts the leaves below a node into this group, or into new ones, which it appends to groups.
func (g *columnGroup) gather(node *parquet.Column, path []string, groups []*columnGroup) []*columnGroup {
	for _, child := range node.Columns() {
		childPath, group := path, g
		isWrapper := (child.Repeated() && !child.Leaf() && len(node.Columns()) == 1 && len(path) > 0) ||
			(node.Repeated() && slices.Contains([]string{"element", "item"}, child.Name()))
		if !isWrapper {
			childPath = append(slices.Clip(path), child.Name())
		}
		if child.Repeated() {
			fields := child.Columns()
			isMap := len(fields) > 0 && fields[0].Name() == "key" && fields[0].Leaf()
			group = &columnGroup{name: strings.Join(childPath, "."), isMap: isMap}
			groups = append(groups, group)
		}
		if child.Leaf() {
			group.leaves = append(group.leaves, child)
			group.header = append(group.header, strings.Join(childPath, "."))
		}
		groups = group.gather(child, childPath, groups)
	}
	return groups
}

func (g *columnGroup) read(table *table, chunks []parquet.ColumnChunk) error {
	columns := make([]*columnReader, len(g.leaves))
	for i, leaf := range g.leaves {
		if codec := leaf.Compression(); codec != nil && codec.String() == "UNSUPPORTED" {
			return format.ReasonCompression
		}
		columns[i] = &columnReader{pages: chunks[leaf.Index()].Pages(), text: parquetText(table.out, g.name, leaf.Type())}
		defer columns[i].pages.Close()
	}
	cells := make([]string, len(columns))
	for {
		ended := 0
		for i, column := range columns {
			var err error
			if cells[i], err = column.next(); errors.Is(err, io.EOF) {
				ended++
			} else if err != nil {
				return err
			}
		}
		if ended == len(columns) {
			break
		}
		table.row(cells)
		if g.isMap {
			for _, value := range cells[1:] {
				table.out.pair(g.name, cells[0], value)
			}
		}
	}
	// A categorical column keeps the values of rows that were filtered out.
	for i, column := range columns {
		clear(cells)
		for index, used := range column.used {
			if !used {
				cells[i] = column.text(column.dictionary.Index(int32(index)))
				table.row(cells)
			}
		}
	}
	return nil
}

// A columnReader gives the values of one column chunk in turn.
type columnReader struct {
	pages parquet.Pages
	text  func(parquet.Value) string

	page   parquet.Page
	values parquet.ValueReader
	buffer [128]parquet.Value
	unread []parquet.Value

	dictionary parquet.Dictionary
	used       []bool // for each entry of the dictionary
}

func (c *columnReader) next() (string, error) {
	for len(c.unread) == 0 {
		if c.values == nil {
			if err := c.nextPage(); err != nil {
				return "", err
			}
		}
		n, err := c.values.ReadValues(c.buffer[:])
		c.unread = c.buffer[:n]
		if errors.Is(err, io.EOF) {
			c.values = nil
		} else if err != nil {
			return "", err
		}
	}
	value := c.unread[0]
	c.unread = c.unread[1:]
	if value.IsNull() {
		return "", nil
	}
	return c.text(value), nil
}

func (c *columnReader) nextPage() (err error) {
	parquet.Release(c.page)
	if c.page, err = c.pages.ReadPage(); err != nil {
		return err
	}
	c.values = c.page.Values()
	if dictionary := c.page.Dictionary(); dictionary != nil {
		if c.dictionary == nil {
			c.dictionary, c.used = dictionary, make([]bool, dictionary.Len())
		}
		indexes := c.page.Data()
		for _, index := range indexes.Int32() {
			c.used[index] = true
		}
	}
	return nil
}

// parquetText returns how to write the values of a column. A time is never written as a number, which could pass for a card.
func parquetText(out *output, table string, t parquet.Type) func(parquet.Value) string {
	var logical thrift.LogicalTypeValue
	if lt := t.LogicalType(); lt != nil {
		logical = lt.Value
	}
	switch logical := logical.(type) {
	case *thrift.DecimalType:
		return func(v parquet.Value) string { return formatDecimal(unscaled(v), int(logical.Scale)) }
	case *thrift.DateType:
		return func(v parquet.Value) string { return time.Unix(v.Int64()*86400, 0).UTC().Format(time.DateOnly) }
	case *thrift.TimestampType:
		perSecond := map[string]int64{"MILLIS": 1e3, "MICROS": 1e6, "NANOS": 1e9}[logical.Unit.String()]
		return func(v parquet.Value) string { return time.Unix(v.Int64()/perSecond, 0).UTC().Format(time.DateTime) }
	case *thrift.UUIDType:
		return func(v parquet.Value) string { return formatUUID(v.ByteArray()) }
	case *thrift.TimeType, *thrift.Float16Type:
		return func(parquet.Value) string { return "" } // These have no room for a secret.
	case *thrift.IntType:
		if !logical.IsSigned && logical.BitWidth == 64 {
			return func(v parquet.Value) string { return strconv.FormatUint(v.Uint64(), 10) }
		}
		if !logical.IsSigned {
			return func(v parquet.Value) string { return strconv.FormatUint(uint64(v.Uint32()), 10) }
		}
	}
	return func(v parquet.Value) string {
		switch v.Kind() {
		case parquet.ByteArray, parquet.FixedLenByteArray:
			return out.cell(table, v.ByteArray())
		case parquet.Double:
			return formatFloat(v.Double(), 64)
		case parquet.Float:
			return formatFloat(float64(v.Float()), 32)
		case parquet.Int96: // Spark's timestamp: the nanosecond, and then the Julian day
			const unixEpoch = 2440588
			return time.Unix((int64(v.Int96()[2])-unixEpoch)*86400, 0).UTC().Format(time.DateOnly)
		default:
			return v.String()
		}
	}
}

// unscaled returns the digits of a decimal, which is an integer or big-endian two's complement.
func unscaled(v parquet.Value) *big.Int {
	switch v.Kind() {
	case parquet.Int32:
		return big.NewInt(int64(v.Int32()))
	case parquet.Int64:
		return big.NewInt(v.Int64())
	default:
		b := v.ByteArray()
		n := new(big.Int).SetBytes(b)
		if len(b) > 0 && b[0] >= 0x80 {
			n.Sub(n, new(big.Int).Lsh(big.NewInt(1), uint(8*len(b))))
		}
		return n
	}
}

// formatDecimal leaves out the zeros at the end of a fraction.
func formatDecimal(n *big.Int, scale int) string {
	if scale <= 0 {
		return n.String()
	}
	unit := new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(scale)), nil)
	text := new(big.Rat).SetFrac(n, unit).FloatString(scale)
	return strings.TrimSuffix(strings.TrimRight(text, "0"), ".")
}
