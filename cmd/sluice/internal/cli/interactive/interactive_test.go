package interactive

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"
)

func TestOnlyDrawingReachesTheTerminal(t *testing.T) {
	const drawn = "é£\x1b[1;38:5:2m\x1b[?1049h\x1b[2 q\x1b(B\x1b=\x1b]0;title\x07\x1b]8;;https://example.com\x1b\\\x1b[6n\x1b[>c\r\n"
	for given, want := range map[string]string{
		drawn:                                    drawn,
		"a\x1b]52;c;?\x07b\x1b]52;c;eA==\x1b\\c": "abc",
		"a\x1b]2;text\x07\x1b[21tb":              "a\x1b]2;text\x07b",
		"a\x1bP$qtext\x1b\\\x1b_G\x1b\\\x05b":    "ab",
		"a\u009d52;c;?\u009cb":                   "a52;c;?b",
		"a\xc2\x1b[21t\x9bb":                     "a\x9bb",
		"a\x1b[\x1b[5ib":                         "ab",
		"a\x1b]never ended\nb":                   "a\nb",
		"a\x1b]0;" + strings.Repeat("x", 3*maxSequence) + "\x1b\\b": "ab",
	} {
		var whole, bytewise screen
		var pieces []byte
		for i := range len(given) {
			pieces = append(pieces, bytewise.filter([]byte{given[i]}, false)...)
		}
		if got := whole.filter([]byte(given), false); string(got) != want || string(pieces) != want {
			t.Errorf("%.60q: got %.60q, and in pieces %.60q", given, got, pieces)
		}
	}
	if got := new(screen).filter([]byte("a\x1b[6n\x1b]11;?\x07b"), true); string(got) != "ab" {
		t.Errorf("the past asked %q", got)
	}
}

func FuzzFilteredOutputPassesAgain(f *testing.F) {
	f.Add([]byte("a\x1b[1m\x1b\x1b]52;c;?\x07\xc2\xc2\x9b\x1b]0;\xc2\x9c\xc2\x9d52;c;?\x07"))
	f.Fuzz(func(t *testing.T, data []byte) {
		once := new(screen).filter(data, false)
		if twice := new(screen).filter(once, false); !bytes.Equal(once, twice) || c1Control(once) {
			t.Errorf("%q became %q, and then %q", data, once, twice)
		}
	})
}

func c1Control(text []byte) bool {
	return bytes.ContainsFunc(text, func(r rune) bool { return r >= 0x80 && r <= 0x9f })
}

func TestModesThatAreLeftOnAreUndone(t *testing.T) {
	var s screen
	s.filter([]byte("\x1b[?1049;2004h\x1b[?25l\x1b[?2004l"), false)
	if got := string(s.reset()); !strings.HasPrefix(got, "\x1b[?1049l\x1b[?25h\x1b7") {
		t.Errorf("got %q", got)
	}
}

func TestTildeAndDotLeaveOnlyAtTheStartOfALine(t *testing.T) {
	const typed, want = "~~.a~.\r~/x\r~.lost", "~.a~.\r~/x\r"
	for _, from := range []io.Reader{strings.NewReader(typed), iotest.OneByteReader(strings.NewReader(typed))} {
		var got strings.Builder
		if _, err := io.Copy(&got, &keyboard{from: from}); got.String() != want || !errors.Is(err, errLeft) {
			t.Errorf("got %q, %v", got.String(), err)
		}
	}
}
