package audit

import (
	"context"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice-run/sluice/internal/store"
)

// pollEvery is how long a consumer on a cluster may be silent before the stream is read directly.
const pollEvery = 500 * time.Millisecond

// How far to read ahead. Each must hold its stream's largest message.
const (
	journalBuffer = 32 << 20
	pageBuffer    = 4 << 20
)

// A follower passes on a stream's messages once each and in order, whether they come from a consumer or from
// polling.
type follower struct {
	mu   sync.Mutex
	next uint64
	each func(*jetstream.RawStreamMsg)
}

// follow calls each with every message from a sequence number on, until ctx ends. It reads up to buffer bytes ahead.
func (l *Ledger) follow(ctx context.Context, source *store.Stream, from uint64, buffer int, each func(*jetstream.RawStreamMsg)) error {
	stream, err := source.Open(ctx)
	if err != nil {
		return err
	}
	consumer, err := stream.OrderedConsumer(ctx, jetstream.OrderedConsumerConfig{
		DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: from,
	})
	if err != nil {
		return err
	}
	f := &follower{next: from, each: each}
	consuming, err := consumer.Consume(func(msg jetstream.Msg) {
		if meta, err := msg.Metadata(); err == nil {
			f.pass(&jetstream.RawStreamMsg{Subject: msg.Subject(), Sequence: meta.Sequence.Stream, Data: msg.Data(), Time: meta.Timestamp})
		}
	}, jetstream.PullMaxBytes(buffer), jetstream.PullHeartbeat(time.Second))
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, consuming.Stop)
	if store.Clustered(l.store.Conn) {
		go f.poll(ctx, source)
	}
	return nil
}

func (f *follower) pass(msg *jetstream.RawStreamMsg) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if msg.Sequence >= f.next {
		f.next = msg.Sequence + 1
		f.each(msg)
	}
}

func (f *follower) place() uint64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.next
}

// poll reads the stream directly while the consumer delivers nothing. A consumer lives on one node, and can take
// minutes to come back after that node dies.
func (f *follower) poll(ctx context.Context, source *store.Stream) {
	for {
		before := f.place()
		select {
		case <-time.After(pollEvery):
		case <-ctx.Done():
			return
		}
		for at := f.place(); at == before; at = f.place() {
			msg, err := source.Next(ctx, ">", at)
			if err != nil {
				break // Either nothing is new, or the read failed and the next poll retries.
			}
			f.pass(msg)
			before = msg.Sequence + 1
		}
	}
}
