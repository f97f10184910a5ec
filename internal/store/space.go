package store

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice-run/sluice/internal/nats/rpc"
	"github.com/sluice-run/sluice/internal/refusal"
)

// SpaceSubject is where the admission processes tell the others how full the store is.
const SpaceSubject = "sluice.space"

const (
	// A report is renewed in the background once it is older than freshFor, and not used once it is older than usableFor.
	freshFor  = 500 * time.Millisecond
	usableFor = 3 * time.Second
	// refuseWithin is the age of the oldest report on which anything is refused.
	refuseWithin = 50 * time.Millisecond
	// measureTime bounds the making of a report.
	measureTime = 2 * time.Second
	// ampleRoom is more than can be written in the life of a report. With less, each process that asks gets a new one.
	ampleRoom = 4 << 30
	// awaitRoom is how long [Space.Await] waits for a store that is full.
	awaitRoom = 30 * time.Second
)

// Space decides whether there is room to store something. It is safe for concurrent use.
//
// It works from a recent [Report], less what it has allowed since. If no report can be had it allows everything, and
// the write itself succeeds or fails.
type Space struct {
	conn     *nats.Conn
	writes   *writeWatch
	draining atomic.Bool

	mu sync.Mutex
	// measure asks an admission process, unless this is one.
	measure func(context.Context) (Report, error)
	report  Report
	// reported is when a report was last sought. While one is, renewing is not nil, and it closes at the end.
	reported time.Time
	renewing chan struct{}
	// allowed holds what each tenant has been allowed since the report, and allowedTotal the sum.
	allowed      map[string]int64
	allowedTotal int64
	// saved holds what each tenant has been allowed for its pauses since [Space.Drain].
	saved map[string]int64
	// fullSince is when [Space.Await] first found the store full, and is zero if it has had room since.
	fullSince time.Time
}

func newSpace(conn *nats.Conn, writes *writeWatch) *Space {
	s := &Space{conn: conn, writes: writes, allowed: map[string]int64{}, saved: map[string]int64{}}
	s.measure = s.ask
	return s
}

// Allow reports whether a tenant may store size more bytes, and counts them if so. It seldom costs a round trip.
// Its only error is a [*refusal.Error], with the rule [RuleFull] or [RuleShare].
func (s *Space) Allow(ctx context.Context, tenant string, purpose Purpose, size int64) error {
	return s.decide(ctx, tenant, purpose, size, size)
}

// Check is [Space.Allow] without the counting, for bytes that will be counted as they are written.
// [Chunks.Write] counts those of objects and images.
func (s *Space) Check(ctx context.Context, tenant string, purpose Purpose, size int64) error {
	return s.decide(ctx, tenant, purpose, size, 0)
}

// Await is [Space.Allow] for work that is under way. It waits out a store that is full for everybody for a short while.
func (s *Space) Await(ctx context.Context, tenant string, purpose Purpose, size int64) error {
	return s.await(ctx, tenant, purpose, size, size)
}

func (s *Space) await(ctx context.Context, tenant string, purpose Purpose, size, counted int64) error {
	for began := time.Now(); ; {
		err := s.decide(ctx, tenant, purpose, size, counted)
		refused := NoRoom(err)
		// Smaller writes may go on finding room, so each wait has its own limit too.
		if !s.worthWaiting(refused != nil && refused.Rule == RuleFull) || time.Since(began) >= awaitRoom {
			return err
		}
		select {
		case <-time.After(freshFor):
		case <-ctx.Done():
			return err
		}
	}
}

// worthWaiting takes whether the store is full now, and reports whether it is, and has not been for long.
func (s *Space) worthWaiting(full bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !full {
		s.fullSince = time.Time{}
	} else if s.fullSince.IsZero() {
		s.fullSince = time.Now()
	}
	return full && time.Since(s.fullSince) < awaitRoom && !s.draining.Load()
}

// NoRoom returns the refusal of a [Space] that err holds, or nil.
func NoRoom(err error) *refusal.Error {
	if refused, ok := errors.AsType[*refusal.Error](err); ok && (refused.Rule == RuleFull || refused.Rule == RuleShare) {
		return refused
	}
	return nil
}

func (s *Space) decide(ctx context.Context, tenant string, purpose Purpose, size, counted int64) error {
	if purpose == ForPause && s.draining.Load() {
		purpose = forShutdown
	}
	s.update(ctx, false)
	age, err := s.judge(tenant, purpose, size, counted)
	if err != nil && age > refuseWithin { // Room may have been made since.
		s.update(ctx, true)
		_, err = s.judge(tenant, purpose, size, counted)
	}
	return err
}

// judge decides on the report at hand, and also returns its age.
func (s *Space) judge(tenant string, purpose Purpose, size, counted int64) (time.Duration, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	report, age := s.report, time.Since(s.reported)
	report.Free -= s.allowedTotal
	extra := s.allowed[tenant]
	if purpose == forShutdown {
		extra = s.saved[tenant]
	}
	if err := report.judge(tenant, extra, purpose, size); err != nil {
		return age, err
	}
	if purpose == forShutdown {
		s.saved[tenant] += counted
	}
	s.allowed[tenant] += counted
	s.allowedTotal += counted
	return age, nil
}

// Drain says that this process is stopping. A session that is not saved now is lost, so from here on pauses may
// use the headroom and the reserve.
func (s *Space) Drain() { s.draining.Store(true) }

// Report says how full the store is, and whether writes fail.
func (s *Space) Report(ctx context.Context) Report {
	s.update(ctx, false)
	s.mu.Lock()
	defer s.mu.Unlock()
	report := s.report
	if report.Failure == "" {
		report.Failure = s.writes.failure()
	}
	return report
}

// Refresh gets a new report, as is needed after something was deleted.
func (s *Space) Refresh(ctx context.Context) { s.update(ctx, true) }

// update renews the report if it is due, and waits for the new one if the old one will not do.
func (s *Space) update(ctx context.Context, spent bool) {
	s.mu.Lock()
	age := time.Since(s.reported)
	// Other processes are using the same room, so each may use only a part of it before it looks again.
	spent = spent || s.report.Size > 0 && s.allowedTotal > max(s.report.Room()/16, ChunkSize)
	if s.renewing == nil && (spent || age > freshFor) {
		s.renewing = make(chan struct{})
		go s.renew(s.measure)
	}
	renewing := s.renewing
	s.mu.Unlock()
	if spent || age > usableFor {
		select {
		case <-renewing:
		case <-ctx.Done():
		}
	}
}

func (s *Space) renew(measure func(context.Context) (Report, error)) {
	ctx, cancel := context.WithTimeout(context.Background(), measureTime)
	defer cancel()
	report, err := measure(ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	// A report that cannot be renewed is dropped in time, or the store would count as full after it has been mended.
	if err == nil || time.Since(s.report.taken) > time.Minute {
		report.taken = time.Now()
		s.report = report
	}
	s.reported, s.allowedTotal = time.Now(), 0
	clear(s.allowed)
	close(s.renewing)
	s.renewing = nil
}

func (s *Space) ask(ctx context.Context) (report Report, err error) {
	err = request(ctx, s.conn, SpaceSubject, &report)
	return report, err
}

// request decodes the JSON reply to an empty message.
func request(ctx context.Context, conn *nats.Conn, subject string, reply any) error {
	if !conn.IsConnected() {
		return nats.ErrDisconnected
	}
	msg, err := conn.RequestWithContext(ctx, subject, nil)
	if err != nil {
		return err
	}
	return json.Unmarshal(msg.Data, reply)
}

// MeasureSpace has this process measure the store for itself and for the others, until stop is called. It needs the
// rights of admission.
func (s *Store) MeasureSpace() (stop func(), err error) {
	meter := newMeter(s)
	space := s.Space
	space.mu.Lock()
	space.measure, space.reported = meter.measure, time.Time{}
	space.mu.Unlock()
	service, err := rpc.Serve(s.Conn, SpaceSubject, "space", func(msg *nats.Msg) {
		ctx := context.Background()
		report := space.Report(ctx)
		if report.Size > 0 && report.Room() < ampleRoom {
			space.Refresh(ctx)
			report = space.Report(ctx)
		}
		if data, err := json.Marshal(report); err == nil {
			_ = msg.Respond(data) // An asker that gets no answer keeps its last report.
		}
	})
	if err != nil {
		meter.close()
		return nil, err
	}
	return func() {
		service.Wait()
		meter.close()
	}, nil
}
