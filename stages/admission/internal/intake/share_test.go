package intake

import (
	"bytes"
	"log/slog"
	"testing"

	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/proto"

	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/proto/wire"
)

// refusals is an observer that counts them by tenant.
type refusals struct {
	Observer
	of map[string]int
}

func (r refusals) Refused(tenant, _ string) { r.of[tenant]++ }

type refusalReply interface {
	GetStatus() sluicev1.Status
	GetReasons() []*sluicev1.Reason
}

// ask sends a call whose body is spaces, which is invalid if it is let in.
func ask(f *Server, tenant, operation string, size int) (status, rule string) {
	msg := &nats.Msg{Subject: wire.Subject(tenant, operation), Data: bytes.Repeat([]byte(" "), size)}
	reply, err := f.serve(call{format: wire.JSON, msg: msg})
	refused := f.refusalOf(reply, err, "").(refusalReply)
	return refused.GetStatus().Name(), refused.GetReasons()[0].Rule
}

func TestATenantWithTooManyOpenCallsIsRefusedAlone(t *testing.T) {
	refused := refusals{of: map[string]int{}}
	f := &Server{Config: Config{Observer: refused, Log: slog.New(slog.DiscardHandler)}}
	want := func(tenant, operation string, size int, status, rule string) {
		t.Helper()
		if gotStatus, gotRule := ask(f, tenant, operation, size); gotStatus != status || gotRule != rule {
			t.Errorf("%s of %d bytes for %s: %s, %s; want %s, %s", operation, size, tenant, gotStatus, gotRule, status, rule)
		}
	}
	var open []func()
	fill := func(size int) {
		for {
			leave, ok := f.shares.of("full").enter("run", size)
			if !ok {
				return
			}
			open = append(open, leave)
		}
	}
	fill(1 << 20)
	want("full", "run", 1<<20, "denied", "busy")
	want("full", "get", 0, "invalid", "invalid")
	fill(0)
	want("full", "run", 0, "denied", "busy")
	want("full", "get", 0, "error", "busy")
	if refused.of["full"] != 3 {
		t.Errorf("the observer was told of %v", refused.of)
	}
	want("full", "cancel", 0, "invalid", "invalid")
	want("full", "close", 0, "invalid", "invalid")
	want("other", "get", 1<<20, "invalid", "invalid")
	for _, leave := range open {
		leave()
	}
	want("full", "get", 1<<20, "invalid", "invalid")
}

func TestAPanicIsAnsweredAndFreesItsShare(t *testing.T) {
	operations["panic"] = func(*Server, call) (proto.Message, error) { panic("a secret") }
	defer delete(operations, "panic")
	f := &Server{Config: Config{Log: slog.New(slog.DiscardHandler)}}
	if status, rule := ask(f, "acme", "panic", 10); status != "error" || rule != "internal" {
		t.Errorf("got %s, %s", status, rule)
	}
	if open := f.shares.of("acme").open; open != 0 {
		t.Errorf("the call still holds %d bytes", open)
	}
}
