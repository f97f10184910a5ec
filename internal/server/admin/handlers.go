package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/proto"

	"github.com/sluice-run/sluice/internal/nats/rpc"
	"github.com/sluice-run/sluice/internal/server/adminapi"
	"github.com/sluice-run/sluice/internal/store"
	adminv1 "github.com/sluice-run/sluice/proto/sluice/admin/v1"
	"github.com/sluice-run/sluice/proto/wire"
)

// handlers has an entry for each method of AdminService, by operation.
var handlers = map[string]handler{
	"role":          handle((*Server).role),
	"approvals":     handle((*Server).approvals),
	"review":        handle((*Server).review),
	"approve":       handle((*Server).approve),
	"reject":        handle((*Server).reject),
	"executions":    handle((*Server).executions),
	"inspect":       handle((*Server).inspect),
	"halt":          handle((*Server).halt),
	"purge":         handle((*Server).purge),
	"key-create":    handle((*Server).createKey),
	"key-list":      handle((*Server).listKeys),
	"key-revoke":    handle((*Server).revokeKey),
	"usage":         handle((*Server).usage),
	"audit-search":  handle((*Server).search),
	"audit-export":  handle((*Server).auditedExport),
	"status":        handle((*Server).status),
	"policy-get":    handle((*Server).getPolicy),
	"policy-check":  handle((*Server).checkPolicy),
	"policy-eval":   handle((*Server).evaluatePolicy),
	"policy-replay": handle((*Server).replay),
	"policy-push":   handle((*Server).pushPolicy),
	"plugin-push":   handle((*Server).pushPlugin),
	"template-push": handle((*Server).pushTemplate),
	"list":          handle((*Server).list),
	"rollback":      handle((*Server).rollback),
	"remove":        handle((*Server).remove),
	"blob-put":      handle((*Server).putBlob),
	"blob-get":      handle((*Server).getBlob),
	"blob-delete":   handle((*Server).deleteBlob),
}

// A handler serves one operation for the operator named actor.
type handler struct {
	// request and response are nil pointers of the method's types.
	request, response proto.Message
	serve             func(s *Server, ctx context.Context, actor string, request proto.Message) (proto.Message, error)
}

func handle[In, Out proto.Message](method func(*Server, context.Context, string, In) (Out, error)) handler {
	var request In
	var response Out
	return handler{request, response, func(s *Server, ctx context.Context, actor string, request proto.Message) (proto.Message, error) {
		return method(s, ctx, actor, request.(In))
	}}
}

func (s *Server) answer(msg *nats.Msg) {
	response, err := s.serve(msg)
	data := encodeReply(response, err)
	if limit := s.Store.Conn.MaxPayload() - store.Headroom; int64(len(data)) > limit {
		data = encodeReply(nil,
			fmt.Errorf("the reply is %d bytes, and the NATS server's max_payload allows %d: ask for less", len(data), limit))
	}
	if msg.Reply == "" {
		return
	}
	if err := msg.Respond(data); err != nil {
		s.Log.Warn("cannot reply to an operator", "subject", msg.Subject, "error", err)
	}
}

func (s *Server) serve(msg *nats.Msg) (_ proto.Message, err error) {
	var request proto.Message
	role, operation := adminapi.ParseSubject(msg.Subject)
	actor, err := rpc.Caller(msg)
	defer func() {
		if err != nil {
			s.auditRefusal(actor, role, operation, request, err)
		}
	}()
	defer rpc.Recover(&err)
	if err = cmp.Or(adminapi.Authorize(role, operation), err); err != nil {
		return nil, err
	}
	h := handlers[operation]
	request = h.request.ProtoReflect().New().Interface()
	if err := wire.JSON.Unmarshal(msg.Data, request); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.WithValue(context.Background(), roleKey{}, role), adminapi.Timeout)
	defer cancel()
	return h.serve(s, ctx, actor, request)
}

// roleKey is the key of the caller's role in a handler's context.
type roleKey struct{}

func (*Server) role(ctx context.Context, _ string, _ *adminv1.Empty) (*adminv1.Role, error) {
	return &adminv1.Role{Name: ctx.Value(roleKey{}).(string)}, nil
}

func encodeReply(response proto.Message, err error) []byte {
	if err != nil {
		return encode(&adminv1.Reply{
			Error: err.Error(), NotFound: errors.Is(err, store.ErrNotFound), Forbidden: errors.Is(err, adminapi.ErrForbidden),
		})
	}
	return encode(&adminv1.Reply{Reply: encode(response)})
}

func encode(m proto.Message) []byte {
	data, _ := wire.JSON.Marshal(m) // Only the protobuf format can fail.
	return data
}
