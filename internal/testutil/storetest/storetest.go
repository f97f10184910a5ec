// Package storetest gives a unit test the real store and audit ledger, on the fake clock of [natstest.Run].
package storetest

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice-run/sluice/internal/audit"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/internal/testutil/natstest"
	"github.com/sluice-run/sluice/pipeline"
	"github.com/sluice-run/sluice/plugins"
	"github.com/sluice-run/sluice/policies"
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
	masks := func(context.Context, string) (audit.Mask, error) {
		return func(text string) string { return text }, nil
	}
	ledger, err := audit.Open(s.tb.Context(), s.Store, audit.Options{Key: key, Masks: masks, Log: Log(s.tb)})
	s.check(err)
	s.tb.Cleanup(ledger.Close)
	return ledger
}

// SetPolicy makes the default policy live, with rules added to its package sluice.admission.
// No analyzer runs under it, and bash needs none. It returns the revision's digest.
func SetPolicy(tb testing.TB, st *store.Store, rules string) string {
	tb.Helper()
	bundle := policies.Default()
	bundle["test.rego"] = []byte("package sluice.admission\n\n" + strings.TrimSpace(rules) + "\n")
	return SetBundle(tb, st, bundle)
}

// SetBundle is [SetPolicy] for a bundle that is made from the default one.
func SetBundle(tb testing.TB, st *store.Store, bundle policies.Bundle) string {
	tb.Helper()
	bundle["data.yaml"] = []byte(strings.NewReplacer(
		"disabled: []", "disabled: ["+strings.Join(plugins.BuiltinNames(), ", ")+"]",
		"unanalyzed_languages: []", "unanalyzed_languages: [bash]",
	).Replace(string(bundle["data.yaml"])))

	digest := bundle.Digest()
	archive, err := bundle.Pack()
	if err == nil {
		_, err = st.Blobs.Write(tb.Context(), store.KindPolicy, store.BlobName(digest), bytes.NewReader(archive))
	}
	if err == nil {
		err = st.Registry.Set(tb.Context(), store.KindPolicy, store.PolicyLive, store.Revision{Digest: digest, Time: time.Now()})
	}
	if err != nil {
		tb.Fatal(err)
	}
	return digest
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

// Notes returns the journal's notes of one kind, oldest first.
func Notes(tb testing.TB, st *store.Store, kind string) (notes []*sluicev1.Note) {
	tb.Helper()
	journal := st.Stream(pipeline.JournalStream)
	for seq := uint64(1); ; seq++ {
		msg, err := journal.Next(tb.Context(), pipeline.NoteSubject(kind), seq)
		if errors.Is(err, store.ErrNotFound) {
			return notes
		}
		note := new(sluicev1.Note)
		if err == nil {
			err = proto.Unmarshal(msg.Data, note)
		}
		if err != nil {
			tb.Fatal(err)
		}
		notes = append(notes, note)
		seq = msg.Sequence
	}
}

func (s *Store) check(err error) {
	s.tb.Helper()
	if err != nil {
		s.tb.Fatal(err)
	}
}
