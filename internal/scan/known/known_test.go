package known

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"html"
	"io"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/sluice-run/sluice/internal/scan"
)

const marker = "[REDACTED:held]"

func setOf(tb testing.TB, values ...string) *Set {
	tb.Helper()
	s := NewSet([]byte("key"))
	for _, v := range values {
		if err := s.Add("held", v); err != nil {
			tb.Fatal(err)
		}
	}
	return s
}

// maskInPieces also checks that writing the text in pieces of some size changes nothing.
func maskInPieces(tb testing.TB, s *Set, text string, size int) string {
	tb.Helper()
	whole, masked := s.Mask([]byte(text))
	var out bytes.Buffer
	w := s.NewWriter(&out)
	for piece := range slices.Chunk([]byte(text), size) {
		if _, err := w.Write(piece); err != nil {
			tb.Fatal(err)
		}
	}
	if err := w.Close(); err != nil || out.String() != string(whole) || !slices.Equal(w.Masked(), masked) {
		tb.Fatalf("%q became %q whole, and %q in pieces (error: %v)", text, whole, out.String(), err)
	}
	return string(whole)
}

func wrap(s string, width int, gap string) string {
	return string(bytes.Join(slices.Collect(slices.Chunk([]byte(s), width)), []byte(gap)))
}

func TestEverySpellingIsMasked(t *testing.T) {
	for _, value := range []string{"plain-value-0123456789", `p@ss "w/rd"<&>?~~~`, `back\nslash%41\\é😀`, "\x01\xfe binary \x80\x81"} {
		s := setOf(t, value)
		quoted, _ := json.Marshal(value)
		spelled := []string{
			value, hex.EncodeToString([]byte(value)), fmt.Sprintf("% X", value), wrap(hex.EncodeToString([]byte(value)), 7, "\n"),
			html.EscapeString(value), strings.ReplaceAll(value, `"`, `""`),
			url.PathEscape(value), url.QueryEscape(value), value[:3] + "\x1b[1;31m" + value[3:],
		}
		if strings.ToValidUTF8(value, "") == value {
			spelled = append(spelled, string(quoted[1:len(quoted)-1]))
		}
		for _, text := range spelled {
			if got := maskInPieces(t, s, "<"+text+">", 1); got != "<"+marker+">" {
				t.Errorf("%q as %q became %q", value, text, got)
			}
		}
		for _, before := range []string{"", "x", "xy", "user:"} {
			for _, enc := range []*base64.Encoding{base64.StdEncoding, base64.RawURLEncoding} {
				text := enc.EncodeToString([]byte(before + value + "!"))
				for _, text := range []string{text, wrap(text, 5, "\r\n  "), wrap(text, 8, `\n`), url.QueryEscape(text)} {
					head, tail, ok := strings.Cut(maskInPieces(t, s, text, 1), marker)
					if !ok || len(strings.Join(strings.Fields(head), "")) > 2*len(before)+2 || len(tail) > 12 {
						t.Errorf("%q as %q leaves %q and %q", value, text, head, tail)
					}
				}
			}
		}
	}
}

func TestCases(t *testing.T) {
	lines := "{\n  \"private\": \"0123456789abcdef\"\n}"
	for _, c := range []struct {
		values     []string
		text, want string
	}{
		{[]string{"tok-alpha-1", "tok-alpha-1-99"}, "tok-alpha-1-99 tok-alpha-1-9", "# #-9"},
		{[]string{"abcd-efgh", "efgh-ijkl"}, "abcd-efgh-ijkl.", "#."},
		{[]string{lines}, "f() {\n}\n" + lines + "\n{}", "f() {\n}\n#\n{}"},
		{[]string{lines}, strings.ReplaceAll(lines, "\n", "\r\n"), "#"},
		{[]string{lines}, `2: "private": "0123456789abcdef"`, "2: #"},
		{[]string{" from-a-file\n"}, "from-a-file!", "#!"},
		{[]string{"wide"}, "\xff\xfew\x00i\x00d\x00e\x00", "\xff\xfe#"},
		{nil, "anything \xff", "anything \xff"},
	} {
		if got := maskInPieces(t, setOf(t, c.values...), c.text, 1); got != strings.ReplaceAll(c.want, "#", marker) {
			t.Errorf("%q became %q, want %q", c.text, got, c.want)
		}
	}
}

func TestTheLongestValueIsMaskedInHex(t *testing.T) {
	value := strings.Repeat("x", MaxLen)
	for i := 0; i < MaxLen; i += 64 {
		value = fmt.Sprintf("%x%s", sha256.Sum256([]byte(value[:64])), value[:MaxLen-64])
	}
	text := strings.Repeat(".", 30000) + wrap(hex.EncodeToString([]byte(value)), 60, "\n")
	if got := strings.TrimLeft(maskInPieces(t, setOf(t, value), text, 9000), "."); got != marker {
		t.Errorf("got %.100q", got)
	}
}

func TestOnlyAPossibleStartIsHeld(t *testing.T) {
	var out bytes.Buffer
	w := setOf(t, "tok-alpha-1").NewWriter(&out)
	// In hex the value opens with "74", and in base64 with "dG".
	for _, line := range []string{"7\n", "end\n", "data: 74\n\n"} {
		if fmt.Fprint(w, line); out.String() != line {
			t.Errorf("of %q, %q shows", line, out.String())
		}
		out.Reset()
	}
	fmt.Fprint(w, "Password: tok-al")
	if out.String() != "Password: " {
		t.Errorf("got %q", out.String())
	}
}

func TestMaskedCountsEachValue(t *testing.T) {
	_, got := setOf(t, "first-value", "other-value").Mask([]byte("first-value " + hex.EncodeToString([]byte("first-value")) + " other-value"))
	of := func(value string) string { return scan.Fingerprint([]byte("key"), []byte(value)) }
	if want := []Masked{{"held", of("first-value"), 2}, {"held", of("other-value"), 1}}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestValuesCanBeAddedMidStream(t *testing.T) {
	s := setOf(t)
	var wg sync.WaitGroup
	for i := range 4 {
		wg.Go(func() {
			var out bytes.Buffer
			w := s.NewWriter(&out)
			for n := range 3 {
				value := fmt.Sprintf("renewed-%d-%d", i, n)
				if err := s.Add("held", value); err != nil {
					t.Error(err)
				}
				_, _ = io.WriteString(w, value+" re")
			}
			if err := w.Close(); err != nil || out.String() != strings.Repeat(marker+" re", 3) {
				t.Errorf("got %q, %v", out.String(), err)
			}
		})
	}
	wg.Wait()
}

func TestAddRefusesWithoutShowingTheValue(t *testing.T) {
	for _, c := range [][2]string{{"held", "q7z"}, {"held", strings.Repeat("q7z", MaxLen)}, {"Bad]", "q7z-long-enough"}} {
		if err := setOf(t).Add(c[0], c[1]); err == nil || strings.Contains(err.Error(), "q7z") {
			t.Errorf("got %v", err)
		}
	}
}

func FuzzMask(f *testing.F) {
	f.Add("tok-alpha-1", "a %74ok-", "\x1b[", uint8(1))
	f.Fuzz(func(t *testing.T, value, before, after string, size uint8) {
		s := NewSet(nil)
		if s.Add("held", value) != nil {
			return
		}
		if got := maskInPieces(t, s, before+value+after, 1+int(size)); !strings.Contains(got, marker) {
			t.Errorf("%q came through", got)
		}
	})
}

func TestStopMasksTheStartOfAValue(t *testing.T) {
	const value = "tok-alpha-0123456789"
	for text, want := range map[string]string{
		"progress 42":         "progress 42",
		"going to":            "going to",
		"it is " + value[:4]:  "it is " + marker,
		"it is " + value[:19]: "it is " + marker,
		"it is " + base64.StdEncoding.EncodeToString([]byte(value))[:15]: "it is " + marker,
	} {
		var out bytes.Buffer
		w := setOf(t, value).NewWriter(&out)
		fmt.Fprint(w, text)
		if _, _, err := w.Stop(); err != nil || out.String() != want || len(w.Masked()) != strings.Count(want, marker) {
			t.Errorf("%q became %q with %v (error: %v)", text, out.String(), w.Masked(), err)
		}
	}
}

func TestAValueAddedMidDocumentIsQuoted(t *testing.T) {
	s := setOf(t)
	var out bytes.Buffer
	var edits []scan.Edit
	w := s.NewWriterWith(&out, Options{Edited: func(e scan.Edit) { edits = append(edits, e) }})
	fmt.Fprint(w, `{"pin": `)
	if err := s.Add("held", "739184"); err != nil {
		t.Fatal(err)
	}
	fmt.Fprint(w, "739184}")
	if err := w.Close(); err != nil || out.String() != `{"pin": "`+marker+`"}` {
		t.Errorf("got %q, %v", out.String(), err)
	}
	want := []scan.Edit{{From: 8, To: 8, Text: `"`}, {From: 8, To: 14, Text: marker}, {From: 14, To: 14, Text: `"`}}
	if !slices.Equal(edits, want) {
		t.Errorf("got the edits %v", edits)
	}
}

func TestDocumentsKeepTheirStructure(t *testing.T) {
	document := func(value string) any {
		return map[string]any{"a": value, "b": []any{"see " + value, value + " too"}, value: "c"}
	}
	formats := []struct {
		marshal   func(any) ([]byte, error)
		unmarshal func([]byte, any) error
	}{{json.Marshal, json.Unmarshal}, {yaml.Marshal, yaml.Unmarshal}}
	for _, value := range []string{"plain-value", "739184", `p@ss "w/rd"\`, "#a: [b], {c}", "-dash*", "#it's", "é<&>"} {
		for _, f := range formats {
			text, err := f.marshal(document(value))
			if err != nil {
				t.Fatal(err)
			}
			var masked bytes.Buffer
			w := setOf(t, value).NewWriterWith(&masked, Options{Whole: true})
			if _, err := w.Write(text); err != nil || w.Close() != nil {
				t.Fatalf("masking %q failed (error: %v)", text, err)
			}
			out := masked.Bytes()
			var got any
			if err := f.unmarshal(out, &got); err != nil || !reflect.DeepEqual(got, document(marker)) {
				t.Errorf("%q became %q (error: %v)", text, out, err)
			}
		}
	}
}
