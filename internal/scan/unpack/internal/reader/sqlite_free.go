package reader

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice-run/sluice/internal/scan/unpack/internal/format"
	"github.com/sluice-run/sluice/internal/scan/unpack/internal/wire"
)

// Deleted rows stay in the free space of a database, where no query reaches.

var be = binary.BigEndian

// readFreeSpace reads the free pages, the gaps in the other pages, and whatever follows the last page.
func readFreeSpace(out *output, file *io.SectionReader, tables []*sqlTable) error {
	const headerSize = 100
	header := make([]byte, headerSize)
	if _, err := file.ReadAt(header, 0); err != nil {
		return err
	}
	size := int64(be.Uint16(header[16:]))
	if size == 1 {
		size = 1 << 16
	}
	pages := file.Size() / size
	if counted := int64(be.Uint32(header[28:])); counted > 0 && bytes.Equal(header[24:28], header[92:96]) {
		pages = min(pages, counted)
	}
	free, err := freePages(file, size, be.Uint32(header[32:]))
	if err != nil {
		return err
	}
	c := &carver{out: out, tables: tables, page: make([]byte, size)}
	in := bufio.NewReaderSize(io.NewSectionReader(file, 0, file.Size()), wire.MaxData)
	for number := int64(1); number <= pages; number++ {
		if _, err := io.ReadFull(in, c.page); err != nil {
			return err
		}
		switch {
		case free[uint32(number)]:
			c.carve(0, len(c.page))
		case number == 1:
			c.gaps(headerSize)
		default:
			c.gaps(0)
		}
	}
	if pages*size < file.Size() {
		return out.file("", in)
	}
	return nil
}

// freePages follows the free list, in which each trunk page names the next and some leaves.
func freePages(file io.ReaderAt, size int64, trunk uint32) (map[uint32]bool, error) {
	free := map[uint32]bool{}
	page := make([]byte, size)
	for ; trunk != 0; trunk = be.Uint32(page) {
		if _, err := file.ReadAt(page, int64(trunk-1)*size); err != nil {
			return nil, err
		}
		leaves := int64(be.Uint32(page[4:]))
		if free[trunk] || 8+4*leaves > size {
			return nil, format.ReasonCorrupt
		}
		free[trunk] = true
		for i := range leaves {
			free[be.Uint32(page[8+4*i:])] = true
		}
	}
	return free, nil
}

// A carver finds rows in the free space of a page. A row's values are stored with nothing
// between them, so in the raw bytes one would hide the next, and a number would not show.
type carver struct {
	out    *output
	tables []*sqlTable
	page   []byte
	types  []uint64
}

// gaps carves the space before a b-tree page's cells, and the freeblocks between them.
func (c *carver) gaps(start int) {
	header := c.page[start:]
	pointers := start + 8
	switch header[0] {
	case 2, 5: // interior pages
		pointers += 4
	case 10, 13: // leaves
	default:
		return
	}
	cells := int(be.Uint16(header[5:]))
	if cells == 0 {
		cells = 1 << 16
	}
	c.carve(pointers+2*int(be.Uint16(header[3:])), min(cells, len(c.page)))
	for end, block := 0, int(be.Uint16(header[1:])); block > end && block+4 <= len(c.page); block = int(be.Uint16(c.page[block:])) {
		end = block + int(be.Uint16(c.page[block+2:]))
		c.carve(block, min(end, len(c.page)))
		end = max(end, block)
	}
}

// carve writes the rows that it finds in page[from:to] to their tables, and gives the other bytes as they are.
func (c *carver) carve(from, to int) {
	raw := from
	for at := from; at < to; {
		end := c.rowAt(at, to)
		if end == 0 {
			at++
			continue
		}
		c.raw(raw, at)
		at, raw = end, end
	}
	c.raw(raw, to)
}

func (c *carver) raw(from, to int) {
	if from < to {
		c.out.line("free space", string(bytes.Trim(c.page[from:to], "\x00")))
	}
}

// rowAt writes the row that starts at an offset and returns its end, or returns 0.
func (c *carver) rowAt(at, to int) int {
	blockEnd := c.freeblockEnd(at)
	if c.page[at] == 0 && blockEnd == 0 {
		return 0
	}
	end := 0
	for _, t := range c.tables { // Tables of one shape cannot be told apart, so each gets the row.
		found := c.intactRow(t, at, to)
		if found == 0 && blockEnd > 0 {
			found = c.overwrittenRow(t, at+4, min(blockEnd, to), blockEnd)
		}
		if found > 0 && (end == 0 || found < end) {
			end = found
		}
	}
	return end
}

// freeblockEnd returns the end of the freeblock whose header is at an offset, or 0 if there can be none.
func (c *carver) freeblockEnd(at int) int {
	if at+4 > len(c.page) {
		return 0
	}
	next, end := int(be.Uint16(c.page[at:])), at+int(be.Uint16(c.page[at+2:]))
	if end <= at+4 || end > len(c.page) || (next != 0 && (next < end || next >= len(c.page))) {
		return 0
	}
	return end
}

// intactRow reads a record that starts with the size of its header.
func (c *carver) intactRow(t *sqlTable, at, to int) int {
	size, n := varint(c.page[at:to])
	if size < uint64(len(t.columns)+1) || size > uint64(3*len(t.columns)+2) {
		return 0
	}
	c.types = c.types[:0]
	body, length := c.readTypes(t, at+n, to)
	if body == 0 || body != at+int(size) {
		return 0
	}
	return c.write(t, body, length)
}

// overwrittenRow reads a record whose cell lost its first four bytes to a freeblock's header. They
// held the payload's size, the row id, the header's size and, if those were short, the first column's type.
func (c *carver) overwrittenRow(t *sqlTable, at, to, blockEnd int) int {
	// Freed neighbours merge into one block, and each keeps the header that it had.
	endsCell := func(end int) bool { return end == blockEnd || c.freeblockEnd(end) == blockEnd || c.startsCell(end) }
	c.types = c.types[:0]
	if body, length := c.readTypes(t, at, to); body > 0 && endsCell(body+length) {
		if end := c.write(t, body, length); end > 0 {
			return end
		}
	}
	c.types = append(c.types[:0], 0)
	body, length := c.readTypes(t, at, to)
	for first := 0; body > 0 && first < 128 && body+length+first <= to; first++ {
		if !endsCell(body + length + first) {
			continue
		}
		c.types[0] = uint64(13 + 2*first)
		if i := slices.Index(integerSizes[:], first); i >= 0 && !isTextType(t.types[0]) {
			c.types[0] = uint64(i)
		}
		return c.write(t, body, length+first)
	}
	return 0
}

// startsCell reports whether a whole cell starts at an offset: its size, a row id, and a record of that size.
func (c *carver) startsCell(at int) bool {
	size, n := varint(c.page[at:])
	_, m := varint(c.page[at+n:])
	record := c.page[at+n+m:]
	headerSize, next := varint(record)
	if m == 0 || size > uint64(len(record)) || headerSize < 2 || headerSize > size {
		return false
	}
	total := headerSize
	for header := record[next:headerSize]; len(header) > 0 && total <= size; header = header[n:] {
		var serial uint64
		if serial, n = varint(header); n == 0 {
			return false
		}
		total += uint64(serialSize(serial))
	}
	return total == size
}

// readTypes reads the serial types that c.types lacks. It returns where the values start
// and how long they are, or zeros if they do not suit the table or do not fit.
func (c *carver) readTypes(t *sqlTable, at, to int) (body, length int) {
	for len(c.types) < len(t.columns) && at < to {
		serial, n := varint(c.page[at:to])
		isNumber := serial > 0 && serial < 10
		if n == 0 || serial == 10 || serial == 11 || (isNumber && isTextType(t.types[len(c.types)])) {
			return 0, 0
		}
		at += n
		length += serialSize(serial)
		if at+length > to {
			return 0, 0
		}
		c.types = append(c.types, serial)
	}
	if len(c.types) < len(t.columns) {
		return 0, 0
	}
	return at, length
}

// write adds the row that c.types describes and returns its end, or returns 0 if it is not plausible.
func (c *carver) write(t *sqlTable, body, length int) int {
	if length < 4 {
		return 0
	}
	cells := make([]string, len(c.types))
	blobs := map[int][]byte{}
	for i, serial := range c.types {
		value := c.page[body : body+serialSize(serial)]
		body += len(value)
		switch {
		case serial >= 13 && serial%2 == 1:
			if !isText(value) {
				return 0
			}
			cells[i] = string(value)
		case serial >= 12:
			if t.types[i] != "" && !strings.Contains(t.types[i], "BLOB") {
				return 0
			}
			blobs[i] = value
		case serial == 7:
			cells[i] = formatFloat(math.Float64frombits(be.Uint64(value)), 64)
		case len(value) > 0:
			n := int64(int8(value[0]))
			for _, b := range value[1:] {
				n = n<<8 | int64(b)
			}
			cells[i] = strconv.FormatInt(n, 10)
		}
	}
	for i, blob := range blobs { // Later writes may have damaged a file in it, so it is not opened.
		if isText(blob) {
			cells[i] = string(blob)
		} else {
			c.out.line("free space", string(blob))
		}
	}
	t.csv.row(cells)
	return body
}

// integerSizes holds the size of a value for the serial types of null and the integers.
var integerSizes = [...]int{0, 1, 2, 3, 4, 6, 8}

func serialSize(serial uint64) int {
	switch {
	case serial < uint64(len(integerSizes)):
		return integerSizes[serial]
	case serial == 7:
		return 8
	case serial < 12:
		return 0
	default:
		return int(serial-12) / 2
	}
}

func isTextType(declared string) bool {
	return strings.Contains(declared, "TEXT") || strings.Contains(declared, "CHAR") || strings.Contains(declared, "CLOB")
}

// varint reads one of SQLite's integers, of up to four bytes. It returns zeros if there is none.
func varint(b []byte) (value uint64, size int) {
	for i, c := range b[:min(len(b), 4)] {
		value = value<<7 | uint64(c&0x7F)
		if c < 0x80 {
			return value, i + 1
		}
	}
	return 0, 0
}
