package govern

import (
	"strings"
	"testing"

	"github.com/sluice-run/sluice/internal/nats/broker"
	"github.com/sluice-run/sluice/internal/server"
	"github.com/sluice-run/sluice/internal/server/adminapi"
	"github.com/sluice-run/sluice/internal/testutil/servertest"
	adminv1 "github.com/sluice-run/sluice/proto/sluice/admin/v1"
)

func TestAHoldAndTheLogSurviveARestart(t *testing.T) {
	s := start(t, "")
	s.run(onHold("waits"), held)
	own := onHold("own")
	own.User = "sluice-admin"
	s.run(own, held)
	s.Close()

	s = site{servertest.Start(t, s.Options), t}
	_, err := adminapi.New(s.Admin).Approve(t.Context(), &adminv1.Target{Id: "own"})
	if err == nil || !strings.Contains(err.Error(), "someone else") {
		t.Errorf("the request's user approved it: %v", err)
	}
	call(s, adminapi.Client.Approve, &adminv1.Target{Id: "waits"})
	if result := s.reaches("waits", succeeded); result.Hold.ApprovedBy != "sluice-admin" {
		t.Fatal(result)
	}
	s.verify()
}

func TestHaltCancelsRunningQueuedAndHeldWork(t *testing.T) {
	s := start(t, "", func(o *server.Options) { o.Config.Dispatch.Slots = 1 })
	s.submit(shell("running", "sleep 600"))
	s.reaches("running", running)
	s.submit(shell("queued", "sleep 600"))
	s.run(onHold("held"), held)
	if count := call(s, adminapi.Client.Halt, &adminv1.Target{Tenant: "another"}); count.Executions != 0 {
		t.Fatalf("another tenant's halt canceled %d", count.Executions)
	}
	// A comment that no page of the log could hold must not stop the log.
	if count := call(s, adminapi.Client.Halt, &adminv1.Target{
		Tenant: broker.DefaultTenant, Comment: strings.Repeat("x", 3<<20),
	}); count.Executions != 3 {
		t.Fatalf("canceled %d", count.Executions)
	}
	for _, id := range []string{"running", "queued", "held"} {
		s.reaches(id, canceled)
	}
	halts := s.records(&adminv1.Filter{Kind: "halt", Tenant: broker.DefaultTenant})
	if len(halts) != 1 || len(halts[0].Details["comment"]) > 3000 {
		t.Fatalf("%d records of the halt, or one that was not cut", len(halts))
	}
}
