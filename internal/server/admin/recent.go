package admin

import (
	"maps"
	"sync"
	"time"
)

// recent remembers what has been audited lately, so that reading a thing in many calls makes one record.
type recent[K comparable] struct {
	mu       sync.Mutex
	recorded map[K]time.Time
}

func (r *recent[K]) once(key K, record func() error) error {
	const memory = 10 * time.Minute
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.recorded, func(_ K, at time.Time) bool { return time.Since(at) > memory })
	if _, ok := r.recorded[key]; ok {
		return nil
	}
	if err := record(); err != nil {
		return err
	}
	if r.recorded == nil {
		r.recorded = map[K]time.Time{}
	}
	r.recorded[key] = time.Now()
	return nil
}
