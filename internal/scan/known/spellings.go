package known

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"slices"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/sluice-run/sluice/internal/scan/decode"
	"github.com/sluice-run/sluice/internal/scan/match"
)

const (
	// minLine is the shortest line of a value that is masked on its own too.
	minLine = 16
	// minEncoded is the shortest value that is looked for in base64 and hex,
	// where a shorter one would turn up by chance.
	minEncoded = 6
	// A long value is looked for in overlapping pieces, so that no spelling of
	// one is longer than the scanner can hold back.
	pieceLen, pieceOverlap = 512, 64
)

// spellings returns a program for each way in which a value may be written.
// Escapes and colour codes need none, since the scanner sees through them.
func spellings(value []byte) []*match.Program {
	var all []*match.Program
	for rest := value; ; rest = rest[runeStart(rest, pieceLen-pieceOverlap):] {
		if len(rest) <= pieceLen {
			all = append(all, spellingsOfPiece(rest)...)
			break
		}
		all = append(all, spellingsOfPiece(rest[:runeStart(rest, pieceLen)])...)
	}
	if !bytes.Contains(value, []byte("\n")) {
		return all
	}
	for line := range bytes.Lines(value) {
		// A PEM key's BEGIN and END lines are the same in every key, and other detectors need them.
		if line = bytes.TrimSpace(line); len(line) >= minLine && len(line) <= pieceLen && !bytes.HasPrefix(line, []byte("-----")) {
			all = append(all, literal(line))
		}
	}
	return all
}

// runeStart moves pos back to the start of its character.
func runeStart(text []byte, pos int) int {
	for n := 1; n < utf8.UTFMax && !utf8.RuneStart(text[pos]); n++ {
		pos--
	}
	return pos
}

// documentEscapes are how documents write a value's punctuation, where the scanner's own unescaping does not undo that.
var documentEscapes = []*strings.Replacer{
	strings.NewReplacer(`\`, `\\`, `"`, `\"`), // JSON, in which a backslash can come just before a quote
	strings.NewReplacer(`'`, `''`),            // YAML and SQL
	strings.NewReplacer(`"`, `""`),            // CSV
	strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;"),
	strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", `"`, "&quot;"),
	strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", `"`, "&quot;", "'", "&#x27;"),
	strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", `"`, "&#34;", "'", "&#39;"),
}

func spellingsOfPiece(value []byte) []*match.Program {
	// The value may hold what looks like an escape, so that unescaping the text
	// changes it too; and JSON doubles backslashes, which unescaping leaves alone.
	forms := [][]byte{value, bytes.ReplaceAll(value, []byte(`\`), []byte(`\\`)), bytes.ReplaceAll(value, []byte(" "), []byte("+"))}
	for _, form := range forms[:2] {
		var u decode.Unescaped
		if u.Reset(form, true); len(u.Text) >= MinLen {
			forms = append(forms, u.Text)
		}
	}
	for _, escape := range documentEscapes {
		forms = append(forms, []byte(escape.Replace(string(value))))
	}
	// A terminal or an editor changes line ends.
	unix := bytes.ReplaceAll(value, []byte("\r\n"), []byte("\n"))
	forms = append(forms, unix, bytes.ReplaceAll(unix, []byte("\n"), []byte("\r\n")))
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
		all = append(all, wrapped(inBase64(value, before), "\r\n \t")...)
	}
	return append(all, wrapped(inHex(value), "\r\n :")...)
}

// wrapped allows gaps in seq. If one follows the first character, that stays:
// to wait for it would hold back the last letter of many an ordinary line.
func wrapped(seq []match.Set, gap string) []*match.Program {
	return []*match.Program{match.Sequence(seq, match.SetOf(gap)), match.Sequence(seq[1:], match.SetOf(gap))}
}

func literal(text []byte) *match.Program {
	seq := make([]match.Set, len(text))
	for i, b := range text {
		seq[i].Add(b)
	}
	return match.Sequence(seq, match.Set{})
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
