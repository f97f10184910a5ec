package release

import (
	"math/rand/v2"
	"testing"

	"github.com/sluice-run/sluice/internal/scan"
)

func TestTwoPassesOfMaskingAreOne(t *testing.T) {
	random := rand.New(rand.NewPCG(7, 8))
	editsOf := func(size int, texts ...string) (edits []scan.Edit) {
		for from := random.IntN(6); from < size; {
			to := min(from+random.IntN(5), size)
			edits = append(edits, scan.Edit{From: int64(from), To: int64(to), Text: texts[random.IntN(len(texts))]})
			from = to + random.IntN(6)
		}
		return edits
	}
	text := []byte("abcdefghijklmnopqrstuvwxyz")
	for range 20_000 {
		first := editsOf(len(text), "[KNOWN]", "'")
		between := apply(text, first, 0)
		second := editsOf(len(between), "<FOUND>", `"`, "")
		if got, want := apply(text, newLayer(first).then(text, second), 0), apply(between, second, 0); string(got) != string(want) {
			t.Fatalf("%v and then %v give %s, want %s", first, second, got, want)
		}
	}
}
