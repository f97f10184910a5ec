package store

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// A mirror keeps a small bucket in memory, so that reading it costs no round trip.
type mirror struct {
	bucket jetstream.KeyValue
	stream *Stream
	close  func()

	mu       sync.Mutex
	values   map[string]mirrored
	revision uint64
	changed  chan struct{}
	// confirmed is when the mirror last checked with the server that it is current. inTouch is when the
	// present unbroken series of those checks began.
	confirmed, inTouch time.Time
}

type mirrored struct {
	data []byte
	// seen is when the value was written. For a change that arrives while this process runs it is taken
	// from the local clock, so that hosts' clocks need not agree.
	seen time.Time
}

// mirrorPoll is how often a mirror asks whether it has missed a change.
const mirrorPoll = 2 * time.Second

// ChangeSubject is where the server republishes each write to a bucket that is mirrored.
func ChangeSubject(bucket string) string { return "sluice.changed." + bucket + ".>" }

func keyPrefix(bucket string) string { return "$KV." + bucket + "." }

// openMirror applies changes as the server republishes them, and reads any that it missed from the
// stream's leader. It uses no consumer, since that would live on one node, which can lag or be lost.
func openMirror(ctx context.Context, js jetstream.JetStream, name string) (*mirror, error) {
	bucket, err := js.KeyValue(ctx, name)
	if err != nil {
		return nil, fmt.Errorf("opening bucket %s: %w", name, err)
	}
	m := &mirror{bucket: bucket, stream: lazy(js, "KV_"+name), values: map[string]mirrored{}, changed: make(chan struct{})}
	behind := make(chan struct{}, 1)
	sub, err := js.Conn().Subscribe(ChangeSubject(name), func(msg *nats.Msg) {
		// A client could have a reply sent to this subject, to forge a change. Such a message keeps a
		// subject of its own or has no headers, and only causes a catch-up.
		seq, _ := strconv.ParseUint(msg.Header.Get(nats.JSSequence), 10, 64)
		key, repeated := strings.CutPrefix(msg.Subject, strings.TrimSuffix(ChangeSubject(name), ">"))
		if seq == 0 || !repeated || !m.apply(seq-1, seq, key, msg.Header, mirrored{msg.Data, time.Now()}) {
			select {
			case behind <- struct{}{}:
			default:
			}
		}
	})
	if err != nil {
		return nil, fmt.Errorf("watching bucket %s: %w", name, err)
	}
	life, stop := context.WithCancel(context.WithoutCancel(ctx))
	m.close = func() { stop(); _ = sub.Unsubscribe() }
	if err := m.catchUp(ctx, false); err != nil {
		m.close()
		return nil, fmt.Errorf("reading bucket %s: %w", name, err)
	}
	go func() {
		for tick := time.Tick(mirrorPoll); life.Err() == nil; {
			select {
			case <-behind:
			case <-tick:
			case <-life.Done():
				return
			}
			_ = m.catchUp(life, true) // A failure is harmless: the next tick retries.
		}
	}()
	return m, nil
}

func (m *mirror) catchUp(ctx context.Context, live bool) error {
	for {
		m.mu.Lock()
		after := m.revision
		m.mu.Unlock()
		msg, err := m.stream.Next(ctx, ">", after+1)
		if errors.Is(err, ErrNotFound) {
			m.confirm()
			return nil
		}
		if err != nil {
			return err
		}
		value := mirrored{msg.Data, msg.Time}
		if live {
			value.seen = time.Now()
		}
		m.apply(after, msg.Sequence, strings.TrimPrefix(msg.Subject, keyPrefix(m.bucket.Bucket())), msg.Header, value)
	}
}

// apply takes the change that follows a revision. It reports false if the mirror has not reached that one.
func (m *mirror) apply(after, revision uint64, key string, header nats.Header, value mirrored) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.revision < after || m.revision >= revision {
		return m.revision >= revision
	}
	m.values[key] = value
	if header.Get("KV-Operation") != "" {
		delete(m.values, key)
	}
	m.revision = revision
	close(m.changed)
	m.changed = make(chan struct{})
	return true
}

// outOfTouch is how long a mirror may go without a successful check before it counts as stale.
const outOfTouch = 3 * mirrorPoll

func (m *mirror) confirm() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if time.Since(m.confirmed) > outOfTouch {
		m.inTouch = time.Now()
	}
	m.confirmed = time.Now()
}

// InTouch returns for how long the mirror has been current without a break, or zero if it may be stale.
func (m *mirror) InTouch() time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	if time.Since(m.confirmed) > outOfTouch {
		return 0
	}
	return time.Since(m.inTouch)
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
