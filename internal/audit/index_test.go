package audit

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sluice-run/sluice/internal/audit/internal/database"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/internal/testutil/testenv"
)

// wantState checks a ledger whose log has one open execution of ada's, and some that ended.
func wantState(t *testing.T, l *Ledger, ended int) {
	t.Helper()
	check(t, l.Sync(t.Context()))
	if spent := l.Spent("acme", "app", "ada", time.Now()); spent.User.Month.USD != float64(ended) || l.Backlog("acme") != 1 {
		t.Errorf("the spending is %+v, and the backlog %d", spent, l.Backlog("acme"))
	}
	if text := found(t, l, Filter{User: "ada"}); strings.Count(text, `"user":"ada"`) != 2*ended+1 {
		t.Errorf("the search finds %s", text)
	}
	if runs := must(l.Runs(t.Context(), Filter{ID: "ended-0"}, 0, 9)); len(runs) != 1 || runs[0].Status != "failed" {
		t.Errorf("the list is %+v", runs)
	}
}

// indexed writes the log that [wantState] expects, and returns the file of its index.
func indexed(t *testing.T, s *store.Store, ended int) []byte {
	dir := t.TempDir()
	l := open(t, s, dir)
	if _, err := s.Journal.Head(t.Context(), "acme", "open"); err != nil {
		accept(t, s, "acme", "open", "ada")
	}
	for n := range ended {
		finish(t, s, accept(t, s, "acme", fmt.Sprint("ended-", n), "ada"))
	}
	wantState(t, l, ended)
	l.Close()
	return must(os.ReadFile(filepath.Join(dir, "0.db")))
}

func TestAnIndexThatCannotBeTrustedIsRebuilt(t *testing.T) {
	t.Parallel()
	s := newStore(t)
	file, other := indexed(t, s, 2), filepath.Join(t.TempDir(), "other.db")
	must(database.Open(other, "CREATE TABLE progress (page)")).Close()
	for name, content := range map[string][]byte{
		"empty":             nil,
		"not a database":    bytes.Repeat([]byte("garbage "), 2000),
		"cut short":         file[:len(file)/2],
		"one word changed":  bytes.ReplaceAll(file, []byte("failed"), []byte("denied")),
		"of a shorter log":  indexed(t, newStore(t), 1),
		"of a longer log":   indexed(t, newStore(t), 9),
		"of another schema": must(os.ReadFile(other)),
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			check(t, os.WriteFile(filepath.Join(dir, "0.db"), content, 0o600))
			wantState(t, open(t, s, dir), 2)
		})
	}
}

func TestAnIndexIsRebuiltWhenTheLogWentOnFromABackup(t *testing.T) {
	t.Parallel()
	s, restored, dir := newStore(t), newStore(t), t.TempDir()
	keys := must(restored.JS.KeyValue(t.Context(), store.KeyBucket))
	must(keys.Put(t.Context(), "fingerprint", must(s.FingerprintKey(t.Context()))))
	(&chain{store: s}).appendOld(t, "acme", "lost", "ada")
	(&chain{store: restored}).appendOld(t, "acme", "since", "ada")
	before := open(t, s, dir)
	found(t, before, Filter{})
	before.Close()
	if text := found(t, open(t, restored, dir), Filter{}); strings.Contains(text, "lost") || !strings.Contains(text, "since") {
		t.Errorf("the search finds %s", text)
	}
}

func TestARestartReadsOnlyTheNewPages(t *testing.T) {
	t.Parallel()
	s, dir := newStore(t), t.TempDir()
	check(t, os.WriteFile(filepath.Join(dir, "0.db"), indexed(t, s, 2), 0o600))
	pages := s.Stream(store.AuditStream)
	check(t, pages.Purge(t.Context(), store.AuditSubject, must(pages.State(t.Context())).LastSeq))
	check(t, s.Erasable().Delete(t.Context(), "audit.name.>"))
	wantState(t, open(t, s, dir), 2) // A rebuild would have found neither the records nor the name.
}

func TestReplicasShareAFolderAndOneWithNoneStillWorks(t *testing.T) {
	temporary := t.TempDir()
	s, dir := newStore(t), t.TempDir()
	indexed(t, s, 1)
	t.Setenv("TMPDIR", temporary)
	notAFolder := filepath.Join(dir, "file")
	check(t, os.WriteFile(notAFolder, nil, 0o600))
	replicas := []*Ledger{open(t, s, dir), open(t, s, dir), open(t, s, filepath.Join(notAFolder, "index"))}
	finish(t, s, accept(t, s, "acme", "later", "ada"))
	for _, l := range replicas {
		wantState(t, l, 2)
	}
	if files := must(filepath.Glob(filepath.Join(dir, "*.db"))); len(files) != 2 || len(must(os.ReadDir(temporary))) != 1 {
		t.Errorf("the files are %q, and %v", files, must(os.ReadDir(temporary)))
	}
	replicas[2].Close()
	if left := must(os.ReadDir(temporary)); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}

	t.Setenv("TMPDIR", notAFolder)
	wantState(t, open(t, s, filepath.Join(notAFolder, "index")), 2)
}

func TestAdmissionWaitsNeitherForQueriesNorForTheIndex(t *testing.T) {
	t.Parallel()
	s := newStore(t)
	l := open(t, s, t.TempDir())
	accept(t, s, "acme", "open", "ada")
	found(t, l, Filter{})
	db := l.index.view()
	ctx, release := context.WithCancel(t.Context())
	var holding, held sync.WaitGroup
	for _, use := range []func(context.Context, func(*database.Conn)) error{db.Read, db.Read, db.Read, db.Write} {
		held.Add(1)
		holding.Go(func() { must(0, use(t.Context(), func(*database.Conn) { held.Done(); <-ctx.Done() })) })
	}
	held.Wait()
	finish(t, s, accept(t, s, "acme", "ended-0", "ada"))
	check(t, l.Sync(t.Context()))
	if spent := l.Spent("acme", "app", "ada", time.Now()); spent.Tenant.Month.USD != 1 || !l.IsOpen("acme", "open") {
		t.Errorf("the spending is %+v", spent)
	}
	release()
	holding.Wait()
	wantState(t, l, 1)
}

func TestAFullDiskFailsOnlyQueriesAndOnlyWhileItIsFull(t *testing.T) {
	t.Parallel()
	const ended = 100
	s := newStore(t)
	l := open(t, s, t.TempDir())
	accept(t, s, "acme", "open", "ada")
	found(t, l, Filter{})
	limit := func(pages int) {
		check(t, l.index.view().Write(t.Context(), func(c *database.Conn) { c.Int(fmt.Sprint("PRAGMA max_page_count = ", pages)) }))
	}
	limit(1)
	for n := range ended {
		finish(t, s, accept(t, s, "acme", fmt.Sprint("ended-", n), "ada"))
	}
	if _, err := l.Search(t.Context(), Search{}); err == nil || !strings.Contains(err.Error(), "disk is full") {
		t.Errorf("a search gives %v", err)
	}
	if spent := l.Spent("acme", "app", "ada", time.Now()); spent.User.Month.USD != ended || l.Unindexed() == 0 {
		t.Errorf("the spending is %+v", spent)
	}
	for _, filter := range []Filter{{ID: "open"}, {Outcome: "accepted", User: "ada"}} {
		if runs, err := l.Runs(t.Context(), filter, 0, 9); err != nil || len(runs) != 1 || runs[0].User != "ada" {
			t.Errorf("%+v lists %+v, %v", filter, runs, err)
		}
	}
	must(verify(export(t, l)))
	limit(1 << 20)
	testenv.Await(t, time.Minute, "a search works again", func() bool {
		_, err := l.Search(t.Context(), Search{})
		return err == nil
	})
	wantState(t, l, ended)
}
