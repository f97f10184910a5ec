// Package pool keeps sandboxes started ahead of need, with their interpreter
// already waiting. Each is handed out once, and never comes back.
//
// It may import only package sandboxes, and works over any back end whose
// sandboxes are a [sandboxes.Standby]. Others are passed through.
package pool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/sluice-run/sluice/sandboxes"
)

// Config sizes a pool. The zero value works: it warms only what is asked for.
type Config struct {
	// Min is how many sandboxes wait for each of Languages, even when idle.
	Min int
	// Max bounds all the waiting sandboxes together. It defaults to 8, or to
	// what Min needs if that is more.
	Max int
	// Languages defaults to Python alone.
	Languages []string
	// Template and Limits are those of the Min sandboxes, and should be what
	// most requests ask for. Limits default to 1024 MB of memory, 1 CPU, 256
	// processes and as much of [sandboxes.DefaultDiskMB] as the back end can give.
	Template string
	Limits   sandboxes.Limits
	// IdleTimeout is how long demand is remembered. It defaults to a minute.
	IdleTimeout time.Duration
	// Once is for a process that serves one request. The pool starts one sandbox
	// and no other, and a start that it suits waits for it.
	Once bool
}

// A Pool is a [sandboxes.Backend] in front of another.
type Pool struct {
	backend sandboxes.Backend
	cfg     Config
	soft    bool
	wake    chan struct{}
	stop    context.CancelFunc
	working sync.WaitGroup
	// tended is closed when the pool will start no more sandboxes.
	tended chan struct{}

	mu      sync.Mutex
	buckets map[key]*bucket
	// fixedSize is set once the back end has refused to resize a sandbox.
	fixedSize bool
	// passThrough is set once its sandboxes have proved unable to wait.
	passThrough bool
	closed      bool
	stats       Stats
}

// New starts filling a pool, and returns at once. The pool takes over the back
// end, and closes it.
func New(backend sandboxes.Backend, cfg Config) (*Pool, error) {
	if len(cfg.Languages) == 0 {
		cfg.Languages = []string{"python"}
	}
	cfg.Max = cmp.Or(cfg.Max, max(8, cfg.Min*len(cfg.Languages)))
	cfg.IdleTimeout = cmp.Or(cfg.IdleTimeout, time.Minute)
	l := &cfg.Limits
	l.MemoryMB, l.CPUs = cmp.Or(l.MemoryMB, 1024), cmp.Or(l.CPUs, 1)
	usual := backend.Info().FitDisk(sandboxes.Limits{MemoryMB: l.MemoryMB, DiskMB: sandboxes.DefaultDiskMB})
	l.Processes, l.DiskMB = cmp.Or(l.Processes, 256), cmp.Or(l.DiskMB, usual.DiskMB)
	// Nothing runs until a claim, and that is checked against its own grant.
	l.AllowSoft = true
	if cfg.Min < 0 || cfg.IdleTimeout < 0 {
		return nil, errors.New("pool: min and the idle timeout cannot be negative")
	}
	if cfg.Max < cfg.Min*len(cfg.Languages) {
		return nil, fmt.Errorf("pool: max is %d, less than min (%d) for each of %d languages", cfg.Max, cfg.Min, len(cfg.Languages))
	}

	ctx, stop := context.WithCancel(context.Background())
	p := &Pool{
		backend: backend, cfg: cfg, soft: backend.Info().SoftLimits,
		wake: make(chan struct{}, 1), tended: make(chan struct{}), stop: stop, buckets: map[key]*bucket{},
	}
	for _, language := range cfg.Languages {
		p.bucket(sandboxes.Spec{Template: cfg.Template, Language: language, Limits: cfg.Limits}).least = cfg.Min
	}
	p.working.Go(func() { p.tend(ctx) })
	return p, nil
}

// leastMemoryMB is the smallest limit that a waiting interpreter surely fits in.
// Shrinking a sandbox further could kill it, so such requests start cold.
const leastMemoryMB = 48

// Start returns a waiting sandbox that suits the spec, or else starts one.
func (p *Pool) Start(ctx context.Context, spec sandboxes.Spec) (sandboxes.Sandbox, error) {
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	if p.soft && !spec.Limits.AllowSoft {
		return p.backend.Start(ctx, spec) // which says why it cannot
	}
	if len(spec.Mounts) > 0 { // A sandbox that waits can be given none.
		return p.backend.Start(ctx, spec)
	}
	if p.cfg.Once && p.stocks(spec) {
		select {
		case <-p.tended:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
	limits := spec.Limits
	limits.AllowSoft = true
	for limits.MemoryMB >= leastMemoryMB {
		from, s := p.take(spec)
		if from == nil {
			break
		}
		err := s.Assign(limits, spec.Egress)
		if err == nil {
			p.served(spec, true)
			return s.Standby, nil
		}
		if p.putBack(from, s, limits, err) {
			break
		}
	}
	s, err := p.backend.Start(ctx, spec)
	if err == nil {
		p.served(spec, false)
	}
	return s, err
}

func (p *Pool) stocks(spec sandboxes.Spec) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.buckets[p.key(spec)] != nil
}

// take removes the oldest sandbox from the spec's bucket.
func (p *Pool) take(spec sandboxes.Spec) (*bucket, waiting) {
	p.mu.Lock()
	defer p.mu.Unlock()
	from := p.buckets[p.key(spec)]
	if from == nil || len(from.ready) == 0 {
		return nil, waiting{}
	}
	return from, from.pop()
}

// putBack deals with a sandbox that could not be assigned, and reports whether
// the limits were at fault, so that no other would do.
func (p *Pool) putBack(from *bucket, s waiting, limits sandboxes.Limits, cause error) bool {
	refused := errors.Is(cause, sandboxes.ErrUnsupported)
	// If its own limits are still good, it is the change that was refused.
	healthy := refused && s.Assign(from.spec.Limits, nil) == nil
	p.mu.Lock()
	defer p.mu.Unlock()
	if !healthy {
		p.stats.Lost++
	}
	if healthy && p.buckets[p.key(from.spec)] == from {
		from.ready = slices.Insert(from.ready, 0, s)
		from.refused = limits
	} else if !p.closed { // else the back end destroys it
		p.working.Go(func() { p.discard(s) })
	}
	return refused
}

// served records demand. Only a spec that has worked gets a bucket.
func (p *Pool) served(spec sandboxes.Spec, hit bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if hit {
		p.stats.Hits++
	} else {
		p.stats.Misses++
	}
	if p.closed || p.passThrough || spec.Limits.MemoryMB < leastMemoryMB {
		return
	}
	spec.Egress, spec.Limits.AllowSoft = nil, true
	if s := p.buckets[p.key(spec)]; s != nil && !hit && s.refused == spec.Limits {
		// The limits were valid after all, so this back end cannot resize.
		p.fixedSize = true
		old := p.buckets
		p.buckets = map[key]*bucket{}
		for _, s := range old {
			p.buckets[p.key(s.spec)] = s
		}
	}
	p.bucket(spec).claimed(time.Now())
	// Starting the next sandbox at once would take the CPU from this one.
	time.AfterFunc(refillDelay, p.poke)
}

// Info describes the back end.
func (p *Pool) Info() sandboxes.Info { return p.backend.Info() }

// Sweep sweeps the back end.
func (p *Pool) Sweep(ctx context.Context) error { return p.backend.Sweep(ctx) }

// Warnings implements [sandboxes.Advisor], with the back end's.
func (p *Pool) Warnings(ctx context.Context) []string {
	if advisor, ok := p.backend.(sandboxes.Advisor); ok {
		return advisor.Warnings(ctx)
	}
	return nil
}

// Close stops refilling and closes the back end, which destroys every sandbox.
func (p *Pool) Close() error {
	p.mu.Lock()
	p.closed, p.buckets = true, nil
	p.mu.Unlock()
	p.stop()
	p.working.Wait()
	return p.backend.Close()
}

// Stats describes a pool at one moment.
type Stats struct {
	// Hits and Misses count starts that found a sandbox waiting, or did not.
	Hits   int `json:"hits"`
	Misses int `json:"misses"`
	// Lost counts sandboxes that died waiting, or could not be started or destroyed.
	Lost int `json:"lost"`
	// LastError is why the latest refill failed, or empty if it did not.
	LastError string `json:"last_error,omitempty"`
	// Ready counts the waiting sandboxes of all Kinds.
	Ready int    `json:"ready"`
	Kinds []Kind `json:"kinds"`
}

// A Kind is a set of sandboxes that can stand in for each other.
type Kind struct {
	Template string `json:"template"`
	Language string `json:"language"`
	Ready    int    `json:"ready"`
	// Target is how many recent demand calls for.
	Target int `json:"target"`
}

// Stats returns the pool's counts.
func (p *Pool) Stats() Stats {
	p.mu.Lock()
	defer p.mu.Unlock()
	stats := p.stats
	for _, s := range p.buckets {
		stats.Ready += len(s.ready)
		stats.Kinds = append(stats.Kinds, Kind{Template: s.spec.Template, Language: s.spec.Language, Ready: len(s.ready), Target: s.target})
	}
	slices.SortFunc(stats.Kinds, func(a, b Kind) int {
		return cmp.Or(cmp.Compare(a.Template, b.Template), cmp.Compare(a.Language, b.Language))
	})
	return stats
}
