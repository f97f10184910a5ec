package decode

import (
	"slices"
	"sort"

	"github.com/sluice-run/sluice/internal/scan/match"
)

const (
	// minLine is the narrowest wrapping that is followed. Every line then holds
	// an opening, so a stretch is found again from any of its lines.
	minLine = 24
	// maxBreak is a line end and the indentation after it.
	maxBreak = 14
)

// A Codec is an encoding that spends a fixed number of bits on each character.
type Codec struct {
	// Opening is what the first characters of a stretch must be among.
	Opening []match.Set

	values *[256]int8 // nil for UTF-16
	bits   int        // per character
	group  int        // the fewest characters that make whole bytes
	opens  int        // how many characters must decode to text for a stretch to open
}

var (
	base64Values = alphabet(
		"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/",
		"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_")
	hexValues = alphabet("0123456789abcdef", "0123456789ABCDEF")
	printable = match.SetOf(" -~\t\r\n")
)

// Codecs returns base64 (either alphabet), hex and UTF-16.
func Codecs() []*Codec {
	var quad [4]match.Set
	for b := range 256 {
		v := base64Values[b]
		// Each test looks at the top bits of one decoded byte.
		for i, ok := range [4]bool{v == 2 || v == 3 || v >= 8 && v < 32, v&15 < 8 && v&15 != 1, v&3 < 2, true} {
			if ok && v >= 0 {
				quad[i].Add(byte(b))
			}
		}
	}
	pair := []match.Set{match.SetOf("02-7"), match.SetOf("0-9a-fA-F")}
	unit := []match.Set{match.SetOf("\x00"), printable}
	return []*Codec{
		{Opening: slices.Repeat(quad[:], 3)[:11], values: base64Values, bits: 6, group: 4, opens: 12},
		{Opening: slices.Repeat(pair, 6)[:11], values: hexValues, bits: 4, group: 2, opens: 20},
		{Opening: slices.Repeat(unit, 2), bits: 4, group: 2, opens: 8},
	}
}

func alphabet(spellings ...string) *[256]int8 {
	var values [256]int8
	for i := range values {
		values[i] = -1
	}
	for _, s := range spellings {
		for i := range len(s) {
			values[s[i]] = int8(i)
		}
	}
	return &values
}

// Stretch is a run of encoded characters that decode to printable ASCII.
// Encoded images and hashes hold next to none, and so cost next to nothing.
type Stretch struct {
	Text []byte
	// Start and End bound the stretch in the source.
	Start, End int
	// Open says that more of the source could lengthen it.
	Open bool

	codec *Codec
	lead  int    // bytes of Text that come from before Start, and so cannot be masked
	lines []line // never empty
}

// A line says that the stretch's character number index is at pos in the source.
type line struct{ index, pos int }

// Reset decodes the stretch that opens at pos, and reports whether there is
// one. If not, Open says that it is too early to tell.
func (s *Stretch) Reset(c *Codec, src []byte, pos int, final bool) bool {
	*s = Stretch{Text: s.Text[:0], Start: pos, codec: c, lines: append(s.lines[:0], line{0, pos})}
	if c.values == nil {
		s.readUTF16(src)
	} else {
		s.readLead(src)
		s.read(src)
	}
	s.Open = s.Open && !final
	return (len(s.Text)-s.lead)*8 >= c.opens*c.bits
}

// readLead recovers the text at the end of a group that begins with other bytes.
func (s *Stretch) readLead(src []byte) {
	if s.codec.group != 4 || s.Start < 3 {
		return
	}
	a, b, c := base64Values[src[s.Start-3]], base64Values[src[s.Start-2]], base64Values[src[s.Start-1]]
	second, third := byte(a)<<4|byte(b)>>2, byte(b)<<6|byte(c)
	if a|b|c < 0 || !printable.Has(third) {
		return
	}
	if printable.Has(second) {
		s.Text = append(s.Text, second)
	}
	s.Text = append(s.Text, third)
	s.lead = len(s.Text)
}

func (s *Stretch) read(src []byte) {
	c := s.codec
	acc, held, index, pos := 0, 0, 0, s.Start
	for need := c.opens; pos < len(src); {
		v := c.values[src[pos]]
		if v < 0 {
			next := afterBreak(src, pos)
			if next == pos || index < need {
				s.End = pos
				return
			}
			s.lines = append(s.lines, line{index, next})
			pos, need = next, index+minLine
			continue
		}
		if acc, held = acc<<c.bits|int(v), held+c.bits; held >= 8 {
			held -= 8
			b := byte(acc >> held)
			if !printable.Has(b) {
				s.End = pos
				return
			}
			s.Text = append(s.Text, b)
		}
		pos++
		index++
	}
	s.End, s.Open = pos, true
}

// afterBreak skips one line end and the indentation that follows it.
func afterBreak(src []byte, pos int) int {
	next := pos
	if src[next] == '\r' {
		if next++; next == len(src) {
			return next
		}
	}
	if src[next] != '\n' {
		return pos
	}
	for next++; next < len(src) && next-pos < maxBreak && src[next] == ' '; {
		next++
	}
	return next
}

// readUTF16 reads big-endian units, which serves for little-endian ones too if
// the first character is taken as lead. A stretch that opened on that character
// would hold back the last byte of every prompt.
func (s *Stretch) readUTF16(src []byte) {
	if s.Start > 0 && printable.Has(src[s.Start-1]) {
		s.Text, s.lead = append(s.Text, src[s.Start-1]), 1
	}
	for s.End = s.Start; s.End+1 < len(src) && src[s.End] == 0 && printable.Has(src[s.End+1]); s.End += 2 {
		s.Text = append(s.Text, src[s.End+1])
	}
	s.Open = s.End == len(src) || s.End+1 == len(src) && src[s.End] == 0
}

// SourceStart returns where the first character that carries Text[pos] is.
func (s *Stretch) SourceStart(pos int) int {
	return s.source(max(pos-s.lead, 0) * 8 / s.codec.bits)
}

// SourceEnd returns where the last character that carries Text[pos-1] ends.
func (s *Stretch) SourceEnd(pos int) int {
	return min(s.source((max(pos-s.lead, 1)*8-1)/s.codec.bits)+1, s.End)
}

func (s *Stretch) source(index int) int {
	l := s.lines[sort.Search(len(s.lines), func(i int) bool { return s.lines[i].index > index })-1]
	return l.pos + index - l.index
}

// Covers reports whether the stretch that opens at pos is a tail of this one.
func (s *Stretch) Covers(pos int) bool {
	if pos < s.Start || pos >= s.End {
		return false
	}
	l := s.lines[sort.Search(len(s.lines), func(i int) bool { return s.lines[i].pos > pos })-1]
	return (l.index+pos-l.pos)%s.codec.group == 0
}
