package adminapi

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/proto"

	"github.com/sluice-run/sluice/internal/store"
	adminv1 "github.com/sluice-run/sluice/proto/sluice/admin/v1"
	"github.com/sluice-run/sluice/proto/wire"
)

// Timeout bounds one operation, in the client and in the server.
const Timeout = 5 * time.Minute

// A Client calls the admin API over an operator's connection.
type Client struct{ conn *nats.Conn }

// New returns a client that uses conn, which stays the caller's to close.
func New(conn *nats.Conn) Client { return Client{conn} }

// A kindError has its own message, and matches another error in [errors.Is].
type kindError struct {
	message string
	kind    error
}

func (e kindError) Error() string { return e.message }
func (e kindError) Unwrap() error { return e.kind }

// Call sends a request and reads the answer into response. Its error matches
// [store.ErrNotFound] if what the request names does not exist, [ErrForbidden] if
// the login's role lacks the operation, and [nats.ErrNoResponders] if no server runs.
func (c Client) Call(ctx context.Context, operation string, request, response proto.Message) error {
	data, err := wire.JSON.Marshal(request)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	msg, err := c.conn.RequestWithContext(ctx, Subject(operation), data)
	switch {
	case errors.Is(err, nats.ErrNoResponders):
		const advice = "it must be an operator's, and the admission stage must be running"
		return kindError{fmt.Sprintf("nothing answers %s for this login: %s", operation, advice), err}
	case errors.Is(err, nats.ErrMaxPayload):
		return fmt.Errorf("%s is %d bytes, and the NATS server's max_payload is %d", operation, len(data), c.conn.MaxPayload())
	case err != nil:
		return fmt.Errorf("%s: %w", operation, err)
	}
	reply := new(adminv1.Reply)
	if err := wire.JSON.UnmarshalReply(msg.Data, reply); err != nil {
		return fmt.Errorf("%s: %w", operation, err)
	}
	switch {
	case reply.NotFound:
		return kindError{reply.Error, store.ErrNotFound}
	case reply.Forbidden:
		return kindError{reply.Error, ErrForbidden}
	case reply.Error != "":
		return errors.New(reply.Error)
	case len(reply.Reply) == 0:
		return nil
	}
	if err := wire.JSON.UnmarshalReply(reply.Reply, response); err != nil {
		return fmt.Errorf("%s: %w", operation, err)
	}
	return nil
}

// call is [Client.Call] with a typed response, which is empty on an error.
func call[R proto.Message](ctx context.Context, c Client, operation string, request proto.Message, response R) (R, error) {
	return response, c.Call(ctx, operation, request, response)
}
