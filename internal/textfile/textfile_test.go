package textfile

import "testing"

func TestDecodeAndClean(t *testing.T) {
	for _, c := range []struct{ name, saved, decoded, cleaned string }{
		{"empty", "", "", ""},
		{"shorter than a mark", "a", "a", "a"},
		{"UTF-8 with a mark", "\uFEFFé\r\n", "é\r\n", "é\n"},
		{"UTF-16, little-endian", "\xff\xfe\xe9\x00\r\x00\n\x00", "é\r\n", "é\n"},
		{"UTF-16, big-endian", "\xfe\xff\x00\xe9\x00\n", "é\n", "é\n"},
		{"UTF-16 cut short", "\xff\xfea\x00b", "a\uFFFD", "a\uFFFD"},
		{"not UTF-8", "caf\xe9", "caf\xe9", "caf\xe9"},
		{"not UTF-8 after a mark", "\uFEFFcaf\xe9", "caf\xe9", "caf\xe9"},
	} {
		if got := string(Decode([]byte(c.saved))); got != c.decoded {
			t.Errorf("%s: Decode gave %q, want %q", c.name, got, c.decoded)
		}
		if got := string(Clean([]byte(c.saved))); got != c.cleaned {
			t.Errorf("%s: Clean gave %q, want %q", c.name, got, c.cleaned)
		}
	}
}
