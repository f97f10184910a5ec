package store

import (
	"context"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice-run/sluice/pipeline"
)

// TenantStreams are the streams that a tenant can make grow, and whose subjects name it.
var TenantStreams = []string{pipeline.JournalStream, EventStream, ObjectStream, ImageStream, VolumeStream}

// tenantOf returns the tenant of a message in one of [TenantStreams], or "" for a note.
func tenantOf(subject string) string {
	switch tokens := strings.SplitN(subject, ".", 5); {
	case len(tokens) < 4 || tokens[1] == "note":
		return ""
	case tokens[1] == "journal":
		return tokens[3]
	default:
		return tokens[2]
	}
}

// A census finds how much each tenant holds. JetStream counts a subject's messages but not their bytes, so the census
// reads the size of each message once, and then follows the stream. It is not told of what is removed: it starts a new
// tally when its own total has strayed from the stream's.
type census struct {
	// turn is held by the one caller at work. It is no mutex, because it is held during requests.
	turn    chan struct{}
	closed  bool
	streams []*countedStream
}

type countedStream struct {
	*Stream
	// current is the tally in use, and next the one that takes its place when it is complete. Each may be nil.
	current, next *tally
}

func newCensus(s *Store) *census {
	c := &census{turn: make(chan struct{}, 1)}
	for _, name := range TenantStreams {
		c.streams = append(c.streams, &countedStream{Stream: s.Stream(name)})
	}
	return c
}

// count returns what each tenant holds, and how much has not been counted yet.
func (c *census) count(ctx context.Context) (tenants map[string]int64, uncounted int64) {
	c.turn <- struct{}{}
	defer func() { <-c.turn }()
	if c.closed {
		return nil, 0
	}
	// A small stream is counted at once. A large one goes on in the background.
	patience, cancel := context.WithTimeout(ctx, measureTime/2)
	defer cancel()
	tenants = map[string]int64{}
	for _, stream := range c.streams {
		size := stream.review(patience)
		switch {
		case stream.current != nil:
			stream.current.addTo(tenants, size)
		case stream.next != nil:
			uncounted += max(size-stream.next.addTo(tenants, size), 0)
		default:
			uncounted += max(size, 0)
		}
	}
	delete(tenants, "")
	return tenants, uncounted
}

// stop forgets the tallies, until the next count.
func (c *census) stop() {
	c.turn <- struct{}{}
	defer func() { <-c.turn }()
	for _, stream := range c.streams {
		stream.current.stop()
		stream.next.stop()
		stream.current, stream.next = nil, nil
	}
}

func (c *census) close() {
	c.turn <- struct{}{}
	c.closed = true
	<-c.turn
	c.stop()
}

const unknownSize = -1

// review starts a new tally if one is needed, and puts it to use once it is complete. It returns the stream's size.
// A failure is harmless: the old tally stays, and the next review retries.
func (s *countedStream) review(ctx context.Context) int64 {
	stream, err := s.js.Stream(ctx, s.name)
	if err != nil {
		return unknownSize
	}
	state := stream.CachedInfo().State
	size := int64(state.Bytes)
	if s.next.stalled() {
		s.next.stop()
		s.next = nil
	}
	if s.next == nil && (s.current == nil || s.current.strayedFrom(size)) {
		if s.next, err = startTally(ctx, stream); err != nil {
			return size
		}
		select {
		case <-s.next.complete:
		case <-time.After(measureTime / 10):
		}
	}
	if s.next.isComplete() {
		s.current.stop()
		s.current, s.next = s.next, nil
	}
	return size
}

// A tally adds up the messages of one stream by tenant.
type tally struct {
	consuming jetstream.ConsumeContext
	// complete closes when the tally first reaches the end of the stream.
	complete chan struct{}
	began    time.Time

	mu      sync.Mutex
	tenants map[string]int64
	total   int64
	// moved is when the tally last took a message before it was complete.
	moved time.Time
}

func startTally(ctx context.Context, stream jetstream.Stream) (*tally, error) {
	consumer, err := stream.OrderedConsumer(ctx, jetstream.OrderedConsumerConfig{HeadersOnly: true, InactiveThreshold: time.Minute})
	if err != nil {
		return nil, err
	}
	t := &tally{complete: make(chan struct{}), began: time.Now(), moved: time.Now(), tenants: map[string]int64{}}
	if consumer.CachedInfo().NumPending == 0 {
		close(t.complete)
	}
	if t.consuming, err = consumer.Consume(t.take, jetstream.PullHeartbeat(2*time.Second)); err != nil {
		return nil, err
	}
	return t, nil
}

// recordOverhead is what JetStream's files need for a message, besides its subject, headers and data.
const recordOverhead = 30

func (t *tally) take(msg jetstream.Msg) {
	size, _ := strconv.ParseInt(msg.Headers().Get(nats.MsgSize), 10, 64) // The server sets it.
	size += int64(len(msg.Subject())) + recordOverhead
	t.mu.Lock()
	defer t.mu.Unlock()
	t.tenants[tenantOf(msg.Subject())] += size
	t.total += size
	if t.isComplete() {
		return
	}
	t.moved = time.Now()
	if meta, err := msg.Metadata(); err == nil && meta.NumPending == 0 {
		close(t.complete)
	}
}

// addTo adds the tally of a stream of some size to tenants, and returns its total. Until the next tally, what has been
// removed is taken from each tenant in proportion.
func (t *tally) addTo(tenants map[string]int64, size int64) int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	left := 1.0
	if size != unknownSize && size < t.total {
		left = float64(size) / float64(t.total)
	}
	for tenant, counted := range t.tenants {
		tenants[tenant] += int64(float64(counted) * left)
	}
	return t.total
}

func (t *tally) isComplete() bool {
	if t == nil {
		return false
	}
	select {
	case <-t.complete:
		return true
	default:
		return false
	}
}

// stalled reports whether a tally has stopped short, as when its consumer's node has died.
func (t *tally) stalled() bool {
	if t == nil || t.isComplete() {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return time.Since(t.moved) > 15*time.Second
}

// strayedFrom reports whether it is time to count again a stream of some size. Counting takes a tenth of the time at most.
func (t *tally) strayedFrom(size int64) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	removed := t.total > size+size/20+64<<10
	missed := size > 2*t.total+4<<20 // Headers are not counted, so a tally is always somewhat short.
	return (removed || missed) && time.Since(t.began) > 10*t.moved.Sub(t.began)
}

func (t *tally) stop() {
	if t != nil {
		t.consuming.Stop()
	}
}
