package pipeline

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

var (
	// ErrNotFound means that there is no such execution, or no longer.
	ErrNotFound = errors.New("not found")
	// ErrConflict means that another writer moved the execution on first.
	ErrConflict = errors.New("the execution has moved on")
)

// A Journal is the stream of all executions' entries. It is safe for concurrent use.
type Journal struct {
	js     jetstream.JetStream
	stream jetstream.Stream
	marks  jetstream.Stream
}

// OpenJournal opens the journal, which must exist, as must its marks: see [JournalConfig] and [MarkConfig].
func OpenJournal(ctx context.Context, js jetstream.JetStream) (*Journal, error) {
	stream, err := js.Stream(ctx, JournalStream)
	if err != nil {
		return nil, fmt.Errorf("opening stream %s: %w", JournalStream, err)
	}
	marks, err := js.Stream(ctx, MarkStream)
	if err != nil {
		return nil, fmt.Errorf("opening stream %s: %w", MarkStream, err)
	}
	return &Journal{js, stream, marks}, nil
}

// Commit appends x as the execution's next entry and returns once it is synced.
// It returns [ErrConflict] unless x.Seq is still the newest entry or, for a new
// execution, the id is free.
func (j *Journal) Commit(ctx context.Context, x *Execution) error {
	now := time.Now()
	x.Format, x.Nonce = Format, rand.Text()
	if x.Seq != 0 {
		x.Request = nil
	}
	if x.Done() && x.Result.FinishedAt == nil {
		x.Result.FinishedAt = timestamppb.New(now)
		x.Result.Timings.TotalMs = Milliseconds(now.Sub(x.Result.AcceptedAt.AsTime()))
	}
	data, err := proto.Marshal(x.Entry)
	if err != nil {
		return err
	}
	seq, err := j.append(ctx, x, data)
	if err != nil {
		return err
	}
	x.Seq, x.Time, x.stored = seq, now, x.Step
	if x.RequestSeq == 0 {
		x.RequestSeq = seq
	}
	return nil
}

// append retries until it knows whether the entry was stored. After a lost acknowledgement, the nonce
// tells its own write from another writer's.
func (j *Journal) append(ctx context.Context, x *Execution, data []byte) (uint64, error) {
	const tries = 8
	for try, began := 1, time.Now(); ; try++ {
		ack, err := j.js.Publish(ctx, EntrySubject(x.Step, x.Tenant, x.ID()), data,
			jetstream.WithExpectLastSequenceForSubject(x.Seq, EntrySubject("*", x.Tenant, x.ID())))
		if err == nil {
			return ack.Sequence, nil
		}
		if errors.Is(err, nats.ErrMaxPayload) {
			return 0, err
		}
		head, headErr := j.Head(ctx, x.Tenant, x.ID())
		switch {
		case headErr == nil && head.Nonce == x.Nonce:
			return head.Seq, nil
		// A node that has just lost leadership can return an older entry, or none. Neither proves a
		// conflict.
		case headErr == nil && head.Seq > x.Seq, errors.Is(headErr, ErrNotFound) && x.Seq != 0 && refused(err):
			return 0, ErrConflict
		case try == tries || time.Since(began) > time.Minute || ctx.Err() != nil:
			return 0, fmt.Errorf("writing to the journal: %w", err)
		}
		sleep(ctx, time.Duration(try*try)*10*time.Millisecond)
	}
}

// refused reports whether the server found that a write's condition does not hold.
func refused(err error) bool {
	api, ok := errors.AsType[*jetstream.APIError](err)
	return ok && api.ErrorCode == jetstream.JSErrCodeStreamWrongLastSequence
}

// Head returns an execution's newest entry.
func (j *Journal) Head(ctx context.Context, tenant, id string) (*Execution, error) {
	return stored(j.stream.GetLastMsgForSubject(ctx, EntrySubject("*", tenant, id)))
}

// Update applies change to the newest entry and commits it, starting again if
// another writer comes between. If change returns false nothing is written.
func (j *Journal) Update(ctx context.Context, tenant, id string, change func(*Execution) bool) (*Execution, error) {
	for {
		x, err := j.Head(ctx, tenant, id)
		if err != nil || !change(x) {
			return x, err
		}
		if err := j.Commit(ctx, x); !errors.Is(err, ErrConflict) {
			return x, err
		}
	}
}

// Request returns the request of an execution, or [ErrNotFound] if it has been erased.
func (j *Journal) Request(ctx context.Context, x *Execution) (*sluicev1.Request, error) {
	if x.Request != nil {
		return x.Request, nil
	}
	first, err := stored(j.stream.GetMsg(ctx, x.RequestSeq))
	if err != nil {
		return nil, err
	}
	return first.Request, nil
}

// Note appends a fact for the audit log and returns once it is synced.
func (j *Journal) Note(ctx context.Context, note *sluicev1.Note) error {
	note.Time = timestamppb.Now()
	data, err := proto.Marshal(note)
	if err != nil {
		return err
	}
	if _, err := j.js.Publish(ctx, NoteSubject(note.Kind), data, jetstream.WithMsgID(rand.Text())); err != nil {
		return fmt.Errorf("writing an audit record: %w", err)
	}
	return nil
}

// Watch calls seen with each entry committed from now on, until stop is called.
// Step, tenant and id may be "*". An entry can be missed while the connection
// is down, so a watcher that depends on one also reads [Journal.Head] at times.
func (j *Journal) Watch(step, tenant, id string, seen func(*Execution)) (stop func(), err error) {
	sub, err := j.js.Conn().Subscribe(SeenSubject(step, tenant, id), func(msg *nats.Msg) {
		if x, err := DecodeSeen(msg); err == nil {
			seen(x)
		}
	})
	if err != nil {
		return nil, err
	}
	return func() { _ = sub.Unsubscribe() }, nil
}

func stored(msg *jetstream.RawStreamMsg, err error) (*Execution, error) {
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return nil, ErrNotFound
	}
	if err != nil {
		return nil, fmt.Errorf("reading the journal: %w", err)
	}
	return Decode(msg.Data, msg.Sequence, msg.Time)
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
