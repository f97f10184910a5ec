package scan

import (
	"slices"
	"testing"
)

// lenient allows what the default policy only reports.
func lenient() Options {
	harmless := func(_, category string) bool { return slices.Contains([]string{Email, Phone, IPAddress}, category) }
	return Options{Key: testKey, Harmless: harmless, Decide: func(f Finding) (Action, error) {
		if harmless(f.Class, f.Category) {
			return Allow, nil
		}
		return Redact, nil
	}}
}

func TestHarmlessClassesDoNotDelayOutput(t *testing.T) {
	waiting := lenient()
	waiting.Harmless = nil
	for _, text := range []string{"write to ana@", "write to ana@example.", "from 10.20.30.", "from 2001:db8:", "call (415) ", "at 100%+"} {
		before, err := standard.Step(nil, []byte(text), false, waiting)
		if err != nil || string(before.Out) == text {
			t.Errorf("%q is not held back at all (error: %v)", text, err)
		}
		if step, err := standard.Step(nil, []byte(text), false, lenient()); err != nil || string(step.Out) != text {
			t.Errorf("of %q, %q shows (error: %v)", text, step.Out, err)
		}
	}
}

func TestHarmlessChangesNeitherOutputNorFindings(t *testing.T) {
	t.Parallel()
	waiting := lenient()
	waiting.Harmless = nil
	for seed := range uint64(rounds(80)) {
		g := seeded(seed)
		text, size := g.medley(8), pick(g, 3, 16, 100)
		want := scanAll(t, standard, string(text), waiting)
		got := inPieces(t, text, lenient(), func() int { return g.IntN(size) }, standard)
		if string(got.Out) != string(want.Out) || !slices.Equal(got.Findings, want.Findings) {
			t.Fatalf("input %q\n got %q %v\nwant %q %v", text, got.Out, got.Findings, want.Out, want.Findings)
		}
	}
}

func TestMaskingAHarmlessClassIsAnError(t *testing.T) {
	o := lenient()
	o.Decide = func(Finding) (Action, error) { return Redact, nil }
	if step, err := standard.Scan([]byte("to ana@example.com"), o); err == nil {
		t.Errorf("got %q", step.Out)
	}
}

func TestConfidenceIsSetBeforeDeciding(t *testing.T) {
	s := mustNew(t, Detector{Class: "staff", Category: NationalID, Pattern: `\bEMP-\d+`})
	var got []Confidence
	scanAll(t, s, seeded(1).token()+" 4111111111111111 ana@example.com EMP-000000000", Options{Decide: func(f Finding) (Action, error) {
		got = append(got, f.Confidence)
		return Redact, nil
	}})
	if want := []Confidence{High, Low, Medium, High}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
