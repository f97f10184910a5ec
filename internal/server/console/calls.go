package console

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"

	"connectrpc.com/connect"
	"github.com/nats-io/nats.go"

	"github.com/sluice-run/sluice/internal/server/admin"
	"github.com/sluice-run/sluice/internal/server/httpauth"
	"github.com/sluice-run/sluice/internal/store"
)

// maxCall has room for the largest policy, as JSON.
const maxCall = 24 << 20

var errSilent = httpauth.Errorf(connect.CodeUnavailable, "Sluice is not answering: no admission stage is running, or NATS cannot be reached")

type operation func(ctx context.Context, conn *nats.Conn, body []byte) (any, error)

// operations are all that a page can ask of the operators' API.
var operations = map[string]operation{
	"executions": relay(admin.Executions), "inspect": relay(admin.Inspect), "audit-search": relay(admin.SearchAudit),
	"approvals": relay(admin.Approvals), "review": relay(admin.Review), "approve": relay(admin.Approve), "reject": relay(admin.Reject),
	"usage": relay(admin.Usage), "status": relay(admin.GetStatus),
	"list": relay(admin.List), "rollback": relay(admin.Rollback), "remove": relay(admin.Remove),

	"policy-get": getPolicy, "policy-diff": diffPolicy,
	"policy-check":  packing(admin.CheckPolicy, func(r *admin.Draft) *[]byte { return &r.Bundle }),
	"policy-eval":   packing(admin.EvaluatePolicy, func(r *admin.Sample) *[]byte { return &r.Bundle }),
	"policy-replay": packing(admin.ReplayPolicy, func(r *admin.Replay) *[]byte { return &r.Bundle }),
	"policy-push":   packing(admin.PushPolicy, func(r *admin.PolicyPush) *[]byte { return &r.Bundle }),
}

func relay[Request, Reply any](op admin.Op[Request, Reply]) operation {
	return func(ctx context.Context, conn *nats.Conn, body []byte) (any, error) {
		var request Request
		if err := decode(body, &request); err != nil {
			return nil, err
		}
		return op.Call(ctx, conn, request)
	}
}

func (c *Console) call(r *http.Request) (any, error) {
	s, err := c.of(r)
	if err != nil {
		return nil, err
	}
	name := r.PathValue("operation")
	switch {
	case name == "session":
		return s, nil
	case name == "sign-out":
		c.end(s)
		return admin.None{}, nil
	case operations[name] == nil:
		return nil, httpauth.Errorf(connect.CodeNotFound, "there is no such operation")
	}
	body, err := read(r, maxCall)
	if err != nil {
		return nil, err
	}
	reply, err := operations[name](r.Context(), s.conn, body)
	switch {
	case err == nil || connect.CodeOf(err) != connect.CodeUnknown:
		return reply, err
	case errors.Is(err, store.ErrNotFound):
		return nil, connect.NewError(connect.CodeNotFound, err)
	case errors.Is(err, nats.ErrNoResponders): // To a login, a subject that it may not use has no service.
		_, silent := roleOf(r.Context(), s.conn)
		return nil, cmp.Or(silent, httpauth.Errorf(connect.CodePermissionDenied, "the role %s may not do this", s.Role))
	case !s.conn.IsConnected():
		return nil, errSilent
	}
	return nil, connect.NewError(connect.CodeFailedPrecondition, err)
}

// answer writes a handler's reply as JSON.
func answer(handle func(*http.Request) (any, error)) http.Handler {
	return httpauth.Protect(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		reply, err := handle(r)
		if err != nil {
			httpauth.Fail(w, r, err)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(reply) // The browser has gone.
	}))
}

func read(r *http.Request, limit int64) ([]byte, error) {
	body, err := io.ReadAll(http.MaxBytesReader(nil, r.Body, limit))
	if err != nil {
		return nil, httpauth.Errorf(connect.CodeInvalidArgument, "reading a request of at most %d bytes: %w", limit, err)
	}
	return body, nil
}

func decode(body []byte, into any) error {
	if err := json.Unmarshal(body, into); err != nil {
		return connect.NewError(connect.CodeInvalidArgument, err)
	}
	return nil
}
