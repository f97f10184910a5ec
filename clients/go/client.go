// Package sluice is the Go client. It needs only a NATS connection, and imports
// only the contract.
//
// A denial, a timeout and a failed program are results, not errors. An error
// means that Sluice could not be asked, or did not answer.
package sluice

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/proto/wire"
)

// The messages that most programs need.
type (
	// Request asks for one execution.
	Request = sluicev1.Request
	// Result is what is known of an execution.
	Result = sluicev1.Result
	// Event is a piece of live output, or the end of it.
	Event = sluicev1.Event
)

const (
	// poll is how long one call waits before the client asks again, in case the
	// replica that it reached has died.
	poll = 15 * time.Second
	// absence is how long the service may be gone, as in a restart, before a wait fails.
	absence = 30 * time.Second
	pause   = 200 * time.Millisecond
)

// A Client acts for one tenant. It is safe for concurrent use.
type Client struct {
	conn   *nats.Conn
	tenant string
}

// New returns a client on a connection, which stays the caller's to close. On a
// server with no users the tenant is "default".
func New(conn *nats.Conn, tenant string) *Client { return &Client{conn, tenant} }

// Run returns the final result of a request, or the result so far if it is held
// for approval. If the request has no id, Run sets one in it, so that asking
// again after a lost reply never runs the code twice. Ending the context does
// not cancel the execution.
func (c *Client) Run(ctx context.Context, request *Request) (*Result, error) {
	identify(request)
	result := new(Result)
	err := c.call(ctx, "run", poll, request, result)
	for ctx.Err() == nil && (errors.Is(err, context.DeadlineExceeded) || (err == nil && !settled(result))) {
		if result, err = c.poll(ctx, request.Id); err == nil && result.Status == sluicev1.Status_STATUS_NOT_FOUND {
			err = c.call(ctx, "run", poll, request, result)
		}
	}
	if err == nil && !settled(result) {
		err = ctx.Err()
	}
	return result, err
}

func settled(result *Result) bool {
	return result.Status.Final() || result.Status == sluicev1.Status_STATUS_HELD
}

// Submit returns as soon as the request is on disk, with the status accepted, or
// with a final result if it has one already. It sets an id as [Client.Run] does.
func (c *Client) Submit(ctx context.Context, request *Request) (*Result, error) {
	identify(request)
	result := new(Result)
	return result, c.call(ctx, "submit", poll, request, result)
}

// Get returns the result so far.
func (c *Client) Get(ctx context.Context, id string) (*Result, error) {
	result := new(Result)
	return result, c.call(ctx, "get", poll, &sluicev1.GetRequest{Id: id}, result)
}

// Wait returns the final result, or one with the status not_found.
func (c *Client) Wait(ctx context.Context, id string) (*Result, error) {
	for {
		result, err := c.poll(ctx, id)
		if err != nil || result.Status.Final() || result.Status == sluicev1.Status_STATUS_NOT_FOUND {
			return result, err
		}
	}
}

// poll waits a while for a final result, and rides out a short absence of the service.
func (c *Client) poll(ctx context.Context, id string) (*Result, error) {
	for giveUp := time.Now().Add(absence); ; time.Sleep(pause) {
		result := new(Result)
		err := c.call(ctx, "get", poll+5*time.Second, &sluicev1.GetRequest{Id: id, Wait: durationpb.New(poll)}, result)
		// An execution's own result has a time of acceptance. A storage fault has none.
		if err == nil && result.Status == sluicev1.Status_STATUS_ERROR && result.AcceptedAt == nil {
			err = &Refusal{Status: result.Status, Reasons: result.Reasons}
		}
		if err == nil || c.hopeless(ctx, err) {
			return result, err
		}
		if time.Now().After(giveUp) {
			return result, fmt.Errorf("execution %s may still finish, but Sluice has stopped answering: %v",
				id, err) //nolint:errorlint // Callers must not take it for one lost reply.
		}
	}
}

// hopeless reports whether asking again cannot help.
func (c *Client) hopeless(ctx context.Context, err error) bool {
	return ctx.Err() != nil || c.conn.IsClosed() || errors.Is(err, nats.ErrPermissionViolation)
}

// Cancel stops an execution, and returns the result so far.
func (c *Client) Cancel(ctx context.Context, id string) (*Result, error) {
	result := new(Result)
	return result, c.call(ctx, "cancel", poll, &sluicev1.CancelRequest{Id: id}, result)
}

// List returns one page of results, newest first.
func (c *Client) List(ctx context.Context, request *sluicev1.ListRequest) (*sluicev1.ListResponse, error) {
	page := new(sluicev1.ListResponse)
	return page, c.ask(ctx, "list", request, page)
}

// A Refusal is the error of a call that is not answered with a result.
type Refusal struct {
	Status  sluicev1.Status
	Reasons []*sluicev1.Reason
	// RetryAfter, if it is not zero, is when the call is worth making again.
	RetryAfter time.Duration
}

func (r *Refusal) Error() string {
	text := r.Status.Name()
	for _, reason := range r.Reasons {
		text += ": " + reason.Message
	}
	return text
}

type refusable interface {
	proto.Message
	GetStatus() sluicev1.Status
	GetReasons() []*sluicev1.Reason
}

func (c *Client) ask(ctx context.Context, operation string, request proto.Message, reply refusable) error {
	err := c.call(ctx, operation, 2*time.Minute, request, reply)
	if err != nil || len(reply.GetReasons()) == 0 {
		return err
	}
	refused := &Refusal{Status: reply.GetStatus(), Reasons: reply.GetReasons()}
	if upload, ok := reply.(*sluicev1.UploadResponse); ok {
		refused.RetryAfter = upload.RetryAfter.AsDuration()
	}
	return refused
}

func (c *Client) call(ctx context.Context, operation string, wait time.Duration, request, reply proto.Message) error {
	data, err := wire.Protobuf.Marshal(request)
	if err != nil {
		return fmt.Errorf("sluice %s: %w", operation, err)
	}
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	subject := wire.Subject(c.tenant, operation)
	msg, err := c.conn.RequestMsgWithContext(ctx,
		&nats.Msg{Subject: subject, Data: data, Header: nats.Header{"Content-Type": {string(wire.Protobuf)}}})
	switch last := c.conn.LastError(); {
	case errors.Is(err, nats.ErrMaxPayload):
		return fmt.Errorf("the request is %d bytes, and NATS takes %d: upload large files first: %w", len(data), c.conn.MaxPayload(), err)
	case err != nil && errors.Is(last, nats.ErrPermissionViolation) && strings.Contains(last.Error(), subject):
		return fmt.Errorf("this login is not a client of tenant %q: %w", c.tenant, last)
	case err != nil:
		return fmt.Errorf("%s: %w", subject, err)
	}
	return wire.Protobuf.UnmarshalReply(msg.Data, reply)
}

func identify(request *Request) {
	if request.Id == "" {
		request.Id = strings.ToLower(rand.Text())
	}
}
