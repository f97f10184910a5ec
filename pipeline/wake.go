package pipeline

import (
	"context"
	"crypto/rand"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// A worker learns of an entry twice. The server announces it at once, but an announcement can be lost. So the
// worker also reads the subjects of all its step's entries in order, every followEvery.
const (
	followEvery = 2 * time.Second
	followBatch = 1000
)

// start finds where to follow the journal from, serves the queues that exist, and listens for announcements.
func (qs *queues) start(ctx context.Context) (stopListening func(), err error) {
	bounded, cancel := context.WithTimeout(ctx, requestTime)
	defer cancel()
	stored, err := qs.journal.readMark(bounded, StepMarkSubject(qs.step))
	if err != nil {
		return nil, err
	}
	var tenants []string
	consumers := qs.journal.stream.ConsumerNames(bounded)
	for name := range consumers.Name() {
		if tenant, ok := qs.tenantOf(name); ok {
			tenants = append(tenants, tenant)
		}
	}
	if err := consumers.Err(); err != nil {
		return nil, err
	}

	qs.mu.Lock()
	defer qs.mu.Unlock()
	qs.read = stored.seq
	sub, err := qs.journal.js.Conn().Subscribe(SeenSubject(qs.step, "*", "*"), func(msg *nats.Msg) {
		if seq, err := strconv.ParseUint(msg.Header.Get(nats.JSSequence), 10, 64); err == nil {
			qs.announce(ctx, tenantIn(msg.Subject), seq)
		}
	})
	if err != nil {
		return nil, err
	}
	for _, tenant := range tenants {
		qs.startServing(ctx, qs.get(tenant))
	}
	return func() {
		qs.mu.Lock() // An announcement that is being handled may still start a goroutine.
		defer qs.mu.Unlock()
		_ = sub.Unsubscribe()
	}, nil
}

// tenantIn returns the tenant of an [EntrySubject] or a [SeenSubject].
func tenantIn(subject string) string {
	subject = subject[:max(strings.LastIndexByte(subject, '.'), 0)]
	return subject[strings.LastIndexByte(subject, '.')+1:]
}

// announce wakes the queue of an entry. It moves no mark, since earlier announcements may be missing.
func (qs *queues) announce(ctx context.Context, tenant string, seq uint64) {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	q := qs.get(tenant)
	q.announced, q.used = max(q.announced, seq), time.Now()
	qs.startServing(ctx, q)
}

// advance takes note of the step's next entry, and wakes its queue unless it is settled.
func (qs *queues) advance(ctx context.Context, tenant string, seq uint64) {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	q := qs.get(tenant)
	if q.last <= q.settled {
		q.settled = max(q.settled, seq-1)
	}
	q.last, qs.read = seq, seq
	if q.mayHaveWork() {
		qs.startServing(ctx, q)
	}
}

// follow reads the step's entries until ctx ends.
func (qs *queues) follow(ctx context.Context) {
	for failures := 0; ctx.Err() == nil; {
		reader, err := qs.newReader(ctx)
		for err == nil {
			if err = qs.catchUp(ctx, reader); err == nil {
				failures = 0
				sleep(ctx, followEvery)
				err = ctx.Err()
			}
		}
		// A reader lives in one node's memory, so losing one is no cause for alarm.
		if failures++; failures > 1 && ctx.Err() == nil {
			qs.log.Warn("cannot follow the journal; trying again", "error", err)
			sleep(ctx, followEvery)
		}
	}
}

// A reader is a consumer of this worker's own, which the server removes once it is no longer used.
type reader struct {
	jetstream.Consumer
	received uint64
}

func (qs *queues) newReader(ctx context.Context) (*reader, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTime)
	defer cancel()
	qs.mu.Lock()
	from := qs.read + 1
	qs.mu.Unlock()
	consumer, err := qs.journal.stream.CreateConsumer(ctx, jetstream.ConsumerConfig{
		Name:              "reader-" + qs.step + "-" + rand.Text(),
		FilterSubject:     EntrySubject(qs.step, "*", "*"),
		DeliverPolicy:     jetstream.DeliverByStartSequencePolicy,
		OptStartSeq:       from,
		AckPolicy:         jetstream.AckNonePolicy,
		HeadersOnly:       true,
		MemoryStorage:     true,
		Replicas:          1,
		InactiveThreshold: 15 * followEvery,
	})
	return &reader{Consumer: consumer}, err
}

var errMissed = errors.New("a message from the journal was lost")

// catchUp reads the entries that are new. After an error, the reader is of no more use.
func (qs *queues) catchUp(ctx context.Context, r *reader) error {
	for full := true; full && ctx.Err() == nil; {
		before := r.received
		batch, err := r.FetchNoWait(followBatch)
		if err != nil {
			return err
		}
		for msg := range batch.Messages() {
			meta, err := msg.Metadata()
			if err != nil || meta.Sequence.Consumer != r.received+1 {
				return errors.Join(errMissed, err)
			}
			r.received++
			qs.advance(ctx, tenantIn(msg.Subject()), meta.Sequence.Stream)
		}
		if err := batch.Error(); err != nil {
			return err
		}
		full = r.received-before == followBatch
	}
	// If the last message was lost, no later one shows the gap.
	ctx, cancel := context.WithTimeout(ctx, requestTime)
	defer cancel()
	info, err := r.Info(ctx)
	if err == nil && info.Delivered.Consumer != r.received {
		return errMissed
	}
	return err
}
