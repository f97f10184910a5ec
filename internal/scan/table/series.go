package table

import "bytes"

const (
	// maxSeries is the most rows that pandas prints of a Series by default, with some to spare.
	maxSeries = 100
	// maxSeriesLine is longer than such a row, and than the line that names the Series.
	maxSeriesLine = 160
)

// series reads a pandas Series, whose name comes after its values. Its rows are the only finished
// lines that wait, and only from the first whose value could be of a kind that is wanted.
type series struct{ values []seriesValue }

type seriesValue struct {
	from, to int64
	// kinds has a bit for each kind of column in which the value would be found.
	kinds uint32
	// foreign says that it is too long to be a social security number.
	foreign bool
}

func (s *series) take(l *line) {
	const footer = "Name: "
	value, isRow := seriesRow(l.text)
	start := l.in.base + int64(l.start)
	if len(s.values) > 0 && (len(s.values) == maxSeries && isRow || start-s.values[0].from > maxLine/2) {
		s.values = nil
	}
	switch {
	case len(l.text) > maxSeriesLine:
		s.values = nil
	case l.open && isRow:
		for kind := password; kind.wanted(); kind++ {
			l.wait(value.from, kind)
		}
	case l.open:
		// What cannot become a row or the footer lets the rows go, without waiting for its end.
		opensRow := len(bytes.Trim(bytes.TrimLeft(l.text, "0123456789"), " .")) == 0
		if n := min(len(l.text), len(footer)); string(l.text[:n]) != footer[:n] && !opensRow {
			s.values = nil
		}
	case isRow:
		s.add(l, value)
	case bytes.HasPrefix(l.text, []byte(footer)):
		label, _, _ := bytes.Cut(l.text[len(footer):], []byte(", "))
		s.report(l.in, kindOf(label))
	case len(l.text) == 0 || len(bytes.Trim(l.text, " .")) > 0: // Dots stand for rows that are left out.
		s.values = nil
	}
}

// seriesRow returns the value of a line that is a number, four spaces or more, and one more cell.
func seriesRow(text []byte) (value span, ok bool) {
	index := 0
	for isDigit(at(text, index)) {
		index++
	}
	if index == 0 || !bytes.HasPrefix(text[index:], []byte("    ")) {
		return span{}, false
	}
	value = span{index, len(text)}.trim(text)
	return value, !bytes.Contains(value.of(text), []byte("  "))
}

func (s *series) add(l *line, value span) {
	text := value.of(l.text)
	var kinds, begun uint32
	for _, v := range s.values {
		begun |= v.kinds
	}
	for kind := password; kind.wanted(); kind++ {
		// A plain word or a small number counts only after a value that looks the part.
		weak := kind == cardCode || kind == password && !mixesLettersAndDigits(text) || kind == name || kind == address
		if kind.match(text, trustIf(!weak || begun>>kind&1 != 0)) != none {
			kinds |= 1 << kind
		}
	}
	if kinds != 0 {
		raw := l.raw(value)
		foreign := ssn.match(text, sure) != ssn
		s.values = append(s.values, seriesValue{l.in.base + int64(raw.from), l.in.base + int64(raw.to), kinds, foreign})
	}
}

func mixesLettersAndDigits(value []byte) bool {
	c := countOf(value)
	return len(value) >= 8 && c.spaces == 0 && c.digits > 0 && c.upper > 0 && c.lower > 0
}

func (s *series) report(in *input, kind Kind) {
	if kind == name|vague || kind == address|vague || kind == account|vague {
		kind &^= vague
	}
	for _, v := range s.values {
		cell := Cell{v.from, v.to, kind}
		if kind == ssn && v.foreign {
			cell.Kind = nationalID
		}
		if kind.wanted() && v.kinds>>kind&1 != 0 {
			in.found = append(in.found, cell)
		}
	}
	s.values = nil
}

// wait holds each kind back from its first value.
func (s *series) wait(in *input) {
	var begun uint32
	for _, v := range s.values {
		for kind := password; kind.wanted() && !in.final; kind++ {
			if (v.kinds&^begun)>>kind&1 != 0 {
				in.wait(int(v.from-in.base), kind)
			}
		}
		begun |= v.kinds
	}
}
