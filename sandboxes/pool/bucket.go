package pool

import (
	"slices"
	"time"

	"github.com/sluice-run/sluice/sandboxes"
)

// burstWindow is how close together claims must be to count as one burst. It is
// a few times what a refill takes.
const burstWindow = time.Second

// A key is what was fixed when a sandbox started.
type key struct {
	template, language, login string
	root, cells               bool
	limits                    sandboxes.Limits
}

func (p *Pool) key(spec sandboxes.Spec) key {
	k := key{template: spec.Template, language: spec.Language, login: spec.Login, root: spec.Root, cells: spec.Cells, limits: spec.Limits}
	k.limits.AllowSoft = false
	if !p.fixedSize {
		k.limits.MemoryMB, k.limits.CPUs = 0, 0
	}
	return k
}

// A bucket holds the waiting sandboxes of one key. The pool's lock guards it.
type bucket struct {
	spec  sandboxes.Spec // never changes
	ready []waiting      // oldest first
	// least is the configured floor, and target what the bucket should hold now.
	least, target int
	// refused is the last set of limits that a sandbox from here could not take.
	refused sandboxes.Limits

	// recent holds the times of the claims in the last burstWindow.
	recent []time.Time
	// peak is the largest burst that is still remembered.
	peak   int
	peakAt time.Time

	// failures counts refills that failed in a row. None is tried before retryAt.
	failures int
	retryAt  time.Time
}

// bucket returns the spec's bucket, which it makes if need be.
func (p *Pool) bucket(spec sandboxes.Spec) *bucket {
	k := p.key(spec)
	if p.buckets[k] == nil {
		p.buckets[k] = &bucket{spec: spec}
	}
	return p.buckets[k]
}

// A waiting sandbox knows when it was started.
type waiting struct {
	sandboxes.Standby
	since time.Time
}

func (s *bucket) pop() waiting {
	first := s.ready[0]
	s.ready = slices.Delete(s.ready, 0, 1)
	return first
}

func (s *bucket) claimed(now time.Time) {
	s.recent = append(slices.DeleteFunc(s.recent, func(t time.Time) bool { return now.Sub(t) > burstWindow }), now)
	if len(s.recent) >= s.peak {
		s.peak, s.peakAt = len(s.recent), now
	}
}

// forget lets the peak fall when it has not been seen again: by half while
// claims go on, and to nothing when they have stopped.
func (s *bucket) forget(now time.Time, after time.Duration) {
	switch {
	case s.peak == 0 || now.Sub(s.peakAt) < after:
	case now.Sub(s.lastClaim()) >= after:
		s.peak = 0
	default:
		s.peak, s.peakAt = (s.peak+1)/2, now
	}
}

func (s *bucket) lastClaim() time.Time {
	if len(s.recent) == 0 {
		return time.Time{}
	}
	return s.recent[len(s.recent)-1]
}
