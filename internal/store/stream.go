package store

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// A Stream is opened at first use, so that a role needs rights only to the
// streams that it touches.
type Stream struct {
	js     jetstream.JetStream
	name   string
	mu     sync.Mutex
	opened jetstream.Stream
}

func lazy(js jetstream.JetStream, name string) *Stream { return &Stream{js: js, name: name} }

// Stream returns the stream of that name.
func (s *Store) Stream(name string) *Stream { return lazy(s.JS, name) }

// Open returns the underlying stream.
func (s *Stream) Open(ctx context.Context) (jetstream.Stream, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.opened == nil {
		opened, err := s.js.Stream(ctx, s.name)
		if err != nil {
			return nil, fmt.Errorf("opening stream %s: %w", s.name, err)
		}
		s.opened = opened
	}
	return s.opened, nil
}

// Last returns the newest message on a subject, or [ErrNotFound].
func (s *Stream) Last(ctx context.Context, subject string) (*jetstream.RawStreamMsg, error) {
	stream, err := s.Open(ctx)
	if err != nil {
		return nil, err
	}
	return found(stream.GetLastMsgForSubject(ctx, subject))
}

// Next returns the first message on a subject at or after seq, or [ErrNotFound].
func (s *Stream) Next(ctx context.Context, subject string, seq uint64) (*jetstream.RawStreamMsg, error) {
	stream, err := s.Open(ctx)
	if err != nil {
		return nil, err
	}
	return found(stream.GetMsg(ctx, max(seq, 1), jetstream.WithGetMsgSubject(subject)))
}

// State returns the stream's present extent.
func (s *Stream) State(ctx context.Context) (jetstream.StreamState, error) {
	stream, err := s.js.Stream(ctx, s.name)
	if err != nil {
		return jetstream.StreamState{}, fmt.Errorf("reading stream %s: %w", s.name, err)
	}
	return stream.CachedInfo().State, nil
}

// EmbeddedName is the name of the NATS server that Sluice embeds.
const EmbeddedName = "sluice-embedded"

// Embedded reports whether a connection is to the NATS server that Sluice embeds, in this process or another.
func Embedded(conn *nats.Conn) bool { return conn.ConnectedServerName() == EmbeddedName }

// Erase removes the messages on a subject that come before end, or all if end is zero. Several processes may erase the
// same ones at once. Their bytes stay on the disks until a scrub (package scrub).
//
// A single server that is not Sluice's own cannot be scrubbed, so it is asked to overwrite each message. It does that
// only if its store is not encrypted.
func (s *Stream) Erase(ctx context.Context, subject string, end uint64) error {
	// The embedded server must never be asked to overwrite: it would write its cached copy of the whole block, and
	// so undo a scrub. A connection that is down does not tell which server it is to.
	if name := s.js.Conn().ConnectedServerName(); name == "" || name == EmbeddedName || Clustered(s.js.Conn()) {
		return s.Purge(ctx, subject, end)
	}
	stream, err := s.Open(ctx)
	if err != nil {
		return err
	}
	for seq := uint64(1); ; seq++ {
		msg, err := s.Next(ctx, subject, seq)
		if errors.Is(err, ErrNotFound) {
			return nil
		}
		if err != nil {
			return err
		}
		if seq = msg.Sequence; end != 0 && seq >= end {
			return nil
		}
		if err := stream.SecureDeleteMsg(ctx, seq); err != nil {
			if _, gone := stream.GetMsg(ctx, seq); !errors.Is(gone, jetstream.ErrMsgNotFound) {
				return fmt.Errorf("erasing from %s: %w", s.name, err)
			}
		}
	}
}

// Purge removes the messages on a subject that come before seq, or all if seq is zero.
func (s *Stream) Purge(ctx context.Context, subject string, seq uint64) error {
	stream, err := s.Open(ctx)
	if err != nil || seq == 1 { // The server reads 1 as "all".
		return err
	}
	return stream.Purge(ctx, jetstream.WithPurgeSubject(subject), jetstream.WithPurgeSequence(seq))
}

// Subjects lists the subjects that match a filter and have a message.
func (s *Stream) Subjects(ctx context.Context, filter string) ([]string, error) {
	stream, err := s.js.Stream(ctx, s.name) // Info writes to its receiver, so this one is not shared.
	if err != nil {
		return nil, fmt.Errorf("reading stream %s: %w", s.name, err)
	}
	info, err := stream.Info(ctx, jetstream.WithSubjectFilter(filter))
	if err != nil {
		return nil, fmt.Errorf("reading stream %s: %w", s.name, err)
	}
	return slices.Collect(maps.Keys(info.State.Subjects)), nil
}

// SeqAt returns the place of the first message stored at or after a time, or
// the place that the next message will take.
func (s *Stream) SeqAt(ctx context.Context, moment time.Time) (uint64, error) {
	state, err := s.State(ctx)
	if err != nil {
		return 0, err
	}
	low, high := max(state.FirstSeq, 1), state.LastSeq+1
	if !state.FirstTime.Before(moment) {
		return low, nil
	}
	for low < high {
		middle := low + (high-low)/2
		msg, err := s.Next(ctx, ">", middle)
		switch {
		case errors.Is(err, ErrNotFound), err == nil && !msg.Time.Before(moment):
			high = middle
		case err != nil:
			return 0, err
		default:
			low = msg.Sequence + 1
		}
	}
	return low, nil
}

func found(msg *jetstream.RawStreamMsg, err error) (*jetstream.RawStreamMsg, error) {
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return nil, ErrNotFound
	}
	return msg, err
}
