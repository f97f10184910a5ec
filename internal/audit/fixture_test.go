package audit

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice-run/sluice/internal/signing"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// testKey signs every log of these tests, but for those that race.
var testKey = newKey()

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// accept writes the first entry of an execution, whose label "owner" is its user.
func accept(t *testing.T, s *store.Store, tenant, id, user string) *pipeline.Execution {
	x := &pipeline.Execution{Entry: &sluicev1.Entry{Tenant: tenant, Result: &sluicev1.Result{
		Id: id, Caller: "app", User: user, Labels: map[string]string{"owner": user},
		AcceptedAt: timestamppb.Now(), Timings: new(sluicev1.Timings),
	}}}
	x.Advance(KindAccepted, pipeline.StepAdmission)
	check(t, s.Journal.Commit(t.Context(), x))
	return x
}

// finish ends an execution at the cost of a dollar, with a reason that names its user.
func finish(t *testing.T, s *store.Store, x *pipeline.Execution) {
	x.Result.Usage, x.Result.CostUsd = &sluicev1.Usage{CpuSeconds: 1}, 1
	x.Finish("result", sluicev1.Status_STATUS_FAILED, pipeline.Reason("test", "rule", "user %q went too far", x.Result.User))
	check(t, s.Journal.Commit(t.Context(), x))
}

// A chain appends pages to a log directly.
type chain struct {
	store *store.Store
	seq   uint64
	hash  string
	// old writes format 1.
	old bool
}

func (c *chain) append(t *testing.T, records ...*Record) {
	var page []byte
	for i, record := range records {
		record.Seq, record.Prev = c.seq+1, c.hash
		if i == 0 && !c.old {
			record.Format = pageFormat
		}
		line := must(json.Marshal(record))
		c.seq, c.hash = record.Seq, hashOf(line)
		page = append(append(page, line...), '\n')
	}
	must(c.store.JS.Publish(t.Context(), store.AuditSubject, append(page, Checkpoint{Seq: c.seq, Hash: c.hash}.line(testKey)...)))
}

// appendOld writes an execution as format 1 had it, with its user's name in clear.
func (c *chain) appendOld(t *testing.T, tenant, id, user string) {
	accepted := Record{
		Time: time.Now().UTC(), Kind: KindAccepted, Next: pipeline.StepAdmission,
		Tenant: tenant, ID: id, Caller: "app", User: user, Labels: map[string]string{"owner": user},
	}
	ended := accepted
	ended.Kind, ended.Next, ended.Outcome, ended.Used = "result", pipeline.StepDone, "failed", &Used{CPUSeconds: 1, USD: 1}
	ended.Result = must(json.Marshal(map[string]any{"reasons": []any{map[string]string{"message": "user " + user + " went too far"}}}))
	call := Record{Time: accepted.Time, Kind: "call", Tenant: tenant, ID: id, Details: map[string]string{"path": "/users/" + user}}
	c.append(t, &accepted, &call, &ended)
}

// found returns the lines that a search finds, as one text.
func found(t *testing.T, l *Ledger, filter Filter) string {
	t.Helper()
	matches, err := l.Search(t.Context(), Search{Filter: filter, Limit: 1000})
	check(t, err)
	var text strings.Builder
	for _, line := range matches.Records {
		text.WriteString(string(line) + "\n")
	}
	return text.String()
}

func verify(lines []string) (Verified, error) {
	return Verify(strings.NewReader(strings.Join(lines, "")), []string{signing.Public(testKey)})
}
