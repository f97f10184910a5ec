package scan

import (
	"strings"
	"testing"
)

// inTurns flushes after each part, and returns what each put out and all the findings.
func inTurns(t *testing.T, parts ...string) (out []string, found []Finding) {
	t.Helper()
	s, err := New(nil)
	if err != nil {
		t.Fatal(err)
	}
	var cursor, pending []byte
	for _, part := range parts {
		pending = append(pending, part...)
		step, err := s.Flush(cursor, pending, Options{})
		if err != nil {
			t.Fatal(err)
		}
		cursor, pending = step.Cursor, pending[step.Consumed:]
		out, found = append(out, string(step.Out)), append(found, step.Findings...)
	}
	return out, found
}

func TestTheRestOfASecretIsMaskedAfterAFlush(t *testing.T) {
	g := seeded(1)
	for _, secret := range []string{g.token(), g.jwt(), g.card(), strings.TrimSpace(g.privateKey(3))} {
		for cut := 1; cut < len(secret); cut += 1 + len(secret)/20 {
			first := "before " + secret[:cut]
			out, _ := inTurns(t, first, secret[cut:]+"\nafter\n")
			if alone := masked(t, first); out[0] != alone {
				t.Errorf("a flush gave %q, and the end of the stream %q", out[0], alone)
			}
			if marker, rest, _ := strings.Cut(out[1], "]"); !strings.HasPrefix(marker, "[REDACTED:") || rest != "\nafter\n" {
				t.Errorf("after %q came %q", first, out[1])
			}
		}
	}
}

func TestFlushesNeitherRepeatNorLoseText(t *testing.T) {
	g := seeded(2)
	parts := []string{"a gh", "", "ost, ", g.token(), "", "\n41", "11 of them\n"}
	out, found := inTurns(t, parts...)
	if got, want := strings.Join(out, ""), masked(t, strings.Join(parts, "")); got != want || len(found) != 1 {
		t.Errorf("got %q with %d findings, want %q with one", got, len(found), want)
	}
}
