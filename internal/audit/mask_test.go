package audit

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/sluice-run/sluice/internal/store"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

func TestALateLedgerMasksWithThePolicyThatGoverned(t *testing.T) {
	t.Parallel()
	s := newStore(t)
	push := func(revision string) {
		check(t, s.Registry.Set(t.Context(), store.KindPolicy, store.PolicyLive, store.Revision{Digest: revision, Time: time.Now()}))
	}
	run := func(id, label, revision string) {
		x := accept(t, s, "acme", id, label)
		if revision != "" {
			x.Result.PolicyRevision = revision
			finish(t, s, x)
		}
	}
	push("apples")
	run("under-the-first", "apples", "apples")
	run("admitted-after-a-push", "pears", "pears")
	run("not-admitted", "apples and pears", "")
	run("unloadable", "quinces", "broken")
	push("pears")
	push("plums")
	note := &sluicev1.Note{Kind: "shadow", Tenant: "acme", Id: "under-the-first", Details: map[string]string{"was": "apples"}}
	check(t, s.Journal.Note(t.Context(), note))
	run("under-the-last", "apples", "plums")

	// Each revision masks its own name.
	masks := func(_ context.Context, revision string) (Mask, error) {
		if revision == "broken" {
			return nil, errors.New("it does not compile")
		}
		return func(text string) string { return strings.ReplaceAll(text, revision, "[masked]") }, nil
	}
	l := must(Open(t.Context(), s, Options{Key: testKey, Masks: masks, Log: slog.New(slog.DiscardHandler)}))
	defer l.Close()
	for id, want := range map[string]string{
		"under-the-first":       `"owner":"[masked]"`,
		"admitted-after-a-push": `"owner":"[masked]"`,
		"not-admitted":          `"owner":"[masked] and [masked]"`,
		"unloadable":            `"[withheld]":"[withheld]"`,
		"under-the-last":        `"owner":"apples"`,
	} {
		text := found(t, l, Filter{ID: id})
		if strings.Count(text, want) != strings.Count(text, `"labels"`) || text == "" || strings.Contains(text, `"was":"apples"`) {
			t.Errorf("%s has %s", id, text)
		}
	}
}
