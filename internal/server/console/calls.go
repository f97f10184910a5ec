package console

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"

	"connectrpc.com/connect"
	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/sluice-run/sluice/internal/server/adminapi"
	"github.com/sluice-run/sluice/internal/server/httpauth"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/proto/wire"
)

// maxCall has room for the largest policy, as JSON.
const maxCall = 24 << 20

var errSilent = httpauth.Errorf(connect.CodeUnavailable,
	"Sluice is not answering: no admission stage is running, or NATS cannot be reached")

// An operation answers one call of a page. Its reply is written as JSON.
type operation func(ctx context.Context, admin adminapi.Client, body []byte) (any, error)

// operations are all that a page can ask of the admin API.
var operations = map[string]operation{
	"executions":    relay("executions"),
	"inspect":       relay("inspect"),
	"audit-search":  relay("audit-search"),
	"approvals":     relay("approvals"),
	"review":        relay("review"),
	"approve":       relay("approve"),
	"reject":        relay("reject"),
	"usage":         relay("usage"),
	"status":        relay("status"),
	"list":          relay("list"),
	"rollback":      relay("rollback"),
	"remove":        relay("remove"),
	"policy-check":  relay("policy-check"),
	"policy-eval":   relay("policy-eval"),
	"policy-replay": relay("policy-replay"),
	"policy-push":   relay("policy-push"),
	"policy-get":    getPolicy,
	"policy-diff":   diffPolicy,
}

// relay passes a call on to the admin API's operation of the same name.
// Where that takes a packed bundle, the page gives the policy's files as text.
func relay(name string) operation {
	method := adminapi.Methods[name]
	return func(ctx context.Context, admin adminapi.Client, body []byte) (any, error) {
		request, response := newMessage(method.Input()), newMessage(method.Output())
		if err := wire.JSON.UnmarshalReply(body, request.Interface()); err != nil {
			return nil, connect.NewError(connect.CodeInvalidArgument, err)
		}
		if field := method.Input().Fields().ByName("bundle"); field != nil {
			archive, err := packDraft(body)
			if err != nil {
				return nil, err
			}
			request.Set(field, protoreflect.ValueOfBytes(archive))
		}
		if err := admin.Call(ctx, name, request.Interface(), response.Interface()); err != nil {
			return nil, err
		}
		data, err := wire.JSON.Marshal(response.Interface())
		return json.RawMessage(data), err
	}
}

// newMessage returns an empty message of a type that the admin API uses.
func newMessage(descriptor protoreflect.MessageDescriptor) protoreflect.Message {
	kind, _ := protoregistry.GlobalTypes.FindMessageByName(descriptor.FullName()) // Generated code registers them all.
	return kind.New()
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
		return struct{}{}, nil
	case operations[name] == nil:
		return nil, httpauth.Errorf(connect.CodeNotFound, "there is no such operation")
	}
	body, err := read(r, maxCall)
	if err != nil {
		return nil, err
	}
	reply, err := operations[name](r.Context(), adminapi.New(s.conn), body)
	switch {
	case err == nil || connect.CodeOf(err) != connect.CodeUnknown:
		return reply, err
	case errors.Is(err, store.ErrNotFound):
		return nil, connect.NewError(connect.CodeNotFound, err)
	case errors.Is(err, adminapi.ErrForbidden):
		return nil, httpauth.Errorf(connect.CodePermissionDenied, "the role %s may not do this", s.Role)
	case errors.Is(err, nats.ErrNoResponders), !s.conn.IsConnected():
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
		_ = json.NewEncoder(w).Encode(reply) // It fails only if the browser has gone.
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
