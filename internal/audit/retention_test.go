package audit

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice-run/sluice/internal/store"
)

func TestVerifyTellsRetentionFromACut(t *testing.T) {
	t.Parallel()
	s := newStore(t)
	l := open(t, s, t.TempDir())
	var times []time.Time
	var pages []uint64
	for n := range 4 {
		times, pages = append(times, time.Now()), append(pages, must(l.pages.State(t.Context())).LastSeq+1)
		finish(t, s, accept(t, s, "acme", fmt.Sprint("run-", n), fmt.Sprint("user-", n)))
		check(t, l.Sync(t.Context()))
	}
	wantStart := func(l *Ledger, period Export, first uint64, start Start) []string {
		t.Helper()
		lines := exportOf(t, l, period)
		verified, err := verify(lines)
		if verified.First != first || verified.Start != start || (err != nil) != (start == StartMissing) {
			t.Fatalf("got %+v, %v; want record %d and %q", verified, err, first, start)
		}
		return lines
	}
	wantStart(l, Export{}, 1, "")
	wantStart(l, Export{Since: times[1]}, 3, StartPeriod)

	for range 2 {
		check(t, l.Expire(t.Context(), times[1]))
	}
	wantStart(l, Export{}, 3, StartRetention)
	wantStart(open(t, s, ""), Export{Until: times[2]}, 3, StartRetention)
	if text := found(t, l, Filter{Kind: KindExpiry}); strings.Count(text, "\n") != 1 ||
		!strings.Contains(text, `"first":"1"`) || !strings.Contains(text, `"last":"2"`) {
		t.Errorf("the records of retention: %s", text)
	}
	if text := found(t, l, Filter{}); strings.Contains(text, "run-0") || !strings.Contains(text, "user-1") {
		t.Errorf("the log now has %s", text)
	}
	if left := must(l.people.get(t.Context(), l.people.pseudonymKey(userKey{"acme", "user-0"}))); left != "" {
		t.Errorf("a user with no record still has the pseudonym %s", left)
	}

	check(t, l.pages.Purge(t.Context(), store.AuditSubject, pages[2]))
	check(t, l.Expire(t.Context(), times[1]))
	wantStart(open(t, s, ""), Export{}, 5, StartMissing)
	lines := wantStart(l, Export{}, 5, StartMissing)
	for _, forged := range []string{`"start":"retention",`, ""} {
		last := strings.Replace(lines[len(lines)-1], `"start":"missing",`, forged, 1)
		if _, err := verify(append(slices.Clone(lines[:len(lines)-1]), last)); err == nil {
			t.Errorf("the export verifies with %q", forged)
		}
	}

	l.Close()
	check(t, l.pages.Purge(t.Context(), store.AuditSubject, 0))
	wantStart(open(t, s, t.TempDir()), Export{}, 1, StartMissing)
}

func TestALogThatAnEarlierReleaseShortenedVerifies(t *testing.T) {
	t.Parallel()
	s := newStore(t)
	log := &chain{store: s, old: true}
	log.appendOld(t, "acme", "expired", "ada")
	log.appendOld(t, "acme", "kept", "ada")
	check(t, s.Stream(store.AuditStream).Purge(t.Context(), store.AuditSubject, 2))
	if verified, err := verify(export(t, open(t, s, ""))); err != nil || verified.Start != StartUnrecorded {
		t.Errorf("got %+v, %v", verified, err)
	}
}

func TestAnExportOutlastsRetentionOfItsStart(t *testing.T) {
	t.Parallel()
	s := newStore(t)
	log := &chain{store: s}
	log.append(t, &Record{Kind: "large", Details: map[string]string{"text": strings.Repeat("x", maxPage)}})
	between := time.Now()
	log.append(t, &Record{Kind: "small"})
	l := open(t, s, "")
	part := must(l.Export(t.Context(), Export{}))
	check(t, l.Expire(t.Context(), between))
	if verified, err := verify(append([]string{string(part.Lines)}, exportOf(t, l, *part.Next)...)); err != nil || verified.First != 1 {
		t.Errorf("got %+v, %v", verified, err)
	}
}
