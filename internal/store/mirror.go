package store

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// A mirror keeps a small bucket in memory, so that reading it costs no round trip.
type mirror struct {
	bucket jetstream.KeyValue
	close  context.CancelFunc

	mu       sync.Mutex
	values   map[string]mirrored
	revision uint64
	changed  chan struct{}
}

type mirrored struct {
	data []byte
	// seen is on this host's clock for a change seen live, so that clocks need not agree.
	seen time.Time
}

func openMirror(ctx context.Context, js jetstream.JetStream, name string) (*mirror, error) {
	bucket, err := js.KeyValue(ctx, name)
	if err != nil {
		return nil, fmt.Errorf("opening bucket %s: %w", name, err)
	}
	life, stop := context.WithCancel(context.WithoutCancel(ctx))
	watcher, err := bucket.WatchAll(life)
	if err != nil {
		stop()
		return nil, fmt.Errorf("watching bucket %s: %w", name, err)
	}
	m := &mirror{bucket: bucket, close: stop, values: map[string]mirrored{}, changed: make(chan struct{})}
	loaded := make(chan struct{})
	go m.follow(watcher, loaded)
	select {
	case <-loaded:
		return m, nil
	case <-ctx.Done():
		stop()
		return nil, ctx.Err()
	}
}

func (m *mirror) follow(watcher jetstream.KeyWatcher, loaded chan struct{}) {
	live := false
	for entry := range watcher.Updates() {
		if entry == nil {
			live = true
			close(loaded)
			continue
		}
		value := mirrored{entry.Value(), entry.Created()}
		if live {
			value.seen = time.Now()
		}
		m.mu.Lock()
		if m.values[entry.Key()] = value; entry.Operation() != jetstream.KeyValuePut {
			delete(m.values, entry.Key())
		}
		m.revision = entry.Revision()
		close(m.changed)
		m.changed = make(chan struct{})
		m.mu.Unlock()
	}
}

// Changed returns a channel that closes at the next change.
func (m *mirror) Changed() <-chan struct{} {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.changed
}

// await returns once this mirror shows a revision.
func (m *mirror) await(ctx context.Context, revision uint64) error {
	for {
		m.mu.Lock()
		reached, changed := m.revision >= revision, m.changed
		m.mu.Unlock()
		if reached {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (m *mirror) get(key string) (mirrored, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	value, ok := m.values[key]
	return value, ok
}

// under returns the values whose keys have a prefix, by the rest of the key.
func (m *mirror) under(prefix string) map[string]mirrored {
	m.mu.Lock()
	defer m.mu.Unlock()
	values := map[string]mirrored{}
	for key, value := range m.values {
		if name, ok := strings.CutPrefix(key, prefix); ok {
			values[name] = value
		}
	}
	return values
}

func (m *mirror) put(ctx context.Context, key string, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	revision, err := m.bucket.Put(ctx, key, data)
	if err != nil {
		return fmt.Errorf("writing %s: %w", key, err)
	}
	return m.await(ctx, revision)
}
