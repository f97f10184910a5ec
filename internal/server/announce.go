package server

import (
	"context"
	"slices"
	"time"

	"github.com/sluice-run/sluice/internal/execution/failover"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/pipeline"
	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/pool"
)

// announceGap is the least time between two announcements, each of which is a synced write.
const announceGap = 250 * time.Millisecond

// An announcer tells the other processes what this worker has, and how it is doing.
type announcer struct {
	*Server
	store    *store.Store
	worker   store.Worker
	backends []sandboxes.Backend
	health   map[string]*failover.Health
	// poolFaults holds what was last logged of each pool.
	poolFaults map[string]string
}

func (s *Server) newAnnouncer(st *store.Store, worker store.Worker, backends []sandboxes.Backend) *announcer {
	a := &announcer{s, st, worker, backends, map[string]*failover.Health{}, map[string]string{}}
	for _, backend := range backends {
		name := backend.Info().Name
		// A back end that has only its reserve left is full, so that a backlog moves on to the next one.
		slots := s.Config.Dispatch.Slots - s.reserve(pipeline.DispatchStep(name), s.Config.Dispatch.Slots)
		a.health[name] = &failover.Health{Backend: name, Store: st, Slots: slots, Wait: time.Duration(s.Config.Dispatch.WorkerWait)}
	}
	return a
}

func (a *announcer) describe(taking bool) (described []store.Backend) {
	for _, backend := range a.backends {
		info := backend.Info()
		described = append(described, store.Backend{
			Name:        info.Name,
			Isolation:   info.Isolation,
			Runtime:     info.Runtime,
			SoftLimits:  info.SoftLimits,
			Hosted:      info.Hosted,
			Region:      a.region(info),
			Root:        info.Root,
			MaxMemoryMB: info.MaxMemoryMB,
			MaxCPUs:     info.MaxCPUs,
			MaxSeconds:  info.MaxLifetime.Seconds(),
			Price:       a.Config.Prices[info.Name],
			Up:          taking,
			Trouble:     a.health[info.Name].Trouble(),
		})
	}
	return described
}

// region returns a back end's region. For a self-hosted one, that is the worker's.
func (a *announcer) region(info sandboxes.Info) string {
	if info.Hosted {
		return info.Region
	}
	return a.Config.Dispatch.Region
}

// inFlight lists the work that must not be moved off a back end in trouble.
func (a *announcer) inFlight() (executions []uint64) {
	for _, backend := range a.backends {
		if health := a.health[backend.Info().Name]; health.Trouble() != "" {
			executions = append(executions, health.InFlight()...)
		}
	}
	return executions
}

func (a *announcer) announce(ctx context.Context, taking bool) error {
	a.worker.InFlight = a.inFlight()
	a.worker.Backends, a.worker.Pools = a.describe(taking), map[string]store.Pool{}
	for _, backend := range a.backends {
		if warm, ok := backend.(*pool.Pool); ok {
			stats := warm.Stats()
			if name := warm.Info().Name; stats.LastError != a.poolFaults[name] {
				a.poolFaults[name] = stats.LastError
				if stats.LastError != "" {
					a.Log.Warn("the warm pool cannot be kept filled", "backend", name, "error", stats.LastError)
				}
			}
			a.worker.Pools[warm.Info().Name] = store.Pool{Ready: stats.Ready, Hits: stats.Hits, Misses: stats.Misses}
		}
	}
	return a.store.Workers.Announce(ctx, a.worker)
}

// follow announces each change, and each heartbeat, until the worker has drained. A
// draining worker still announces itself, so that its runs are not taken for lost.
func (a *announcer) follow(ctx context.Context, drained <-chan struct{}) {
	for tick, closing, last := time.Tick(announceGap), ctx.Done(), time.Now(); !a.worker.Stopped; {
		select {
		case <-tick:
			if time.Since(last) < store.Heartbeat && slices.Equal(a.worker.Backends, a.describe(ctx.Err() == nil)) &&
				slices.Equal(a.worker.InFlight, a.inFlight()) {
				continue
			}
		case <-closing:
			closing = nil
		case <-drained:
			a.worker.Stopped = true
		}
		last = time.Now()
		bounded, cancel := context.WithTimeout(context.Background(), store.Heartbeat/2)
		if err := a.announce(bounded, ctx.Err() == nil); err != nil {
			a.Log.Warn("cannot announce this worker", "error", err)
		}
		cancel()
	}
}
