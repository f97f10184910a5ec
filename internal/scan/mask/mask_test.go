package mask

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

// A piece is some input to keep, or to hide behind one marker.
type piece struct {
	text   string
	hidden bool
}

// parse reads a text in which what to hide stands between « and ».
func parse(text string) (pieces []piece) {
	for i, part := range strings.Split(strings.ReplaceAll(text, "»", "«"), "«") {
		if part != "" {
			pieces = append(pieces, piece{part, i%2 == 1})
		}
	}
	return pieces
}

// run gives the pieces to editors in parts of the sizes that next returns. Each
// part goes to a new editor, which has only the saved state of the last.
func run(tb testing.TB, pieces []piece, whole bool, next func() int) (out string, e *Editor) {
	tb.Helper()
	e = &Editor{Whole: whole}
	for _, p := range pieces {
		for rest := []byte(p.text); len(rest) > 0; {
			part := rest[:min(next(), len(rest))]
			switch {
			case !p.hidden:
				e.Keep(part)
			case len(rest) == len(p.text):
				e.Mask(part, "[M]")
			default:
				e.Extend(part)
			}
			rest = rest[len(part):]
			saved := e.Save(nil)
			e = &Editor{Whole: whole, Out: e.Out, Edits: e.Edits}
			if err := e.Restore(saved); err != nil || len(e.buf) > wholeLookahead+2*maxUnquoted {
				tb.Fatalf("%.300v: %d bytes are held (error: %v)", pieces, len(e.buf), err)
			}
		}
	}
	return string(e.Out), e
}

func atOnce() int { return 1 << 30 }

// check returns the output, which must not depend on the cuts, and must be what the edits give.
func check(tb testing.TB, pieces []piece, whole bool, next func() int) string {
	tb.Helper()
	var input strings.Builder
	for _, p := range pieces {
		input.WriteString(p.text)
	}
	_, want := run(tb, pieces, whole, atOnce)
	want.End()
	_, got := run(tb, pieces, whole, next)
	got.End()
	if string(got.Out) != string(want.Out) || !slices.Equal(got.Edits, want.Edits) {
		tb.Fatalf("whole: %v, input %.300v\nat once %.300q %.300v\n    cut %.300q %.300v",
			whole, pieces, want.Out, want.Edits, got.Out, got.Edits)
	}
	var edited strings.Builder
	var done int64
	replaced := make([]bool, input.Len())
	for _, edit := range got.Edits {
		edited.WriteString(input.String()[done:edit.From] + edit.Text)
		for done = edit.From; done < edit.To; done++ {
			replaced[done] = true
		}
	}
	if edited.WriteString(input.String()[done:]); edited.String() != string(got.Out) {
		tb.Fatalf("%.300v became %.300q, but the edits give %.300q", pieces, got.Out, edited.String())
	}
	for _, p := range pieces {
		for i := range len(p.text) {
			if p.hidden && !replaced[i] && (i == 0 || !strings.Contains(" \t\r\n\"'[]{},:#-?|>%", p.text[i:i+1])) {
				tb.Fatalf("%.300v became %.300q, in which byte %d of %q shows", pieces, got.Out, i, p.text)
			}
		}
		replaced = replaced[len(p.text):]
	}
	return string(got.Out)
}

func byteByByte() int { return 1 }

func TestDocuments(t *testing.T) {
	for _, c := range [][2]string{
		{`{"id":«4532»}`, `{"id":"[M]"}`},
		{`[-«4532».0e5, 1, "a «4532»"]`, `["-[M].0e5", 1, "a [M]"]`},
		{"{\n\t\"id\": «4532»\n}\n[«1»]\n", "{\n\t\"id\": \"[M]\"\n}\n[\"[M]\"]\n"},
		{"\ufeff{\"a\":«1»}", "\ufeff{\"a\":\"[M]\"}"},
		{`{"a":"«pw\»"x"}`, `{"a":"[M]x"}`},
		{`{"a":"\«name»\u00«41»"}`, `{"a":"[M][M]"}`},
		{`{"«a»":1,"«b»":{"«c»":2}}`, `{"[M]":1,"[M] (2)":{"[M]":2}}`},
		{`["«one","two»",3]`, `["[M]","[M]",3]`},
		{"a: «x»\nb: see «x»\n", "a: \"[M]\"\nb: see [M]\n"},
		{"a: «x» \"b\" \\ # c «x»\r\n", "a: \"[M] \\\"b\\\" \\\\\" # c [M]\r\n"},
		{"«x»: 1\nto «y»: 2\n'«z»': 3", "\"[M]\": 1\nto [M] (2): 2\n'[M] (3)': 3"},
		{"- «x»\n- - &a «y»\n  - *a\n- !!str «z»", "- \"[M]\"\n- - &a \"[M]\"\n  - *a\n- !!str \"[M]\""},
		{"a:\n- b:\n    «x»\nc: [see «x», {d: «x}]»\n", "a:\n- b:\n    \"[M]\"\nc: [\"see [M]\", {d: \"[M]\"}]\n"},
		{"a: |\n  «one\n  two\n»b: «x»\n", "a: |\n  [M]\nb: \"[M]\"\n"},
		{"a: >-\n  [«x»\n\n  # «x»\nb: 1", "a: >-\n  [[M]\n\n  # [M]\nb: 1"},
		{"a: «!x»\nb: «#y»\nc: '«z'»'s'", "a: \"[M]\"\nb: \"[M]\"\nc: '[M]s'"},
		{"a: [.«x», {b, «y»}]", "a: [\".[M]\", {b, \"[M]\"}]"},
		{"? «x»\n: «y»\n---\n- «z»\n...\n", "? \"[M]\"\n: \"[M]\"\n---\n- \"[M]\"\n...\n"},
		{"<a><![CDATA[«x»]>«y]]»></a>", "<a><![CDATA[[M] ]>[M]]]></a>"},
		{"<a c='«z'» b=«x>y»<!--«x--»>«x&am»p;</a>", "<a c='[M]' b=[M]>[M]<!--[M]-->[M]</a>"},
	} {
		for _, whole := range []bool{false, true} {
			if got := check(t, parse(c[0]), whole, byteByByte); got != c[1] {
				t.Errorf("whole: %v: %q became %q, want %q", whole, c[0], got, c[1])
			}
		}
	}
}

func TestAnUnquotedScalarOverSeveralLines(t *testing.T) {
	pieces := parse("a: «x» and\n  more\n\n  «y»\nb: 1\n")
	if got, want := check(t, pieces, true, byteByByte), "a: \"[M] and\n  more\n\n  [M]\"\nb: 1\n"; got != want {
		t.Errorf("a file became %q, want %q", got, want)
	}
	if got, want := check(t, pieces, false, byteByByte), "a: \"[M] and\"\n  # more\n\n  # [M]\nb: 1\n"; got != want {
		t.Errorf("a live stream became %q, want %q", got, want)
	}
}

func bare(pieces []piece) (out string) {
	for _, p := range pieces {
		if p.hidden {
			p.text = "[M]"
		}
		out += p.text
	}
	return out
}

func TestOtherTextGetsBareMarkers(t *testing.T) {
	for _, text := range []string{
		"«x»", "«x»\n«y»\n", "«x»,«y»\n", `"a",«x»`, "«x» was refused\n", "[«x»] GET /\n", "[INFO] token: «x»\n",
		"{«x» bob}\n",
		"Error: «x»: not found\n", "starting\ntoken: «x»\n", "2026-01-02 INFO token: «x»\n", "INFO:root:the token: «x»\n",
		"now using the new token: «x»\n", `x = {"id": «1»}`, `f({"id": «1»})`, "# a script\nimport os\ntoken: «x»\n",
		"[db]\npassword: «x»\n", "all:\n\techo: «x»\n", "* «x»\n", "> Authorization: «x»\n",
		"\x1b[1mtoken: «x»\n", `{"id":«1»} done`,
		`{"id":«1», "cut`, "--- a/f\n+++ b/f\n- «x»\n", "key: «-----BEGIN\nMIIE\n-----END»\n", "«{\"a\": \"b\"}»\n",
	} {
		for _, whole := range []bool{false, true} {
			if got := check(t, parse(text), whole, byteByByte); got != bare(parse(text)) {
				t.Errorf("whole: %v: %q became %q", whole, text, got)
			}
		}
	}
	// These show what they are only on a later line.
	for _, text := range []string{"token: «x»\nretrying\n", "---\ntoken: «x»\n---\nSome prose.\n", "{\"id\":«1»}\nplain text\n"} {
		if got := check(t, parse(text), true, byteByByte); got != bare(parse(text)) {
			t.Errorf("%q became %q", text, got)
		}
	}
}

func TestLiveTextShowsAtOnce(t *testing.T) {
	for text, want := range map[string]string{
		"Password:": "", "Name: ": "", "- ": "", "--": "", "[=====": "", "[-----": "", "Progress: [████": "", "[INFO]": "",
		"Error: [unclosed\n": "", "{\n  \"a\": 1\n": "", `{"a": "so far`: "", "a: 'b'": "", "<p>text": "",
		"token: «x»\n":     "token: \"[M]\"\n",
		"{\"id\":«1»}\n":   "{\"id\":\"[M]\"}\n",
		"«x» and more":     "[M] and more",
		"a: see «x y» and": "a: see [M] and",
	} {
		if want == "" {
			want = text
		}
		if got, _ := run(t, parse(text), false, byteByByte); got != want {
			t.Errorf("of %q, %q shows", text, got)
		}
	}
}

func TestLongDocuments(t *testing.T) {
	long := func(unit string) string { return strings.Repeat(unit, 3*wholeLookahead/len(unit)) }
	random := rand.New(rand.NewPCG(1, 1))
	for _, c := range [][2]string{
		{"[«1»," + long(`"abcdefghi",`) + "«2»]", `["[M]",` + long(`"abcdefghi",`) + `"[M]"]`},
		{"a: «x»" + long(" word") + "\nb: 1", `a: "[M]` + long(" word") + "\"\nb: 1"},
		{"a: |\n  «" + long("MIIEvQIBADAN\n  ") + "END»\nb: «x»", "a: |\n  [M]\nb: \"[M]\""},
		{"a: «x»" + long(" ") + "\n", ""},
		{long("[") + "«1»" + long("]"), long("[") + "[M]" + long("]")},
	} {
		for _, whole := range []bool{false, true} {
			got := check(t, parse(c[0]), whole, func() int { return 1 + random.IntN(9000) })
			if c[1] != "" && got != c[1] {
				t.Errorf("whole: %v: %.40q became %.40q … %q", whole, c[0], got, got[max(0, len(got)-40):])
			}
		}
	}
}

var fragments = []string{
	`"key":"some value",`, `"k":1.5,`, "true]", "a", "b c", "12", " ", "  ", "\n", "\n  ", "\r\n", "k: ", "k: ", ": ", ":", "- ",
	"-", "? ", "[", "]", "{", "}", ",", `"`, `"`, "'", `\`, `\n`, `\u0041`,
	" #", "|", "&a ", "*a", "!", "---", "<a", ">", "]>", "-->", "&lt;", "=", "\t", "é", "%",
}

// cutUp hides random parts of a text.
func cutUp(random *rand.Rand, text string) (pieces []piece) {
	for text != "" {
		n := min(len(text), 1+random.IntN(1+random.IntN(30)))
		pieces, text = append(pieces, piece{text[:n], random.IntN(4) == 0}), text[n:]
	}
	return pieces
}

func TestAnyTextWithAnySpans(t *testing.T) {
	for seed := range uint64(6000) {
		random := rand.New(rand.NewPCG(seed, 2))
		openings := []string{"k: ", "- ", "[", `{"k":`, `{"k":"`, "k: |\n  ", "<a ", "k: [", ""}
		text := openings[random.IntN(len(openings))]
		for range random.IntN(12) {
			text += fragments[random.IntN(len(fragments))]
		}
		check(t, cutUp(random, text), seed%2 == 0, func() int { return 1 + random.IntN(3) })
	}
}

// Whole lines take the fast paths, and single bytes never do.
func TestFastPathsChangeNothing(t *testing.T) {
	lines := []string{
		"k: v", "k:", "k: a:b c ", "- k: v", "- k:", "- v", "v", "k: v: w", "# c", "", "k: |", `k: {"a": "some text", "b": 1.5, "c": [true]}`,
		"k: «x»", "«x»: v", "- «x»", "«x»", "k: v «x»", `k: {"a":1,"«x»":"some text","«x»":«1»}`,
	}
	for seed := range uint64(3000) {
		random := rand.New(rand.NewPCG(seed, 4))
		text := "k:\n"
		for range 2 + random.IntN(5) {
			text += strings.Repeat("  ", random.IntN(4)/2) + lines[random.IntN(len(lines))] + "\n"
		}
		check(t, parse(text+"k: «x»\n"), seed%2 == 0, byteByByte)
	}
}

func FuzzEditor(f *testing.F) {
	f.Add("a: b\nc: [d, 'e', {\"f\": 1}]\ng: |\n  h\n", uint64(1))
	f.Add("<a b='c'><!--d-->&amp;</a>", uint64(2))
	f.Fuzz(func(t *testing.T, text string, seed uint64) {
		random := rand.New(rand.NewPCG(seed, 3))
		check(t, cutUp(random, text), seed%2 == 0, func() int { return 1 + random.IntN(3) })
	})
}

func FuzzRestore(f *testing.F) {
	for _, text := range []string{"a: «x» y", `{"«a»":1,"«b»`, "[a b", "a: |\n «b\n »", "<a b='«c»"} {
		_, e := run(f, parse(text), true, atOnce)
		f.Add(e.Save(nil), []byte("\": 1]\n"))
	}
	f.Fuzz(func(t *testing.T, saved, text []byte) {
		var e Editor
		if e.Restore(saved) != nil {
			return
		}
		end := e.Offset() + int64(2*len(text)+1)
		e.Keep(text)
		e.Mask([]byte("x"), "[M]")
		e.Keep(text)
		if e.End(); e.Offset() != end || e.Holding() {
			t.Errorf("the editor ends at %d, want %d", e.Offset(), end)
		}
	})
}
