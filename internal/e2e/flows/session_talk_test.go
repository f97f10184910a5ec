package flows_test

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"slices"
	"testing"
	"time"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/server/adminapi"
	"github.com/sluice-run/sluice/internal/testutil/servertest"
	"github.com/sluice-run/sluice/internal/testutil/testenv"
	adminv1 "github.com/sluice-run/sluice/proto/sluice/admin/v1"
)

// A talk is one session of a test.
type talk struct {
	t    *testing.T
	s    *servertest.Server
	name string
}

func newTalk(t *testing.T, s *servertest.Server) talk { return talk{t, s, "s-" + rand.Text()[:8]} }

func labelled(r *sluice.Request, pairs ...string) *sluice.Request {
	r.Labels = map[string]string{}
	for pair := range slices.Chunk(pairs, 2) {
		r.Labels[pair[0]] = pair[1]
	}
	return r
}

func (k talk) run(r *sluice.Request, status string, live ...func(string)) outcome {
	k.t.Helper()
	r.Session = k.name
	return run(k.t, k.s, r, status, live...)
}

func (k talk) prints(r *sluice.Request, want string) outcome {
	k.t.Helper()
	o := k.run(r, "succeeded")
	o.wantOutput(want)
	return o
}

func (k talk) submit(r *sluice.Request) *sluice.Result {
	k.t.Helper()
	r.Session = k.name
	receipt, err := k.s.Client.Submit(k.t.Context(), r)
	must(k.t, err)
	return receipt
}

func (k talk) ends(id, status string) *sluice.Result {
	k.t.Helper()
	result, err := k.s.Client.Wait(k.t.Context(), id)
	if err != nil || result.Status.Name() != status {
		k.t.Fatalf("want %s, got %v, %v", status, result, err)
	}
	return result
}

func (k talk) close() {
	k.t.Helper()
	_, err := k.s.Client.CloseSession(k.t.Context(), k.name)
	must(k.t, err)
}

func (k talk) becomes(state string) {
	k.t.Helper()
	soon(k.t, "the session is "+state, func() bool {
		session, err := k.s.Client.Session(k.t.Context(), k.name)
		return err == nil && session.State.Name() == state
	})
}

// audited waits for the session's own audit records to have these outcomes.
func (k talk) audited(want ...string) {
	k.t.Helper()
	soon(k.t, fmt.Sprint("the audit log has ", want), func() bool {
		found, err := adminapi.New(k.s.Admin).SearchAudit(k.t.Context(),
			&adminv1.Search{Filter: &adminv1.Filter{Kind: "session"}, Limit: 1000})
		must(k.t, err)
		return !slices.ContainsFunc(want, func(outcome string) bool {
			return !bytes.Contains(bytes.Join(only(found.Records, k.name), nil), []byte(`"outcome":"`+outcome+`"`))
		})
	})
}

func only[T ~[]byte](lines []T, word string) (kept [][]byte) {
	for _, line := range lines {
		if bytes.Contains(line, []byte(word)) {
			kept = append(kept, line)
		}
	}
	return kept
}

func soon(t *testing.T, what string, holds func() bool) {
	t.Helper()
	testenv.Await(t, 2*time.Minute, what, holds)
}
