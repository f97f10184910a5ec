// Package govern tests quotas, approvals, retention and purge on a whole service.
package govern

import (
	"context"
	"testing"
	"time"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/server"
	"github.com/sluice-run/sluice/internal/server/adminapi"
	"github.com/sluice-run/sluice/internal/testutil/servertest"
	"github.com/sluice-run/sluice/internal/testutil/testenv"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

const (
	succeeded = sluicev1.Status_STATUS_SUCCEEDED
	denied    = sluicev1.Status_STATUS_DENIED
	held      = sluicev1.Status_STATUS_HELD
	canceled  = sluicev1.Status_STATUS_CANCELED
	running   = sluicev1.Status_STATUS_RUNNING
)

// holds lets a test ask for a hold with the label "hold", in minutes.
const holds = `hold contains "asked for" if input.request.labels.hold

hold_minutes contains to_number(input.request.labels.hold)
`

type site struct {
	*servertest.Server
	t *testing.T
}

// start runs a service whose admission has the given rules too.
func start(t *testing.T, rules string, changes ...func(*server.Options)) site {
	t.Parallel()
	options := servertest.Options(t)
	options.PolicyDir = servertest.Policy(t, map[string]string{"test.rego": "package sluice.admission\n\n" + holds + rules})
	for _, change := range changes {
		change(&options)
	}
	return site{servertest.Start(t, options), t}
}

func shell(id, code string) *sluice.Request {
	return &sluice.Request{Id: id, Language: "bash", Code: code}
}

func onHold(id string) *sluice.Request {
	return &sluice.Request{Id: id, Language: "bash", Code: "true", Labels: map[string]string{"hold": "60"}}
}

func (s site) run(request *sluice.Request, want sluicev1.Status) *sluice.Result {
	s.t.Helper()
	result, err := s.Client.Run(s.t.Context(), request)
	if err != nil || result.Status != want {
		s.t.Fatalf("want %v, got %v, %v", want, result, err)
	}
	return result
}

func (s site) submit(request *sluice.Request) {
	s.t.Helper()
	if _, err := s.Client.Submit(s.t.Context(), request); err != nil {
		s.t.Fatal(err)
	}
}

func (s site) get(id string) *sluice.Result {
	s.t.Helper()
	result, err := s.Client.Get(s.t.Context(), id)
	if err != nil {
		s.t.Fatal(err)
	}
	return result
}

func (s site) reaches(id string, want sluicev1.Status) *sluice.Result {
	s.t.Helper()
	eventually(s.t, id+" is "+want.Name(), func() bool { return s.get(id).Status == want })
	return s.get(id)
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	testenv.Await(t, 2*time.Minute, what, holds)
}

func call[Request, Reply any](s site, method func(adminapi.Client, context.Context, Request) (Reply, error), request Request) Reply {
	s.t.Helper()
	reply, err := method(adminapi.New(s.Admin), s.t.Context(), request)
	if err != nil {
		s.t.Fatal(err)
	}
	return reply
}

func rule(result *sluice.Result) string {
	if len(result.GetReasons()) == 0 {
		return ""
	}
	return result.Reasons[0].Rule
}
