package store

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice-run/sluice/internal/execution/results"
	innerv1 "github.com/sluice-run/sluice/internal/proto/sluice/inner/v1"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/proto/wire"
)

// Events holds released output. The server republishes each stored event to the tenant, so what a client
// sees live is exactly what it can replay.
type Events struct{ *Stream }

// ErrSuperseded means that a later attempt has taken over an execution's events.
var ErrSuperseded = errors.New("a later attempt has taken over")

func eventSubject(tenant, id string) string { return "sluice.event." + tenant + "." + id }

// Of returns the subjects of a tenant's events. The tenant may be a wildcard.
func (*Events) Of(tenant string) string { return eventSubject(tenant, "*") }

// Append stores output at a position and returns the next position. Appending
// the same output there again, from any replica, stores nothing new.
func (e *Events) Append(
	ctx context.Context, tenant, id, stream string, at *innerv1.EventPosition, data []byte,
) (*innerv1.EventPosition, error) {
	return e.append(ctx, tenant, id, at, &sluicev1.Event{Type: "output", Stream: stream, Data: data})
}

// AppendStart is [Events.Append] for the event that says that the program is running.
func (e *Events) AppendStart(ctx context.Context, tenant, id string, at *innerv1.EventPosition, pid int32) (*innerv1.EventPosition, error) {
	return e.append(ctx, tenant, id, at, &sluicev1.Event{Type: "start", Pid: pid})
}

// InputOf returns the id whose events are the record of an execution's live input. No execution can have it.
func InputOf(id string) string { return id + ":input" }

// AppendInput is [Events.Append] for the record of live input, which has positions of its own.
func (e *Events) AppendInput(
	ctx context.Context, tenant, id string, at *innerv1.EventPosition, data []byte,
) (*innerv1.EventPosition, error) {
	return e.append(ctx, tenant, InputOf(id), at, &sluicev1.Event{Type: "input", Stream: "stdin", Data: data})
}

func (e *Events) append(
	ctx context.Context, tenant, id string, at *innerv1.EventPosition, event *sluicev1.Event,
) (*innerv1.EventPosition, error) {
	next := &innerv1.EventPosition{Attempt: at.Attempt, Offset: at.Offset + int64(len(event.Data)), LastSeq: at.LastSeq + 1}
	event.Seq, event.Attempt, event.Offset = next.LastSeq, at.Attempt, at.Offset
	body, err := wire.JSON.Marshal(event)
	if err != nil {
		return nil, err
	}
	ack, err := e.js.Publish(ctx, eventSubject(tenant, id), body, jetstream.WithExpectLastSequencePerSubject(at.LastStored))
	if err == nil {
		next.LastStored = ack.Sequence
		return next, nil
	}
	if !IsConflict(err) {
		return nil, fmt.Errorf("storing an event: %w", err)
	}
	last, stored, lastErr := e.Latest(ctx, tenant, id)
	switch {
	case lastErr != nil:
		return nil, lastErr
	case stored == at.LastStored:
		return nil, fmt.Errorf("storing an event: %w", err)
	case last.GetAttempt() < at.Attempt: // Continue the numbering of the previous attempt.
		return e.append(ctx, tenant, id, &innerv1.EventPosition{
			Attempt: at.Attempt, Offset: at.Offset, LastSeq: last.GetSeq(), LastStored: stored,
		}, event)
	case last.Attempt == at.Attempt && last.Stream == event.Stream && last.Offset == at.Offset:
		next.LastSeq, next.LastStored = last.Seq, stored
		return next, nil
	}
	return nil, ErrSuperseded
}

// Latest returns an execution's newest event and where it is stored, or nil.
func (e *Events) Latest(ctx context.Context, tenant, id string) (*sluicev1.Event, uint64, error) {
	return decodeEvent(e.Last(ctx, eventSubject(tenant, id)))
}

// Each calls visit with an execution's events from a seq on, until it returns false.
func (e *Events) Each(ctx context.Context, tenant, id string, from uint64, visit func(*sluicev1.Event) bool) error {
	place, err := e.seek(ctx, tenant, id, from)
	for err == nil {
		var event *sluicev1.Event
		if event, place, err = decodeEvent(e.Next(ctx, eventSubject(tenant, id), place)); event == nil || !visit(event) {
			break
		}
		place++
	}
	return err
}

// seek returns the stream sequence from which to read the execution's event number from. It is a binary
// search.
func (e *Events) seek(ctx context.Context, tenant, id string, from uint64) (uint64, error) {
	if from <= 1 {
		return 1, nil
	}
	_, last, err := e.Latest(ctx, tenant, id)
	low, high := uint64(1), last+1
	for err == nil && low < high {
		middle := low + (high-low)/2
		var event *sluicev1.Event
		var place uint64
		if event, place, err = decodeEvent(e.Next(ctx, eventSubject(tenant, id), middle)); event == nil || event.Seq >= from {
			high = middle
		} else {
			low = place + 1
		}
	}
	return low, err
}

// Remove erases an execution's events, and the record of its input.
func (e *Events) Remove(ctx context.Context, tenant, id string) error {
	return errors.Join(e.Erase(ctx, eventSubject(tenant, id), 0), e.Erase(ctx, eventSubject(tenant, InputOf(id)), 0))
}

// FillOutput sets a result's stdout and stderr from the events of one attempt.
// A result that is final by then has lost its worker, and with it what DLP had
// not released yet, so it says that its output may be cut short.
func (e *Events) FillOutput(ctx context.Context, tenant string, attempt uint32, result *sluicev1.Result) error {
	var output results.Output
	err := e.Each(ctx, tenant, result.Id, 1, func(event *sluicev1.Event) bool {
		if event.Attempt == attempt {
			output.Add(event.Stream, event.Data)
		}
		return true
	})
	output.Fill(result)
	if result.Status.Final() {
		results.CutShort(result, "the run's worker was lost")
	}
	return err
}

func decodeEvent(msg *jetstream.RawStreamMsg, err error) (*sluicev1.Event, uint64, error) {
	if errors.Is(err, ErrNotFound) {
		return nil, 0, nil
	}
	if err != nil {
		return nil, 0, fmt.Errorf("reading events: %w", err)
	}
	event := new(sluicev1.Event)
	if err := wire.JSON.UnmarshalReply(msg.Data, event); err != nil {
		return nil, 0, fmt.Errorf("reading event %d: %w", msg.Sequence, err)
	}
	return event, msg.Sequence, nil
}
