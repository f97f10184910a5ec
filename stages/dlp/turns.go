package dlp

import (
	"context"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice-run/sluice/internal/cputime"
	"github.com/sluice-run/sluice/pipeline"
)

// inTurn does a tenant's work once it may have a core, and returns the CPU time that it took.
func (s *stage) inTurn(ctx context.Context, tenant string, work func() error) (cpu time.Duration, err error) {
	if err := s.cores.Acquire(ctx, tenant); err != nil {
		return 0, err
	}
	defer s.cores.Release(tenant)
	watch := cputime.Start()
	defer func() { cpu = watch.Stop() }()
	return 0, work()
}

const (
	// leastBeat bounds how often a caller can ask for heartbeats.
	leastBeat = 10 * time.Millisecond
	// longestBeating ends the heartbeats, so that a scan that hangs is given up.
	longestBeating = 10 * time.Minute
)

// beat tells a caller who asked for heartbeats that its request is still in hand, until stop is called. A caller
// can then tell a stage that is busy from one that is gone.
func beat(msg *nats.Msg) (stop func()) {
	every, err := time.ParseDuration(msg.Header.Get(pipeline.HeartbeatHeader))
	if err != nil {
		return func() {}
	}
	every = max(every, leastBeat)
	var mu sync.Mutex
	var timer *time.Timer
	until := time.Now().Add(longestBeating)
	mu.Lock()
	defer mu.Unlock()
	timer = time.AfterFunc(every, func() {
		mu.Lock()
		defer mu.Unlock()
		if time.Now().Before(until) {
			_ = msg.RespondMsg(&nats.Msg{Header: nats.Header{pipeline.HeartbeatHeader: {"alive"}}}) // Without it, the caller asks again.
			timer.Reset(every)
		}
	})
	return func() {
		mu.Lock()
		defer mu.Unlock()
		until = time.Time{}
		timer.Stop()
	}
}
