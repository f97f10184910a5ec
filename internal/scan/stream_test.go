package scan

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/sluice-run/sluice/internal/scan/decode"
	"github.com/sluice-run/sluice/internal/scan/match"
	"github.com/sluice-run/sluice/internal/scan/rules"
)

var testKey = []byte("fingerprints")

var effort = flag.Int("effort", 1, "multiply the rounds of the property tests")

func rounds(n int) int { return n * *effort }

func scanAll(tb testing.TB, s *Scanner, text string, o Options) Step {
	tb.Helper()
	step, err := s.Scan([]byte(text), o)
	if err != nil {
		tb.Fatal(err)
	}
	return step
}

// inPieces feeds text to the replicas in turn, in pieces of the sizes that next gives.
func inPieces(tb testing.TB, text []byte, o Options, next func() int, replicas ...*Scanner) (all Step) {
	tb.Helper()
	var pending []byte
	for i, final := 0, false; !final; i++ {
		n := min(next(), len(text))
		final = len(text) == 0
		pending, text = append(pending, text[:n]...), text[n:]
		step, err := replicas[i%len(replicas)].Step(all.Cursor, pending, final, o)
		if err != nil {
			tb.Fatal(err)
		}
		if pending = pending[step.Consumed:]; len(pending) > MaxHeld || final && len(pending) > 0 {
			tb.Fatalf("%d bytes are held back (final: %v)", len(pending), final)
		}
		if len(pending) == 0 {
			if last, err := replicas[0].Step(step.Cursor, nil, true, o); err != nil || len(last.Out) > 0 {
				tb.Fatalf("with nothing pending, %q was still held back (error: %v)", last.Out, err)
			}
		}
		all.Out, all.Findings = append(all.Out, step.Out...), append(all.Findings, step.Findings...)
		all.Edits = append(all.Edits, step.Edits...)
		all.Cursor, all.Blocked = step.Cursor, step.Blocked
	}
	return all
}

// applyEdits also checks that the edits are in order and do not overlap.
func applyEdits(tb testing.TB, text string, edits []Edit) string {
	tb.Helper()
	var out strings.Builder
	var done int64
	for _, e := range edits {
		if e.From < done || e.To < e.From || e.To > int64(len(text)) {
			tb.Fatalf("in %.3000q, the edit %v is out of place among %v", text, e, edits)
		}
		out.WriteString(text[done:e.From] + e.Text)
		done = e.To
	}
	return out.String() + text[done:]
}

// checkCuts holds the promises of streaming for one text and one way to cut it.
func checkCuts(tb testing.TB, text []byte, o Options, next func() int, replicas ...*Scanner) {
	tb.Helper()
	want, got := scanAll(tb, replicas[0], string(text), o), inPieces(tb, text, o, next, replicas...)
	if !bytes.Equal(got.Out, want.Out) || !slices.Equal(got.Findings, want.Findings) || got.Blocked != want.Blocked {
		tb.Fatalf("input %.3000q\nwhole %.3000q\n  cut %.3000q\nwhole %v\n  cut %v", text, want.Out, got.Out, want.Findings, got.Findings)
	}
	for _, step := range []Step{want, got} {
		if edited := applyEdits(tb, string(text), step.Edits); edited != string(step.Out) {
			tb.Fatalf("input %.3000q\ngave %.3000q\nbut its edits give %.3000q", text, step.Out, edited)
		}
	}
	masks := slices.ContainsFunc(want.Findings, func(f Finding) bool { return f.Action != Allow })
	if !masks && !bytes.Equal(want.Out, text) {
		tb.Fatalf("with nothing to mask, %q became %q", text, want.Out)
	}
}

// byFingerprint is a policy that gives every mix of actions.
func byFingerprint(f Finding) (Action, error) {
	switch {
	case strings.HasPrefix(f.Fingerprint, "00"):
		return Block, nil
	case f.Fingerprint < "6":
		return Allow, nil
	}
	return Redact, nil
}

var testDetectors = []Detector{
	{Class: "badge", Pattern: `\d{4}`, Keywords: []string{"key"}},
	{Class: "project", Words: []string{"red shoes", "é", "of"}},
}

func mustNew(tb testing.TB, custom ...Detector) *Scanner {
	tb.Helper()
	s, err := New(custom)
	if err != nil {
		tb.Fatal(err)
	}
	return s
}

func TestOutputIsTheSameHoweverCut(t *testing.T) {
	t.Parallel()
	replicas := []*Scanner{mustNew(t, testDetectors...), mustNew(t, testDetectors...)}
	for seed := range uint64(rounds(150)) {
		g := seeded(seed)
		o := Options{Key: testKey, Decide: pick(g, nil, byFingerprint), Whole: g.IntN(2) == 0}
		size := pick(g, 3, 16, 100, 100)
		checkCuts(t, g.medley(8), o, func() int { return g.IntN(size) }, pick(g, replicas, []*Scanner{standard})...)
	}
}

func TestASecretSplitAtAnyByte(t *testing.T) {
	t.Parallel()
	g := seeded(1)
	texts := []string{g.privateKey(2), g.jwt(), g.card(), g.iban(), "to a.b@example.com, ok"}
	for _, e := range encodings {
		texts = append(texts, e.encode("a "+g.token()+" b"))
	}
	for _, text := range texts {
		if len(scanAll(t, standard, text, Options{}).Findings) != 1 {
			t.Fatalf("want one finding in %q", text)
		}
		checkCuts(t, []byte(text), Options{}, func() int { return 1 }, standard)
		for cut := range len(text) {
			sizes := []int{cut, len(text), 0}
			checkCuts(t, []byte(text), Options{}, func() (n int) { n, sizes = sizes[0], sizes[1:]; return n }, standard)
		}
	}
}

// Spans that outgrow what may be held are where cutting could most easily show.
func TestLongSpansAreTheSameHoweverCut(t *testing.T) {
	t.Parallel()
	g := seeded(2)
	long := func(unit string) string { return strings.Repeat(unit, 3*window/len(unit)) }
	for _, text := range []string{
		g.privateKey(1500) + " after " + g.token(),
		"api_key=" + long(g.like(`[a-zA-Z0-9]{99}`)) + " " + g.token(),
		"ghp_" + long("\x1b[0m") + g.like(`[a-zA-Z0-9]{36}`),
		wrap(toBase64(long("some words and "+g.token()+"\n"+strings.Repeat(".", 900))), 76, "\n"),
		"kind: Secret\n " + long("x") + g.card(),
		keyMention + long("/usr/local/lib/python3.11/ssl.py\n") + g.privateKey(3),
		string(g.medley(600)),
	} {
		checkCuts(t, []byte(text), Options{}, func() int { return g.IntN(window) }, standard)
		checkCuts(t, []byte(text), Options{}, func() int { return window }, standard)
	}
}

// The index, the sieves and the reuse of attempts must all be invisible.
func TestSearchFindsWhatBruteForceDoes(t *testing.T) {
	t.Parallel()
	p, err := mustNew(t, testDetectors...).plan()
	if err != nil {
		t.Fatal(err)
	}
	p = newPlan(p.rules[:p.firstColumn], false)
	type key struct{ from, to, rule int }
	fast, slow := &finder{plan: p}, &finder{plan: p}
	for seed := range uint64(rounds(20)) {
		text := seeded(seed).medley(8)
		got, want := map[key]bool{}, map[key]bool{}
		for _, h := range fast.find(text, true) {
			got[key{h.from, h.to, h.rule}] = true
		}
		var plain, unescaped decode.Unescaped
		plain.Text = text
		unescaped.Reset(text, true)
		for _, view := range []*decode.Unescaped{&plain, &unescaped} {
			slow.hits, slow.matcher = nil, match.Matcher{}
			slow.matcher.Reset(view.Text)
			for pos := range view.Text {
				for id := range p.rules {
					if lead := p.rules[id].Lead; lead == nil || !lead.WholeNumber || !rules.AfterDecimalPoint(view.Text[:pos]) {
						slow.attempt(id, view.Text, pos, true)
					}
				}
			}
			for _, h := range slow.hits {
				want[key{view.RawStart(h.from), view.RawEnd(h.to), h.rule}] = true
			}
		}
		if !maps.Equal(got, want) {
			t.Fatalf("in %q\n got %v\nwant %v", text, got, want)
		}
	}
}

// A rule that the index has no room for would cost every text another pass.
func TestBuiltinRulesTakeOnePass(t *testing.T) {
	if p, err := standard.plan(); err != nil || p.index.Passes() != 1 {
		t.Errorf("got %d passes, %v", p.index.Passes(), err)
	}
}

func FuzzCuts(f *testing.F) {
	for seed := range uint64(8) {
		f.Add(seeded(seed).medley(4), seed)
	}
	f.Fuzz(func(t *testing.T, text []byte, seed uint64) {
		g := seeded(seed)
		checkCuts(t, text, Options{Decide: byFingerprint}, func() int { return g.IntN(4 + len(text)/8) }, standard)
	})
}

func FuzzCursor(f *testing.F) {
	for _, text := range []string{"card 4111 1111 ", seeded(1).token() + " and mo"} {
		step, _ := standard.Step(nil, []byte(text), false, Options{})
		f.Add(step.Cursor, []byte(text[step.Consumed:]))
	}
	f.Fuzz(func(t *testing.T, cursor, pending []byte) {
		if step, err := standard.Step(cursor, pending, true, Options{}); err == nil && step.Consumed != len(pending) {
			t.Fatalf("the last step consumed %d bytes of %d", step.Consumed, len(pending))
		}
	})
}

func TestPromptsShowAtOnce(t *testing.T) {
	for _, prompt := range []string{
		"Password: ", "Enter your API key: ", "Password:", ">>> ", "Continue? [y/N] ", "name?", "$ ", "Loading...", "........",
		"\r 45%|████▌     | 45/100 [00:04<00:05, 9.8it/s]", "[=====>    ]", "####", "\x1b[32mok\x1b[0m\n", "42\n", "done\n",
		"Authorization: ", "total 1234 \n", "3.14159\n", "a line of text\r\n",
		keyMention + strings.Repeat("/usr/local/lib/python3.11/ssl.py\n", 40) + "$ ",
	} {
		step, err := standard.Step(nil, []byte(prompt), false, Options{})
		if err != nil || string(step.Out) != prompt {
			t.Errorf("of %q, %q shows (error: %v)", prompt, step.Out, err)
		}
	}
}

func TestAPauseNeverShowsHalfASecret(t *testing.T) {
	token := seeded(1).token()
	for cut := range len(token) {
		step, err := standard.Step(nil, []byte("it is "+token[:cut]), false, Options{})
		if err != nil || string(step.Out) != "it is " {
			t.Errorf("after %d bytes of a token, %q shows (error: %v)", cut, step.Out, err)
		}
	}
}

func TestStepRefusesMisuse(t *testing.T) {
	step, err := standard.Step(nil, []byte("so far ghp_abc"), false, Options{})
	if err != nil {
		t.Fatal(err)
	}
	if _, err := standard.Step(step.Cursor, nil, true, Options{}); err == nil {
		t.Error("dropping the held bytes went unnoticed")
	}
	for n := 1; n < len(step.Cursor); n++ {
		if _, err := standard.Step(step.Cursor[:n], []byte("ghp_abc"), true, Options{}); !errors.Is(err, errCursor) {
			t.Errorf("%d bytes of a cursor: got %v", n, err)
		}
	}
}

func TestWriterAgreesWithScan(t *testing.T) {
	t.Parallel()
	var wg sync.WaitGroup
	for seed := range uint64(4) {
		wg.Go(func() {
			g := seeded(seed)
			text := g.medley(400)
			want, _ := standard.Scan(text, Options{Key: testKey})
			var out bytes.Buffer
			var findings []Finding
			var edits []Edit
			o := Options{Key: testKey, Edited: func(e Edit) { edits = append(edits, e) }}
			w := standard.NewWriter(&out, o, func(f Finding) { findings = append(findings, f) })
			for piece := range slices.Chunk(text, 500+g.IntN(5000)) {
				if n, err := w.Write(piece); n != len(piece) || err != nil {
					t.Errorf("Write: %d, %v", n, err)
				}
			}
			if err := w.Close(); err != nil || !bytes.Equal(out.Bytes(), want.Out) || !slices.Equal(findings, want.Findings) {
				t.Errorf("seed %d: the writer and Scan differ (error: %v)", seed, err)
			}
			if applyEdits(t, string(text), edits) != out.String() {
				t.Errorf("seed %d: the writer's edits do not give its output", seed)
			}
			if _, err := w.Write([]byte("x")); err == nil {
				t.Error("a closed writer took more")
			}
		})
	}
	wg.Wait()
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestMemoryIsFlatOnAnEndlessLine(t *testing.T) {
	piece := []byte(strings.Repeat(seeded(1).like(`[a-zA-Z0-9]{128}`), 512))
	w := standard.NewWriter(io.Discard, Options{}, nil)
	fmt.Fprint(w, "token=")
	var early int64
	for i := range 72 {
		if _, err := w.Write(piece); err != nil {
			t.Fatal(err)
		}
		if i == 8 {
			early = liveHeap()
		}
	}
	if grown := liveHeap() - early; grown > 1<<20 {
		t.Errorf("4 MiB more of the line took %d bytes more", grown)
	}
	runtime.KeepAlive(w)
}

func TestASieveAtTheEndOfATextPassesOnlyItsOwnRules(t *testing.T) {
	p, err := standard.plan()
	if err != nil {
		t.Fatal(err)
	}
	for _, target := range p.targets {
		for _, s := range target.sieves {
			if alive := s.pass(nil); alive == 0 || alive>>s.used != 0 {
				t.Errorf("a sieve with %d openings passes %b", s.used, alive)
			}
		}
	}
}
