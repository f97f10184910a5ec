// Package storetest gives a unit test the real store and audit ledger, on the fake clock of [natstest.Run].
package storetest

import (
	"crypto/ed25519"
	"errors"
	"log/slog"
	"testing"

	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice-run/sluice/internal/audit"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/internal/testutil/natstest"
	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// Tenant is the tenant of [Execution].
const Tenant = "acme"

// A Store is one process's view of the streams, over a link of its own.
type Store struct {
	*store.Store
	Link *natstest.Link

	tb     testing.TB
	server nats.InProcessConnProvider
}

// New starts a NATS server with Sluice's streams in memory, and opens them.
func New(tb testing.TB) *Store {
	tb.Helper()
	s := &Store{tb: tb, server: natstest.Start(tb)}
	s.check(store.Create(tb.Context(), natstest.NewLink(tb, s.server).Connect(), store.Layout{Memory: true}))
	return s.Join()
}

// Join opens the same streams as another process would.
func (s *Store) Join() *Store {
	s.tb.Helper()
	link := natstest.NewLink(s.tb, s.server)
	opened, err := store.Open(s.tb.Context(), link.Connect())
	s.check(err)
	s.tb.Cleanup(opened.Close)
	return &Store{opened, link, s.tb, s.server}
}

// Ledger starts an audit ledger that masks nothing.
func (s *Store) Ledger() *audit.Ledger {
	s.tb.Helper()
	key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	ledger, err := audit.Open(s.tb.Context(), s.Store, key, func(text string) string { return text }, Log(s.tb))
	s.check(err)
	s.tb.Cleanup(ledger.Close)
	return ledger
}

// Log returns a logger that writes to the test's output.
func Log(tb testing.TB) *slog.Logger { return slog.New(slog.NewTextHandler(tb.Output(), nil)) }

// Execution returns a request's first journal entry, which has not been stored yet.
func Execution(request *sluicev1.Request) *pipeline.Execution {
	x := &pipeline.Execution{Entry: &sluicev1.Entry{
		Tenant: Tenant, Request: request,
		Result: &sluicev1.Result{Id: request.Id, AcceptedAt: timestamppb.Now(), Timings: new(sluicev1.Timings)},
	}}
	x.Advance(audit.KindAccepted, pipeline.StepAdmission)
	return x
}

// Commit stores an execution's next entry.
func (s *Store) Commit(x *pipeline.Execution) {
	s.tb.Helper()
	s.check(s.Journal.Commit(s.tb.Context(), x))
}

// Head returns the newest entry of one of [Tenant]'s executions.
func (s *Store) Head(id string) *pipeline.Execution {
	s.tb.Helper()
	x, err := s.Journal.Head(s.tb.Context(), Tenant, id)
	s.check(err)
	return x
}

// Notes returns the outcomes of the journal's notes of one kind, oldest first.
func (s *Store) Notes(kind string) (outcomes []string) {
	s.tb.Helper()
	journal := s.Stream(pipeline.JournalStream)
	for seq := uint64(1); ; seq++ {
		msg, err := journal.Next(s.tb.Context(), pipeline.NoteSubject(kind), seq)
		if errors.Is(err, store.ErrNotFound) {
			return outcomes
		}
		s.check(err)
		note := new(sluicev1.Note)
		s.check(proto.Unmarshal(msg.Data, note))
		outcomes = append(outcomes, note.Outcome)
		seq = msg.Sequence
	}
}

func (s *Store) check(err error) {
	s.tb.Helper()
	if err != nil {
		s.tb.Fatal(err)
	}
}
