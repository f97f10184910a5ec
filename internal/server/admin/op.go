package admin

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go"

	"github.com/sluice-run/sluice/internal/server/adminapi"
	"github.com/sluice-run/sluice/internal/store"
)

// An Op is one operation, with the types of its request and reply.
type Op[Request, Reply any] struct{ name string }

type envelope[Reply any] struct {
	Reply    Reply  `json:"reply,omitzero"`
	Error    string `json:"error,omitempty"`
	NotFound bool   `json:"not_found,omitempty"`
}

// A wordedError is one of a known kind, in other words.
type wordedError struct {
	message string
	kind    error
}

func (e wordedError) Error() string { return e.message }
func (e wordedError) Unwrap() error { return e.kind }

// Call sends a request and waits for the reply.
func (op Op[Request, Reply]) Call(ctx context.Context, conn *nats.Conn, request Request) (reply Reply, err error) {
	data, err := json.Marshal(request)
	if err != nil {
		return reply, err
	}
	ctx, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()
	msg, err := conn.RequestWithContext(ctx, adminapi.Subject(op.name), data)
	switch {
	case errors.Is(err, nats.ErrNoResponders):
		return reply, wordedError{fmt.Sprintf("nothing answers %s for this login: it needs a role that may do this, and the admission stage must be running", op.name), err}
	case errors.Is(err, nats.ErrMaxPayload):
		return reply, fmt.Errorf("%s is %d bytes, and the NATS server's max_payload is %d", op.name, len(data), conn.MaxPayload())
	case err != nil:
		return reply, fmt.Errorf("%s: %w", op.name, err)
	}
	var answer envelope[Reply]
	if err := json.Unmarshal(msg.Data, &answer); err != nil {
		return reply, fmt.Errorf("%s: %w", op.name, err)
	}
	switch {
	case answer.NotFound:
		return reply, wordedError{answer.Error, store.ErrNotFound}
	case answer.Error != "":
		return reply, errors.New(answer.Error)
	}
	return answer.Reply, nil
}

// A handler serves one operation for the operator named actor.
type handler struct {
	name  string
	serve func(ctx context.Context, actor string, data []byte) any
}

func (op Op[Request, Reply]) with(serve func(ctx context.Context, actor string, request Request) (Reply, error)) handler {
	return handler{op.name, func(ctx context.Context, actor string, data []byte) any {
		var request Request
		if len(data) > 0 {
			decoder := json.NewDecoder(bytes.NewReader(data))
			decoder.DisallowUnknownFields()
			if err := decoder.Decode(&request); err != nil {
				return failure(err)
			}
		}
		reply, err := serve(ctx, actor, request)
		if err != nil {
			return failure(err)
		}
		return envelope[Reply]{Reply: reply}
	}}
}

func failure(err error) any {
	return envelope[None]{Error: err.Error(), NotFound: errors.Is(err, store.ErrNotFound)}
}
