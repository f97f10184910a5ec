package scrub

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/sluice-run/sluice/internal/store"
)

const (
	stateSubject = "$KV." + store.KeyBucket + ".scrub"
	// checkTime is how often a queue looks for work that another process asked for, or that failed.
	checkTime = 10 * time.Second
	// lease is how long a runner may go without a heartbeat before another takes over.
	lease = 30 * time.Second
)

// A Ticket numbers a request for a scrub.
type Ticket = uint64

// state is what all admission processes share.
type state struct {
	// Asked is the newest ticket, and Done the newest that a finished scrub covers.
	Asked Ticket `json:"asked"`
	Done  Ticket `json:"done"`
	// Runner is the process that is scrubbing, and Beat counts its heartbeats.
	Runner string `json:"runner,omitempty"`
	Beat   uint64 `json:"beat"`
	// Failure says why the last scrub failed, and Failed is the newest ticket that it would have covered.
	Failure string `json:"failure,omitempty"`
	Failed  Ticket `json:"failed,omitempty"`
	// Abandoned is the newest ticket for which trying again is of no use.
	Abandoned Ticket `json:"abandoned,omitempty"`
	// Scrubbed has each stream's tally at the start of its last scrub.
	Scrubbed map[string]tally `json:"scrubbed,omitempty"`
}

func (s *state) pending() bool { return s.Asked > max(s.Done, s.Abandoned) }

// A Queue runs the scrubs that are asked for. Requests are stored, so one outlasts its process and a node's absence,
// and those that wait share a scrub. Any number of queues may run, and one scrubs at a time.
type Queue struct {
	store *store.Store
	log   *slog.Logger
	id    string
	wake  chan struct{}
	// closed ends every wait.
	closed <-chan struct{}
	stop   func()
}

// Start starts a queue, on a connection of the admission role.
func Start(st *store.Store, log *slog.Logger) *Queue {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	q := &Queue{store: st, log: log, id: rand.Text(), wake: make(chan struct{}, 1), closed: ctx.Done()}
	q.stop = func() {
		cancel()
		running.Wait()
	}
	running.Go(func() { q.run(ctx) })
	return q
}

// Close stops the queue. A scrub that it had begun is left to the next.
func (q *Queue) Close() { q.stop() }

// Ask asks for a scrub of all that has been deleted so far.
func (q *Queue) Ask(ctx context.Context) (Ticket, error) {
	s, err := q.update(ctx, func(s *state) error {
		s.Asked++
		return nil
	})
	q.nudge()
	return s.Asked, err
}

func (q *Queue) nudge() {
	select {
	case q.wake <- struct{}{}:
	default:
	}
}

// Wait reports whether a ticket's scrub ends within some time. After an error the queue goes on trying, if that can help.
func (q *Queue) Wait(ctx context.Context, ticket Ticket, patience time.Duration) (done bool, err error) {
	for began, pause := time.Now(), 5*time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		switch s, _, err := q.read(ctx); {
		case err != nil:
			return false, err
		case ticket > s.Asked:
			return false, fmt.Errorf("there is no scrub %d", ticket)
		case ticket <= s.Done:
			return true, nil
		case ticket <= s.Abandoned:
			return false, ErrOutOfReach
		case ticket <= s.Failed:
			return false, fmt.Errorf("%s (Sluice keeps trying; purge again to confirm)", s.Failure)
		case time.Since(began) >= patience:
			return false, nil
		}
		select {
		case <-time.After(pause):
		case <-q.closed:
			return false, nil
		case <-ctx.Done():
			return false, ctx.Err()
		}
	}
}

var errTaken = errors.New("another process has taken over the scrub")

func (q *Queue) run(ctx context.Context) {
	var beat uint64
	heard := time.Now()
	for tick := time.Tick(checkTime); ; {
		// A failure to read is harmless: the next tick retries.
		if s, _, err := q.read(ctx); err == nil {
			if s.Beat != beat {
				beat, heard = s.Beat, time.Now()
			}
			if s.pending() && (s.Runner == "" || s.Runner == q.id || time.Since(heard) > lease) {
				q.take(ctx, beat)
			}
		}
		select {
		case <-tick:
		case <-q.wake:
		case <-ctx.Done():
			return
		}
	}
}

// take becomes the runner, unless another process has been heard from since a beat, and scrubs once.
func (q *Queue) take(ctx context.Context, beat uint64) {
	began, err := q.update(ctx, func(s *state) error {
		if s.Beat != beat && s.Runner != q.id {
			return errTaken
		}
		s.Runner = q.id
		s.Beat++
		return nil
	})
	if err != nil {
		return
	}
	failure := q.withHeartbeat(ctx, func(ctx context.Context) error { return q.scrub(ctx, began.Scrubbed) })
	stopping := ctx.Err() != nil
	if stopping {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
		defer cancel()
	} else if failure != nil && failure.Error() != began.Failure {
		q.log.Error("purged content is still on the disks", "error", failure)
	}
	// If this write fails, the scrub is repeated.
	_ = q.asRunner(ctx, func(s *state) {
		s.Runner = ""
		switch {
		case failure == nil:
			s.Done, s.Failure = began.Asked, ""
		case errors.Is(failure, ErrOutOfReach):
			s.Abandoned = began.Asked
		case !stopping:
			s.Failed, s.Failure = began.Asked, failure.Error()
		}
		if s.Asked > began.Asked {
			q.nudge()
		}
	})
}

func (q *Queue) withHeartbeat(ctx context.Context, work func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	var beating sync.WaitGroup
	defer beating.Wait()
	defer cancel(nil)
	beating.Go(func() {
		for sleep(ctx, lease/6) == nil {
			if err := q.asRunner(ctx, func(*state) {}); errors.Is(err, errTaken) {
				cancel(err)
			}
		}
	})
	return work(ctx)
}

func (q *Queue) scrub(ctx context.Context, scrubbed map[string]tally) (err error) {
	var nodes []string
	var scrubbing errgroup.Group
	if !store.Clustered(q.store.Conn) {
		scrubbing.SetLimit(1) // The embedded server takes one request at a time.
	} else if nodes, err = allNodes(ctx, q.store.Conn); err != nil {
		return err
	}
	for _, name := range streams() {
		scrubbing.Go(func() error {
			now, err := scrubStream(ctx, q.store.JS, name, scrubbed[name], nodes)
			if err != nil || now == scrubbed[name] {
				return err
			}
			return q.asRunner(ctx, func(s *state) { s.Scrubbed[name] = now })
		})
	}
	return scrubbing.Wait()
}

// asRunner changes the state and counts a heartbeat, if this queue is still the runner.
func (q *Queue) asRunner(ctx context.Context, change func(*state)) error {
	_, err := q.update(ctx, func(s *state) error {
		if s.Runner != q.id {
			return errTaken
		}
		s.Beat++
		change(s)
		return nil
	})
	return err
}

func (q *Queue) read(ctx context.Context) (s state, revision uint64, err error) {
	s.Scrubbed = map[string]tally{}
	msg, err := q.store.Stream("KV_"+store.KeyBucket).Last(ctx, stateSubject)
	if errors.Is(err, store.ErrNotFound) {
		return s, 0, nil
	}
	if err == nil {
		revision, err = msg.Sequence, json.Unmarshal(msg.Data, &s)
	}
	if err != nil {
		return s, 0, fmt.Errorf("reading the state of scrubs: %w", err)
	}
	return s, revision, nil
}

// update changes the state by compare-and-swap. After a lost acknowledgement it applies change twice, which does no harm.
func (q *Queue) update(ctx context.Context, change func(*state) error) (state, error) {
	for {
		s, revision, err := q.read(ctx)
		if err == nil {
			err = change(&s)
		}
		if err != nil {
			return s, err
		}
		data, _ := json.Marshal(s)
		_, err = q.store.JS.Publish(ctx, stateSubject, data, jetstream.WithExpectLastSequencePerSubject(revision))
		if !store.IsConflict(err) {
			return s, err
		}
	}
}
