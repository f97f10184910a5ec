package pool

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/sluice-run/sluice/sandboxes"
)

// A pool refills one sandbox at a time, and a little after a claim. A gVisor start takes far more CPU than
// a short run, and would otherwise take the core from the program that has just claimed a sandbox. So a
// pool sustains about five requests a second under gVisor; beyond that, requests start their own.

const (
	// refillDelay lets a short program finish before its replacement starts.
	refillDelay  = 25 * time.Millisecond
	startTimeout = 5 * time.Minute
	// maxAge bounds how long a changed template or host can go unnoticed.
	maxAge     = 5 * time.Minute
	maxBackoff = time.Minute
)

func (p *Pool) poke() {
	select {
	case p.wake <- struct{}{}:
	default:
	}
}

// tend moves the buckets towards their targets. It starts one sandbox at a
// time, so that refilling never takes the machine from running programs.
func (p *Pool) tend(ctx context.Context) {
	defer close(p.tended)
	if p.cfg.Once {
		if _, short := p.plan(time.Now()); short != nil && ctx.Err() == nil {
			p.refill(ctx, short)
		}
		return
	}
	ticker := time.NewTicker(min(time.Second, p.cfg.IdleTimeout))
	defer ticker.Stop()
	for ctx.Err() == nil {
		surplus, short := p.plan(time.Now())
		for _, s := range surplus {
			p.discard(s)
		}
		if short != nil {
			p.refill(ctx, short)
			continue
		}
		select {
		case <-ctx.Done():
		case <-p.wake:
		case <-ticker.C:
		}
	}
}

// plan sets the targets. It returns the sandboxes to destroy, and the bucket
// that most needs another.
func (p *Pool) plan(now time.Time) (surplus []sandboxes.Standby, short *bucket) {
	p.mu.Lock()
	defer p.mu.Unlock()
	buckets := slices.SortedFunc(maps.Values(p.buckets), func(a, b *bucket) int { return b.lastClaim().Compare(a.lastClaim()) })
	room := p.cfg.Max
	for _, s := range buckets {
		s.forget(now, p.cfg.IdleTimeout)
		s.target = s.least
		room -= s.least
	}
	// What is left goes round in turns, so that no kind can crowd out another.
	for given := true; given; {
		given = false
		for _, s := range buckets {
			if room > 0 && s.target < s.peak {
				s.target, room, given = s.target+1, room-1, true
			}
		}
	}
	for _, s := range buckets {
		for len(s.ready) > s.target {
			surplus = append(surplus, s.pop())
		}
		// The old are replaced one at a time, so that the bucket is not emptied, unless none can be.
		if len(s.ready) > 0 && (len(s.ready) == s.target || s.failures > 0) && now.Sub(s.ready[0].since) > maxAge {
			surplus = append(surplus, s.pop())
		}
		if s.least == 0 && s.peak == 0 {
			delete(p.buckets, p.key(s.spec))
		}
		if len(s.ready) < s.target && !now.Before(s.retryAt) && (short == nil || len(s.ready) < len(short.ready)) {
			short = s
		}
	}
	return surplus, short
}

func (p *Pool) refill(ctx context.Context, to *bucket) {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	s, err := p.backend.Start(ctx, to.spec)
	standby, canWait := s.(sandboxes.Standby)
	if kernels, ok := s.(sandboxes.KernelStandby); err == nil && ok && to.spec.Cells {
		err = kernels.WarmKernel(ctx, to.spec.Language)
	} else if err == nil && canWait && to.spec.Language != "" {
		err = standby.Warm(ctx, to.spec.Language)
	}
	if s != nil && (err != nil || !canWait) {
		p.discard(s)
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.closed: // the back end destroys it
	case err != nil:
		to.retryAt = time.Now().Add(min(time.Second<<min(to.failures, 8), maxBackoff))
		to.failures++
		p.stats.Lost++
		p.stats.LastError = err.Error()
	case !canWait:
		p.passThrough = true
		clear(p.buckets)
	default:
		to.ready = append(to.ready, waiting{standby, time.Now()})
		to.failures, p.stats.LastError = 0, ""
	}
}

func (p *Pool) discard(s sandboxes.Sandbox) {
	if err := s.Close(); err != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.stats.Lost++
		p.stats.LastError = err.Error()
	}
}
