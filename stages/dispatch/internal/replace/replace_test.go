package replace_test

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/sluice-run/sluice/internal/scan"
	"github.com/sluice-run/sluice/stages/dispatch/internal/replace"
)

func TestItAgreesWithPackageStrings(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	text := func(most int) string {
		var letters []byte
		for range 1 + random.IntN(most) {
			letters = append(letters, "ab\r\n\xff"[random.IntN(5)])
		}
		return string(letters)
	}
	for range 5000 {
		file, oldText, newText, all := text(20), text(3), text(3), random.IntN(2) == 0
		got, count, err := replace.NewView([]byte(file), nil).Replace(oldText, newText, all, 1000)
		first := strings.Index(file, oldText)
		if refused := first < 0 || !all && first != strings.LastIndex(file, oldText); refused != (err != nil) {
			t.Fatalf("%q in %q: %v", oldText, file, err)
		}
		if err == nil && (string(got) != strings.ReplaceAll(file, oldText, newText) || count != strings.Count(file, oldText)) {
			t.Fatalf("%q for %q in %q: got %q, %d", newText, oldText, file, got, count)
		}
	}
}

func TestOnlyAWholeMarkerMatches(t *testing.T) {
	view := replace.NewView([]byte("secret = hunter2\n"), []scan.Edit{{From: 9, To: 16, Text: "[REDACTED:secret]"}})
	for oldText, want := range map[string]string{
		"secret": "X = [REDACTED:secret]\n", "[REDACTED:secret]": "secret = X\n", "hunter": "", "= [RED": "", "]\n": "",
	} {
		if got, _, err := view.Replace(oldText, "X", true, 1000); string(got) != want || (err != nil) != (want == "") {
			t.Errorf("%q: got %q, %v", oldText, got, err)
		}
	}
}

func TestTheResultIsBounded(t *testing.T) {
	_, _, err := replace.NewView([]byte("aaaa"), nil).Replace("a", "long", true, 15)
	if err == nil || !strings.Contains(err.Error(), "15 bytes") {
		t.Errorf("got %v", err)
	}
}
