package audit

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/sluice-run/sluice/internal/signing"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// newStore returns the streams of a NATS server that listens nowhere.
func newStore(tb testing.TB) *store.Store {
	return openStore(tb, startBroker(tb, &server.Options{DontListen: true, StoreDir: tb.TempDir()}))
}

func startBroker(tb testing.TB, options *server.Options) *server.Server {
	options.NoSigs, options.JetStream = true, true
	broker := must(server.NewServer(options))
	broker.Start()
	tb.Cleanup(func() { broker.Shutdown(); broker.WaitForShutdown() })
	if !broker.ReadyForConnections(time.Minute) {
		tb.Fatal("NATS did not start")
	}
	return broker
}

func openStore(tb testing.TB, broker *server.Server) *store.Store {
	conn := must(nats.Connect("", nats.InProcessServer(broker), nats.Timeout(time.Minute)))
	tb.Cleanup(conn.Close)
	if err := store.Create(tb.Context(), conn, store.Layout{}); err != nil {
		tb.Fatal(err)
	}
	s := must(store.Open(tb.Context(), conn))
	tb.Cleanup(s.Close)
	return s
}

func newKey() ed25519.PrivateKey {
	_, key, err := ed25519.GenerateKey(nil)
	return must(key, err)
}

func mask(text string) string { return strings.ReplaceAll(text, "s3cret", "[masked]") }

func masks(context.Context, string) (Mask, error) { return mask, nil }

// open starts a ledger whose index is in a folder, or in memory.
func open(tb testing.TB, s *store.Store, dir string) *Ledger {
	return openWith(tb, s, dir, testKey)
}

func openWith(tb testing.TB, s *store.Store, dir string, key ed25519.PrivateKey) *Ledger {
	ledger := must(Open(tb.Context(), s, Options{Key: key, Masks: masks, Dir: dir, Log: slog.New(slog.NewTextHandler(tb.Output(), nil))}))
	tb.Cleanup(ledger.Close)
	return ledger
}

func export(tb testing.TB, ledger *Ledger) []string { return exportOf(tb, ledger, Export{}) }

func exportOf(tb testing.TB, ledger *Ledger, period Export) (lines []string) {
	for next := &period; next != nil; {
		part := must(ledger.Export(tb.Context(), *next))
		lines, next = slices.AppendSeq(lines, strings.Lines(string(part.Lines))), part.Next
	}
	return lines
}

func TestRacingLedgersWriteOneChainInWhichEveryChangeShows(t *testing.T) {
	const each = 10
	s := newStore(t)
	var racing sync.WaitGroup
	var keys []string
	for i := range 3 {
		ledger := openWith(t, s, "", newKey())
		keys = append(keys, ledger.Key())
		racing.Go(func() {
			for n := range each {
				if err := s.Journal.Note(t.Context(), &sluicev1.Note{Kind: "call", Actor: fmt.Sprint("worker-", i, "-", n)}); err != nil {
					t.Error(err)
				}
				if err := ledger.Sync(t.Context()); err != nil {
					t.Error(err)
				}
			}
		})
	}
	racing.Wait()
	late := open(t, s, "")
	lines, keys := export(t, late), append(keys, late.Key())
	verify := func(lines []string) (Verified, error) {
		return Verify(strings.NewReader(strings.Join(lines, "")), keys)
	}
	if whole, err := verify(lines); err != nil || whole.First != 1 || whole.Last != 3*each {
		t.Fatalf("got %+v, %v", whole, err)
	}
	saved := "\uFEFF" + strings.ReplaceAll(strings.TrimSpace(strings.Join(lines, "")), "\n", "\r\n")
	if _, err := verify([]string{saved}); err != nil {
		t.Errorf("saved by another editor: %v", err)
	}
	if _, err := Verify(strings.NewReader(saved), []string{signing.Public(newKey())}); err == nil {
		t.Error("an untrusted key was accepted")
	}

	for i, line := range lines {
		changes := map[string][]string{
			"edited":             slices.Replace(slices.Clone(lines), i, i+1, strings.Replace(line, `"time":"2`, `"time":"1`, 1)),
			"cut off from there": lines[:i],
			"cut off to there":   lines[i+1:],
		}
		if !strings.HasPrefix(line, string(checkpointPrefix)) {
			changes["removed"] = slices.Delete(slices.Clone(lines), i, i+1)
			changes["repeated"] = slices.Insert(slices.Clone(lines), i, line)
			changes["moved"] = slices.Insert(slices.Clone(changes["removed"]), i+1, line)
		}
		for change, changed := range changes {
			if _, err := verify(changed); err == nil {
				t.Errorf("line %d of %d was %s, and the export verifies", i+1, len(lines), change)
			}
		}
	}
}

func TestARechainedLogNeedsTheKey(t *testing.T) {
	key, records := newKey(), []*Record{{Kind: "approval", Actor: "reviewer"}}
	page := must(makePage(records, 0, "", key))
	records[0].Actor = "caller"
	forged := recordLines(must(makePage(records, 0, "", newKey())))[0]
	closing := Checkpoint{Seq: 1, Hash: hashOf(recordLines(page)[0]), From: 1}.line(key)
	closing = bytes.Replace(closing, []byte(hashOf(recordLines(page)[0])), []byte(hashOf(forged)), 1)
	_, err := Verify(bytes.NewReader(slices.Concat(forged, []byte("\n"), closing)), []string{signing.Public(key)})
	if err == nil || !strings.Contains(err.Error(), "signature") {
		t.Fatalf("got %v", err)
	}
}

func TestARecordIsSmallAndHoldsNoSecretOrOutput(t *testing.T) {
	record := func(text string, count int) []byte {
		result := &sluicev1.Result{Stdout: "output", Labels: map[string]string{text: text}, Hold: &sluicev1.Hold{Comment: text}}
		for range count {
			result.Findings = append(result.Findings, &sluicev1.Finding{Path: text, Message: "output"})
			result.Redactions = append(result.Redactions, &sluicev1.Detection{Place: text})
			result.Reasons = append(result.Reasons, &sluicev1.Reason{Message: text})
		}
		return must(json.Marshal(fromEntry(&pipeline.Execution{
			Entry: &sluicev1.Entry{Decision: "placement", Step: pipeline.StepDone, Result: result},
		}, mask)))
	}
	if line := string(record("s3cret", 1)); strings.Count(line, "[masked]") != 6 ||
		strings.Contains(line, "s3cret") || strings.Contains(line, "output") {
		t.Error(line)
	}
	if line := record(strings.Repeat("<", 5000), 1000); len(line) > maxPage {
		t.Errorf("a record of %d bytes", len(line))
	}
}
