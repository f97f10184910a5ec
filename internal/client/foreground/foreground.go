// Package foreground runs requests for someone who is waiting, and cancels those that
// are no longer wanted. Of Sluice it imports only the client and the contract.
package foreground

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	sluice "github.com/sluice-run/sluice/clients/go"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// grace is how long a canceled execution's result is waited for.
const grace = 30 * time.Second

// NewName returns a name for an execution or a session that no other has.
func NewName() string { return strings.ToLower(rand.Text()) }

// A Caller sends requests that have some fields in common, such as a session.
type Caller struct {
	*sluice.Client
	// Defaults lie under each request.
	Defaults *sluice.Request
	// Held, if set, says whether to wait for an approver. Otherwise Do waits.
	Held func(*sluice.Result) bool
}

// Do returns a request's result, and passes its events to each if that is set.
// When ctx ends the execution is canceled, and Do returns the result of that.
func (c Caller) Do(ctx context.Context, given *sluice.Request, each func(*sluice.Event) error) (*sluice.Result, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	request := given
	if c.Defaults != nil {
		request = proto.CloneOf(c.Defaults)
		if given.Code == "" && len(given.Command) == 0 {
			request.Env = nil // Only a program can have one.
		}
		proto.Merge(request, given)
	}
	request.Id = cmp.Or(request.Id, NewName())
	waiting, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	defer context.AfterFunc(ctx, func() { c.cancel(waiting, request.Id, stop) })()

	var result *sluice.Result
	var err error
	if each == nil {
		result, err = c.Run(waiting, request)
	} else {
		result, err = c.Stream(waiting, request, each)
	}
	switch {
	case err != nil || result.Status != sluicev1.Status_STATUS_HELD || (c.Held != nil && !c.Held(result)):
		return result, err
	case each == nil:
		return c.Wait(waiting, result.Id)
	}
	return c.Follow(waiting, result.Id, each)
}

func (c Caller) cancel(waiting context.Context, id string, giveUp func()) {
	defer time.AfterFunc(grace, giveUp).Stop()
	// The first try may come before the request has been accepted.
	for ; waiting.Err() == nil; time.Sleep(100 * time.Millisecond) {
		if result, err := c.Cancel(waiting, id); err == nil && result.AcceptedAt != nil {
			break
		}
	}
	<-waiting.Done()
}

// Must is [Caller.Do] for a request that has to succeed. Any other ending is a [sluice.Refusal].
func (c Caller) Must(ctx context.Context, request *sluice.Request) (*sluice.Result, error) {
	result, err := c.Do(ctx, request, nil)
	if err != nil || result.Status == sluicev1.Status_STATUS_SUCCEEDED {
		return result, err
	}
	return result, cmp.Or[error](ctx.Err(), &sluice.Refusal{Status: result.Status, Reasons: slices.Concat(result.Reasons, result.Hold.GetReasons())})
}
