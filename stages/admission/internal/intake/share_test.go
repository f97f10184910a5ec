package intake

import (
	"log/slog"
	"testing"

	"github.com/nats-io/nats.go"

	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/proto/wire"
)

// refusals is an observer that counts them by tenant.
type refusals struct {
	Observer
	of map[string]int
}

func (r refusals) Refused(tenant, _ string) { r.of[tenant]++ }

func TestATenantWithTooManyOpenCallsIsRefusedAlone(t *testing.T) {
	refused := refusals{of: map[string]int{}}
	f := &Server{Config: Config{Observer: refused, Log: slog.New(slog.DiscardHandler)}}
	status := func(tenant, operation string) sluicev1.Status {
		reply, err := f.serve(call{format: wire.JSON}, &nats.Msg{Subject: wire.Subject(tenant, operation)})
		return f.refusalOf(reply, err, "").(interface{ GetStatus() sluicev1.Status }).GetStatus()
	}
	f.shares.of("full").enter(maxOpenBytes - callBytes)
	if run, get := status("full", "run"), status("full", "get"); run != sluicev1.Status_STATUS_DENIED ||
		get != sluicev1.Status_STATUS_ERROR {
		t.Errorf("run is %v, and get is %v", run, get)
	}
	if refused.of["full"] != 2 {
		t.Errorf("the observer was told of %v", refused.of)
	}
	// An empty `get` that is let in is invalid.
	if got := status("other", "get"); got != sluicev1.Status_STATUS_INVALID {
		t.Errorf("another tenant gets %v", got)
	}
	f.shares.of("full").leave(maxOpenBytes - callBytes)
	if got := status("full", "get"); got != sluicev1.Status_STATUS_INVALID {
		t.Errorf("once its calls are answered, the tenant gets %v", got)
	}
}
