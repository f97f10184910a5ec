package results

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

func TestAResultHasTheStartAndTheEndOfItsOutput(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	for _, size := range []int{0, MaxText, MaxText + 1, MaxText + MaxTail - 2, MaxText + MaxTail + 9, MaxText + 2*MaxTail + 20, 1 << 20} {
		var text strings.Builder
		for text.Len() < size {
			text.WriteRune([]rune("a\né€😀")[random.IntN(min(5, 1+(size-text.Len())/4))])
		}
		whole := text.String()
		var output Output
		for chunk := range slices.Chunk([]byte(whole), 1+random.IntN(100_000)) {
			output.Add("stderr", chunk)
		}
		result := new(sluicev1.Result)
		check := func(startSize, tailSize int) {
			t.Helper()
			start, tail := result.Stderr, result.StderrTail
			rest, ok := strings.CutPrefix(whole, start)
			if !ok || !strings.HasSuffix(rest, tail) || !utf8.ValidString(start) || !utf8.ValidString(tail) {
				t.Fatalf("%d bytes: the result is not the stream's start and end", size)
			}
			near := func(got, want int) bool { return got <= want && got > want-utf8.UTFMax }
			if !near(len(start), min(size, startSize)) || !near(len(tail), min(len(rest), tailSize)) || result.Truncated != (rest != "") {
				t.Errorf("%d bytes: kept %d and %d, truncated %v", size, len(start), len(tail), result.Truncated)
			}
		}
		output.Fill(result)
		check(MaxText, MaxTail)
		Fit(result, func() bool { return len(result.Stderr) <= MaxText/4 })
		check(MaxText/4, MaxTail/4)
	}
}

func TestAListThatIsCutIsNotCalledOutput(t *testing.T) {
	result := &sluicev1.Result{Stdout: "done\n", Artifacts: make([]*sluicev1.Artifact, 1000)}
	Fit(result, func() bool { return len(result.Artifacts) < 200 })
	if result.Truncated || result.Stdout != "done\n" || len(result.Warnings) != 1 || result.Warnings[0].Rule != "artifacts" {
		t.Errorf("truncated %v, stdout %q, warnings %v", result.Truncated, result.Stdout, result.Warnings)
	}
}
