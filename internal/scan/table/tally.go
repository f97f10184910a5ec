package table

import (
	"bytes"
	"hash/crc32"
	"math/bits"
	"slices"
)

const (
	// TallyContext is how much text before a number tells its column.
	TallyContext = 240
	// maxTallies is how many columns are counted at once.
	maxTallies = 64
	// enoughFailures is how many numbers of a column must fail their checksum before one that passes is put down to chance.
	enoughFailures = 9
	// tallyWindow is how many of a column's last numbers count.
	tallyWindow = 63
)

// Tally counts, column by column, the long numbers that pass their checksum. One random number in
// ten does, so a column in which nine in ten fail holds ids or measurements. It needs no header.
type Tally struct{ columns []tally }

type tally struct {
	key  uint32
	last int64 // where its last number starts
	// passes has a bit for each of its last numbers, of which there are count.
	passes uint64
	count  int
	// heading is a hash of the last line of text that came before one of its numbers.
	heading uint32
}

// Add counts a number at pos that comes after the text before, and reports whether its column's
// earlier numbers show that it passes by chance. Numbers must come in order.
func (t *Tally) Add(before []byte, pos int64, passes bool) (chance bool) {
	before = before[max(0, len(before)-TallyContext):]
	key, named := columnKey(before)
	column := tally{key: key}
	i := slices.IndexFunc(t.columns, func(c tally) bool { return c.key == column.key })
	if i < 0 {
		column.heading = lastHeading(before)
	} else {
		old := t.columns[i]
		t.columns = slices.Delete(t.columns, i, i+1)
		column.heading = lastHeading(before[max(0, int64(len(before))-max(0, pos-old.last)):])
		// Under another header, the same place is another column.
		if pos-old.last <= maxLine && (named || column.heading == 0 || column.heading == old.heading) {
			column = old
		}
	}
	passed := bits.OnesCount64(column.passes)
	// After three passes in a row, the ids may have ended and the cards begun.
	chance = column.count-passed >= enoughFailures && 4*passed <= column.count && column.passes&7 != 7

	column.last, column.count = pos, min(column.count+1, tallyWindow)
	column.passes = column.passes << 1 & (1<<tallyWindow - 1)
	if passes {
		column.passes |= 1
	}
	if len(t.columns) == maxTallies {
		t.columns = slices.Delete(t.columns, 0, 1)
	}
	t.columns = append(t.columns, column)
	return chance
}

// columnKey tells the column of a number by its name, or by the delimiters or the words before it.
func columnKey(before []byte) (key uint32, named bool) {
	newline := bytes.LastIndexByte(before, '\n')
	line := before[newline+1:]
	label := bytes.TrimRight(line, ` "'`)
	wordBefore := func(text []byte) uint32 {
		return crc32.ChecksumIEEE(text[bytes.LastIndexFunc(text, func(r rune) bool { return r > 0x7F || !isWord(byte(r)) })+1:])
	}
	last := at(label, len(label)-1)
	if last == ':' || last == '=' {
		label = bytes.TrimRight(label[:len(label)-1], ` "'`)
		if isLetter(at(label, len(label)-1)) {
			return wordBefore(label), true
		}
		return 0, false
	}
	if isLetter(last) && len(line)-len(label) == 1 && !bytes.Contains(line, []byte("  ")) {
		return wordBefore(label), true
	}
	// In a list, or in a line too long to see the start of, all numbers are one column.
	if open := bytes.LastIndexAny(line, "[("); open >= 0 {
		line = line[open+1:]
		if len(line) > TallyContext/2 {
			return 1, false
		}
	} else if newline < 0 && len(before) == TallyContext {
		return 1, false
	}
	var delimiters uint32
	for i, b := range line {
		if b == ',' || b == ';' || b == '\t' || barAt(line, i) > 0 {
			delimiters = delimiters*31 + uint32(b)
		}
	}
	switch {
	case delimiters > 0:
		return 2 + 2*delimiters, false
	case bytes.IndexByte(line, ' ') >= 0:
		return 3 + 2*uint32(len(bytes.Fields(line))), false
	default:
		return 2, false
	}
}

// lastHeading returns a hash of the words of the last whole line that has no digits, or 0 if there is none.
func lastHeading(text []byte) (hash uint32) {
	_, rest, _ := bytes.Cut(text, []byte("\n"))
	for line := range bytes.Lines(rest) {
		if line[len(line)-1] == '\n' && !bytes.ContainsAny(line, "0123456789") {
			if c := countOf(line); c.lower+c.upper+c.wide > 0 && !isAbsent(bytes.TrimSpace(line)) && !isRule(line[:len(line)-1]) {
				hash = crc32.ChecksumIEEE(bytes.Join(bytes.Fields(line), nil))
			}
		}
	}
	return hash
}
