package admin

import (
	"strings"
	"testing"

	"github.com/sluice-run/sluice/internal/sessions"
	"github.com/sluice-run/sluice/internal/store/scrub"
	"github.com/sluice-run/sluice/internal/testutil/natstest"
	"github.com/sluice-run/sluice/internal/testutil/storetest"
	adminv1 "github.com/sluice-run/sluice/proto/sluice/admin/v1"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// afterATurn returns a server on which the execution "turn" has run in the session "shared".
func afterATurn(t *testing.T) (*Server, *storetest.Store) {
	st := storetest.New(t)
	s := &Server{Store: st.Store, Ledger: st.Ledger(), scrubs: scrub.Start(st.Store, storetest.Log(t))}
	t.Cleanup(s.scrubs.Close)
	request := &sluicev1.Request{Id: "turn", Session: "shared"}
	x := storetest.Execution(request)
	if err := (&sessions.Manager{Store: st.Store}).Issue(t.Context(), x, sessions.ShapeOf(request)); err != nil {
		t.Fatal(err)
	}
	st.Commit(x)
	x.Attempt = 1
	x.Finish("result", sluicev1.Status_STATUS_SUCCEEDED)
	st.Commit(x)
	return s, st
}

func TestAPurgeThatFailsStillSaysWhatItEnded(t *testing.T) {
	for _, failing := range []string{"$JS.API.STREAM.PURGE.", "sluice.note.scrub"} {
		natstest.Run(t, func(t *testing.T) {
			s, st := afterATurn(t)
			st.Link.DropAcks(func(subject string) bool { return strings.HasPrefix(subject, failing) })
			request := &adminv1.PurgeRequest{Tenant: storetest.Tenant, Id: "turn"}
			report, err := s.purge(t.Context(), "operator", request)
			if err != nil || !report.More || len(report.Sessions) != 1 {
				t.Fatalf("while %s fails: %v, %v", failing, report, err)
			}
			request.Scrub = report.Scrub
			if report, err := s.purge(t.Context(), "operator", request); err == nil {
				t.Errorf("while %s still fails: %v", failing, report)
			}
			st.Link.DropAcks(func(string) bool { return false })
			if report, err := s.purge(t.Context(), "operator", request); err != nil || report.More || !st.Head("turn").Result.Purged {
				t.Errorf("once %s works: %v, %v", failing, report, err)
			}
		})
	}
}

func TestAScrubOfAnotherPurgeIsRefused(t *testing.T) {
	natstest.Run(t, func(t *testing.T) {
		s, st := afterATurn(t)
		st.Link.DropAcks(func(subject string) bool { return subject == "sluice.note.scrub" })
		report, err := s.purge(t.Context(), "operator", &adminv1.PurgeRequest{Tenant: storetest.Tenant, Id: "turn"})
		if err != nil || report.Scrub == 0 {
			t.Fatalf("the first purge: %v, %v", report, err)
		}
		st.Link.DropAcks(func(string) bool { return false })
		next := &adminv1.PurgeRequest{Tenant: storetest.Tenant, User: "someone", Scrub: report.Scrub}
		if report, err := s.purge(t.Context(), "operator", next); err == nil || !strings.Contains(err.Error(), "another purge") {
			t.Errorf("the next purge: %v, %v", report, err)
		}
	})
}
