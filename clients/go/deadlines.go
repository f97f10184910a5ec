package sluice

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// pausePoll is how often [Client.AwaitPause] asks.
const pausePoll = 50 * time.Millisecond

// SetDeadline stops a session a while from now, sooner or later than was set before. An empty action makes it expire,
// and [sluicev1.DeadlinePause] is another. It is a turn, which policy may deny.
func (c *Client) SetDeadline(ctx context.Context, session string, after time.Duration, action string) (*Result, error) {
	return c.Run(ctx, &Request{Session: session, Existing: true, Deadline: durationpb.New(after), OnDeadline: action})
}

// Pause saves a session and gives up its sandbox, and returns when that is done. It is a turn, which policy may deny.
// The next turn resumes the session.
func (c *Client) Pause(ctx context.Context, session string) (*Result, error) {
	result, err := c.SetDeadline(ctx, session, 0, sluicev1.DeadlinePause)
	if err != nil || result.Status != sluicev1.Status_STATUS_SUCCEEDED {
		return result, err
	}
	return result, c.AwaitPause(ctx, session)
}

// AwaitPause returns once a session whose deadline has just been set to now is paused, or has been resumed since.
func (c *Client) AwaitPause(ctx context.Context, session string) error {
	var deadline time.Time
	for ; ; time.Sleep(pausePoll) {
		s, err := c.Session(ctx, session)
		if err != nil {
			return err
		}
		deadline = cmp.Or(deadline, s.Deadline.AsTime())
		switch ended := s.State != sluicev1.State_STATE_OPEN && s.State != sluicev1.State_STATE_PAUSED; {
		case ended || s.State == sluicev1.State_STATE_OPEN && s.SaveError != "":
			message := fmt.Sprintf("session %s was not paused: %s", session, cmp.Or(s.SaveError, s.Cause))
			return &Refusal{Status: sluicev1.Status_STATUS_ERROR, Reasons: []*sluicev1.Reason{{Stage: "session", Rule: "not-saved", Message: message}}}
		case s.State == sluicev1.State_STATE_PAUSED || !sluicev1.Pauses(s.OnDeadline) || !s.Deadline.AsTime().Equal(deadline):
			return nil
		case s.Deadline.AsTime().After(time.Now().Add(time.Minute)): // Another turn has put it off. The clocks may differ.
			return nil
		}
	}
}

// Metrics returns a result whose metrics say what a session's sandbox is using now. It is a turn, which policy may deny.
func (c *Client) Metrics(ctx context.Context, session string) (*Result, error) {
	return c.Run(ctx, &Request{Session: session, Existing: true, Measure: true})
}
