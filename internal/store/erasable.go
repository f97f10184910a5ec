package store

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/nats-io/nats.go/jetstream"
)

// ErasableBucket holds the values of [Erasable].
const ErasableBucket = "SLUICE_ERASABLE"

// Erasable keeps small values that must outlast retention and yet be destroyed on request, such as the name
// behind a pseudonym. Only the admission role may use it, and backups include it.
//
// A purge ends by removing from the nodes' disks all that has been deleted until then. So code that a purge calls
// need only call [Erasable.Delete]. Copies that it keeps in memory or in files of its own are its own to remove.
//
// A key is one or more tokens of a NATS subject, such as "user.acme.3f9a". Keys can stay in the servers' indexes,
// so only the value may be personal.
type Erasable struct{ bucket *Stream }

// Erasable returns the values that can be destroyed.
func (s *Store) Erasable() Erasable { return Erasable{s.Stream("KV_" + ErasableBucket)} }

// Create stores a value unless the key has one, and returns the value that the key then has. It is one synced write.
func (e Erasable) Create(ctx context.Context, key string, value []byte) ([]byte, error) {
	for {
		_, err := e.bucket.js.Publish(ctx, keyPrefix(ErasableBucket)+key, value, jetstream.WithExpectLastSequencePerSubject(0))
		if err == nil {
			return value, nil
		}
		if !IsConflict(err) {
			return nil, fmt.Errorf("writing to bucket %s: %w", ErasableBucket, err)
		}
		if stored, err := e.Get(ctx, key); !errors.Is(err, ErrNotFound) {
			return stored, err
		}
	}
}

// Get returns a key's value, or [ErrNotFound].
func (e Erasable) Get(ctx context.Context, key string) ([]byte, error) {
	msg, err := e.bucket.Last(ctx, keyPrefix(ErasableBucket)+key)
	if err != nil {
		return nil, err
	}
	return msg.Data, nil
}

// Each calls visit with the keys that match a pattern, such as "user.acme.*", oldest first. It stops at an error.
func (e Erasable) Each(ctx context.Context, pattern string, visit func(key string, value []byte) error) error {
	prefix := keyPrefix(ErasableBucket)
	for seq := uint64(1); ; seq++ {
		msg, err := e.bucket.Next(ctx, prefix+pattern, seq)
		if errors.Is(err, ErrNotFound) {
			return nil
		}
		if err == nil {
			err = visit(strings.TrimPrefix(msg.Subject, prefix), msg.Data)
		}
		if err != nil {
			return err
		}
		seq = msg.Sequence
	}
}

// Delete removes a key, if it is there, and leaves no marker.
func (e Erasable) Delete(ctx context.Context, key string) error {
	return e.bucket.Purge(ctx, keyPrefix(ErasableBucket)+key, 0)
}
