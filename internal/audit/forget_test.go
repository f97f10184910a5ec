package audit

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

func inFiles(dir, text string) bool {
	return slices.ContainsFunc(must(filepath.Glob(filepath.Join(dir, "*"))), func(path string) bool {
		content, _ := os.ReadFile(path) // SQLite's own files come and go.
		return bytes.Contains(content, []byte(text))
	})
}

func TestAForgottenNameIsGoneAndTheAccountsStayRight(t *testing.T) {
	t.Parallel()
	const name, others = "ada.lovelace@example.com", 120
	s, dir := newStore(t), t.TempDir()
	(&chain{store: s, old: true}).appendOld(t, "acme", "old", name)
	l, stopped := open(t, s, dir), open(t, s, dir)
	finish(t, s, accept(t, s, "acme", "new", name))
	call := &sluicev1.Note{Kind: "call", Tenant: "acme", Id: "new", Details: map[string]string{"path": "/" + name}}
	check(t, s.Journal.Note(t.Context(), call))
	found(t, l, Filter{})
	for n := range others { // They make the table of names outgrow its first page.
		finish(t, s, accept(t, s, "acme", fmt.Sprint("other-", n), fmt.Sprint("someone-else-with-a-long-name-", n)))
	}
	waiting := accept(t, s, "acme", "waiting", name)
	if err := l.Forget(t.Context(), "acme", name, "root"); !errors.Is(err, ErrUserActive) {
		t.Errorf("with an execution open, got %v", err)
	}
	finish(t, s, waiting)

	for _, filter := range []Filter{{User: name}, {Labels: map[string]string{"owner": name}}} {
		if text := found(t, stopped, filter); strings.Count(text, `"user":"`+name) != 8 || strings.Contains(text, "pseudonym") {
			t.Errorf("before, %+v finds %s", filter, text)
		}
	}
	stopped.Close()
	lines := export(t, l)
	naming := slices.IndexFunc(lines, func(line string) bool { return strings.Contains(line, `"users":`) && strings.Contains(line, name) })
	if verified := must(verify(lines)); verified.Unnamed != 0 || naming < 0 || !inFiles(dir, name) {
		t.Fatalf("before, the export is %+v and names the user on line %d", verified, naming)
	}
	lines[naming] = strings.Replace(lines[naming], name, "mallory", 1)
	if _, err := verify(lines); err == nil {
		t.Error("an export verifies with a name changed")
	}

	check(t, l.Forget(t.Context(), "acme", name, "root"))
	check(t, l.Forget(t.Context(), "acme", name, "root"))
	wantGone := func(l *Ledger, dir string) {
		t.Helper()
		text := found(t, l, Filter{}) + fmt.Sprint(must(l.Runs(t.Context(), Filter{}, 0, 1000)),
			must(l.Usage(t.Context(), Filter{}, []string{"user", "label:owner"})))
		if strings.Contains(text, name) || inFiles(dir, name) || strings.Count(text, `"kind":"forget"`) != 1 {
			t.Errorf("the name is in the files (%t), or in %s", inFiles(dir, name), text)
		}
		if text := found(t, l, Filter{User: name}) + found(t, l, Filter{Labels: map[string]string{"owner": name}}); text != "" {
			t.Errorf("the name still finds %s", text)
		}
		spent, total := l.Spent("acme", "app", name, time.Now()), must(l.Usage(t.Context(), Filter{}, nil))[0]
		if spent.Tenant.Month.USD != others+3 || spent.Caller != spent.Tenant || spent.User.Month.USD != 0 || total.USD != others+3 {
			t.Errorf("the spending is %+v, and the usage %+v", spent, total)
		}
	}
	wantGone(l, dir)
	l.Close()
	l = open(t, s, dir)
	wantGone(l, dir)
	rebuilt := t.TempDir()
	wantGone(open(t, s, rebuilt), rebuilt)

	lines = export(t, l)
	const oldRecords = 3
	if verified := must(verify(lines)); verified.Unnamed != 1 || strings.Contains(strings.Join(lines[oldRecords:], ""), name) {
		t.Errorf("the export is %+v, or has the name outside the page of format 1", verified)
	}
	check(t, s.Erasable().Each(t.Context(), ">", func(key string, value []byte) error {
		if string(value) == name {
			return fmt.Errorf("%s still has the name", key)
		}
		return nil
	}))
}

func TestForgettingSparesOtherTenantsAndAUserCanReturn(t *testing.T) {
	t.Parallel()
	s := newStore(t)
	l, replica := open(t, s, ""), open(t, s, "")
	for _, user := range []string{"ada", "s3cret"} {
		finish(t, s, accept(t, s, "acme", user+"-before", user))
		finish(t, s, accept(t, s, "globex", user+"-namesake", user))
		check(t, l.Forget(t.Context(), "acme", user, "root"))
		finish(t, s, accept(t, s, "acme", user+"-after", user))
		for _, l := range []*Ledger{l, replica} {
			text := found(t, l, Filter{User: user})
			if strings.Contains(text, "-before") || !strings.Contains(text, "-namesake") || !strings.Contains(text, "-after") ||
				strings.Contains(text, `"user":"s3cret"`) {
				t.Errorf("%s finds %s", user, text)
			}
			for _, tenant := range []string{"acme", "globex"} {
				if spent := l.Spent(tenant, "app", user, time.Now()).User.Month.USD; spent != 1 {
					t.Errorf("%s of %s has spent %v", user, tenant, spent)
				}
			}
		}
	}
}

func TestANameIsConcealedOnlyWhereItIsTheName(t *testing.T) {
	for _, c := range [][3]string{
		{"ada", "ada, adam, nevada and /ada", "P, adam, nevada and /P"},
		{"ada", "adada ada", "adada P"},
		{"1", `user "1" has a quota of 1`, `user "P" has a quota of 1`},
		{`a "b"`, `user "a \"b\"" is over`, `user "P" is over`},
		{"Zoë", "Zoë Zoëy", "P Zoëy"},
	} {
		if got := concealIn(c[1], c[0], "P"); got != c[2] {
			t.Errorf("%q in %q gives %q, want %q", c[0], c[1], got, c[2])
		}
	}
}
