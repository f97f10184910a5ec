package govern

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/audit"
	"github.com/sluice-run/sluice/internal/nats/broker"
	"github.com/sluice-run/sluice/internal/server"
	"github.com/sluice-run/sluice/internal/server/adminapi"
	"github.com/sluice-run/sluice/internal/testutil/servertest"
	adminv1 "github.com/sluice-run/sluice/proto/sluice/admin/v1"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

func TestThreeReplicasAdmitExactlyTheQuota(t *testing.T) {
	// With no analysis stage, what is admitted stays unfinished and keeps its slot.
	s := start(t, `quotas contains {"per": "user", input.request.user: 50} if input.request.user != ""`, func(o *server.Options) {
		o.Stages = []string{broker.Admission}
	})
	for i := range 2 {
		replica := s.Join(broker.Admission)
		replica.Config.Dispatch.Name = fmt.Sprint("replica-", i)
		servertest.Start(t, replica)
	}
	for _, quota := range []string{"concurrency", "executions_per_month"} {
		var sending sync.WaitGroup
		for i := range 200 {
			sending.Go(func() {
				request := &sluice.Request{Id: fmt.Sprint(quota, i), Language: "python", Code: "pass", User: quota}
				if result, err := s.Client.Submit(t.Context(), request); err != nil || result.Status != sluicev1.Status_STATUS_ACCEPTED {
					t.Error(result, err)
				}
			})
		}
		sending.Wait()
		var decisions []audit.Record
		eventually(t, "all are decided", func() bool {
			decisions = s.records(&adminv1.Filter{Kind: "admission", User: quota})
			return len(decisions) >= 200
		})
		outcomes, replicas := map[string]int{}, map[string]bool{}
		for _, decision := range decisions {
			outcomes[decision.Outcome]++
			replicas[decision.Actor] = true
		}
		if outcomes["accepted"] != 50 || outcomes["denied"] != 150 || len(replicas) < 2 {
			t.Errorf("%s: %v, decided by %v", quota, outcomes, replicas)
		}
	}
	s.verify()
}

func TestASlotIsFreedHoweverTheRunEnds(t *testing.T) {
	s := start(t, `quotas contains {"per": "tenant", "concurrency": 1}`)
	// Each request is admitted only if the one before gave up the slot.
	s.run(shell("succeeds", "true"), succeeded)
	s.run(shell("fails", "exit 3"), sluicev1.Status_STATUS_FAILED)
	slow := shell("slow", "sleep 600")
	slow.Timeout = durationpb.New(200 * time.Millisecond)
	s.run(slow, sluicev1.Status_STATUS_TIMEOUT)
	if result := s.run(shell("unparsable", "if ("), denied); strings.HasPrefix(rule(result), "quota") {
		t.Fatal(result)
	}

	s.submit(shell("canceled", "sleep 600"))
	s.reaches("canceled", running)
	if result := s.run(shell("one-too-many", "true"), denied); rule(result) != "quota-concurrency" || result.RetryAfter.AsDuration() <= 0 {
		t.Fatal(result)
	}
	if _, err := s.Client.Cancel(t.Context(), "canceled"); err != nil {
		t.Fatal(err)
	}
	s.reaches("canceled", canceled)

	s.run(onHold("rejected"), held)
	call(s, adminapi.Client.Reject, &adminv1.Target{Id: "rejected"})
	s.run(shell("last", "true"), succeeded)
}

func TestARefusalByOneQuotaUsesUpNoOther(t *testing.T) {
	s := start(t, `quotas contains {"per": "user", "executions_per_month": 1}
quotas contains {"per": "tenant", "concurrency": 1}`)
	first, second := onHold("first"), onHold("second")
	first.User, second.User = "a", "b"
	s.run(first, held)
	s.run(second, denied)
	call(s, adminapi.Client.Reject, &adminv1.Target{Id: "first"})
	second.Id = "again"
	s.run(second, held)
}
