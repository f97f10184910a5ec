package sluice

import (
	"context"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/proto/wire"
)

// Stream is [Client.Run] with live output. Each event is delivered once and in
// order, and all are delivered before it returns. An error from each ends it.
func (c *Client) Stream(ctx context.Context, request *Request, each func(*Event) error) (*Result, error) {
	identify(request)
	return c.follow(ctx, request.Id, false, each, func(ctx context.Context) (*Result, error) { return c.Run(ctx, request) })
}

// Follow is [Client.Wait] with the execution's events, from its first.
func (c *Client) Follow(ctx context.Context, id string, each func(*Event) error) (*Result, error) {
	return c.follow(ctx, id, true, each, func(ctx context.Context) (*Result, error) { return c.Wait(ctx, id) })
}

// The bounds of a backlog. One process may follow a thousand executions for HTTP callers who have stopped reading.
const backlogEvents, backlogBytes = 64, 1 << 20

// A backlog holds live events for a reader. A slow one catches up by replay, so memory stays flat.
type backlog struct {
	events chan *nats.Msg
	bytes  atomic.Int64
	// missed tells of a dropped event, since no later one may come to show the gap.
	missed chan struct{}
}

// add never blocks, since one subscription is all that calls it.
func (b *backlog) add(msg *nats.Msg) {
	if len(b.events) < backlogEvents && b.bytes.Load() < backlogBytes {
		b.bytes.Add(int64(len(msg.Data)))
		b.events <- msg
	} else if len(b.missed) == 0 {
		b.missed <- struct{}{}
	}
}

// open reads a message that has been taken from the backlog. One that is unreadable has no seq.
func (b *backlog) open(msg *nats.Msg) *Event {
	b.bytes.Add(-int64(len(msg.Data)))
	event := new(Event)
	if wire.JSON.UnmarshalReply(msg.Data, event) != nil {
		return new(Event)
	}
	return event
}

// A follower delivers events in order, and fetches those that it has missed.
type follower struct {
	client *Client
	id     string
	next   uint64
	each   func(*Event) error
	live   *backlog
	// ended is set once the last event has been delivered.
	ended bool
}

func (c *Client) follow(
	ctx context.Context, id string, begun bool, each func(*Event) error, wait func(context.Context) (*Result, error),
) (*Result, error) {
	if id == "" || strings.ContainsAny(id, ".*> \t\r\n") { // It cannot be in a subject, and the server will say why.
		return wait(ctx)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	live := &backlog{events: make(chan *nats.Msg, backlogEvents), missed: make(chan struct{}, 1)}
	sub, err := c.conn.Subscribe(wire.EventSubject(c.tenant, id), live.add)
	if err != nil {
		return nil, err
	}
	defer sub.Unsubscribe() //nolint:errcheck // It fails only on a closed connection.

	var result *Result
	ended := make(chan error, 1)
	go func() {
		var err error
		result, err = wait(ctx)
		ended <- err
	}()
	f := &follower{client: c, id: id, next: 1, each: each, live: live}
	if begun {
		err = f.catchUp(ctx)
	}
	for err == nil {
		select {
		case msg := <-live.events:
			if event := live.open(msg); event.Seq > f.next {
				err = f.catchUp(ctx)
			} else {
				err = f.deliver(event)
			}
		case <-live.missed:
			err = f.catchUp(ctx)
		case err = <-ended:
			if err == nil && result.AcceptedAt != nil {
				err = f.catchUp(ctx)
			}
			return result, err
		}
	}
	return nil, err
}

// deliver passes on an event if it is the next one.
func (f *follower) deliver(event *Event) error {
	if event.Seq != f.next {
		return nil
	}
	f.next, f.ended = f.next+1, event.Type == "end"
	return f.each(event)
}

// catchUp rides out a short absence of the service. A server that has just
// drained is gone for good, but has sent its last events.
func (f *follower) catchUp(ctx context.Context) error {
	for giveUp := time.Now().Add(absence); !f.ended; {
		page := new(sluicev1.ReplayResponse)
		err := f.client.ask(ctx, "replay", &sluicev1.ReplayRequest{Id: f.id, From: f.next}, page)
		if page.Status == sluicev1.Status_STATUS_NOT_FOUND || page.Status == sluicev1.Status_STATUS_INVALID {
			return nil // Such an id has no events, and its result says why.
		}
		if err == nil {
			for _, event := range page.Events {
				f.next = event.Seq // Earlier ones may have been erased.
				if err := f.deliver(event); err != nil {
					return err
				}
			}
			f.next, giveUp = page.Next, time.Now().Add(absence)
			if page.Done || len(page.Events) == 0 {
				return nil
			}
			continue
		}
		time.Sleep(pause)
		for len(f.live.events) > 0 {
			if err := f.deliver(f.live.open(<-f.live.events)); err != nil {
				return err
			}
		}
		if !f.ended && (f.client.hopeless(ctx, err) || time.Now().After(giveUp)) {
			return err
		}
	}
	return nil
}
