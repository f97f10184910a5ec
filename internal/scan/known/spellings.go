package known

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"slices"
	"unicode/utf16"

	"github.com/sluice-run/sluice/internal/scan/decode"
	"github.com/sluice-run/sluice/internal/scan/match"
)

const (
	// minLine is the shortest line of a value that is masked on its own too.
	minLine = 16
	// minEncoded is the shortest value that is looked for in base64 and hex,
	// where a shorter one would turn up by chance.
	minEncoded = 6
	// maxGap is a line break and the indentation after it.
	maxGap = 16
)

// spellings returns a program for each way in which a value may be written.
// Escapes and colour codes need none, since the scanner sees through them.
func spellings(value []byte) []*match.Program {
	all := spellingsOfLine(value)
	if !bytes.Contains(value, []byte("\n")) {
		return all
	}
	// A terminal or an editor changes line ends.
	unix := bytes.ReplaceAll(value, []byte("\r\n"), []byte("\n"))
	all = append(all, literal(unix), literal(bytes.ReplaceAll(unix, []byte("\n"), []byte("\r\n"))))
	for line := range bytes.Lines(value) {
		// Armour lines are the same in every key, and other detectors need them.
		if line = bytes.TrimSpace(line); len(line) >= minLine && !bytes.HasPrefix(line, []byte("-----")) {
			all = append(all, literal(line))
		}
	}
	return all
}

func spellingsOfLine(value []byte) []*match.Program {
	// The value may hold what looks like an escape, so that unescaping the text
	// changes it too; and JSON doubles backslashes, which unescaping leaves alone.
	forms := [][]byte{value, bytes.ReplaceAll(value, []byte(`\`), []byte(`\\`)), bytes.ReplaceAll(value, []byte(" "), []byte("+"))}
	for _, form := range forms[:2] {
		var u decode.Unescaped
		if u.Reset(form, true); len(u.Text) >= MinLen {
			forms = append(forms, u.Text)
		}
	}
	units := utf16.Encode(bytes.Runes(value))
	for _, order := range []binary.AppendByteOrder{binary.LittleEndian, binary.BigEndian} {
		var wide []byte
		for _, unit := range units {
			wide = order.AppendUint16(wide, unit)
		}
		forms = append(forms, wide)
	}
	slices.SortFunc(forms, bytes.Compare)
	var all []*match.Program
	for _, form := range slices.CompactFunc(forms, bytes.Equal) {
		all = append(all, literal(form))
	}
	if len(value) < minEncoded {
		return all
	}
	for before := range 3 {
		all = append(all, match.Sequence(inBase64(value, before), match.SetOf("\r\n \t"), maxGap))
	}
	return append(all, match.Sequence(inHex(value), match.SetOf("\r\n :"), maxGap))
}

func literal(text []byte) *match.Program {
	seq := make([]match.Set, len(text))
	for i, b := range text {
		seq[i].Add(b)
	}
	return match.Sequence(seq, match.Set{}, 0)
}

func inHex(value []byte) []match.Set {
	digits := hex.AppendEncode(nil, value)
	seq := make([]match.Set, len(digits))
	for i, upper := range bytes.ToUpper(digits) {
		seq[i].Add(digits[i])
		seq[i].Add(upper)
	}
	return seq
}

// inBase64 returns the characters that value alone decides when some other
// bytes come before it, in either alphabet. The one at each end that it shares
// with its neighbours stays, and shows four bits at most.
func inBase64(value []byte, before int) []match.Set {
	const (
		standard = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
		url      = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_"
	)
	var seq []match.Set
	for bit := (6 - before*8%6) % 6; bit+6 <= len(value)*8; bit += 6 {
		two := uint(value[bit/8]) << 8
		if bit/8+1 < len(value) {
			two |= uint(value[bit/8+1])
		}
		var s match.Set
		s.Add(standard[two>>(10-bit%8)&63])
		s.Add(url[two>>(10-bit%8)&63])
		seq = append(seq, s)
	}
	return seq
}
