package store

import (
	"context"
	"encoding/json"
	"slices"
	"sync"
	"time"
)

const (
	// Heartbeat is how often a dispatch worker announces itself.
	Heartbeat = 5 * time.Second
	// workerSilence is how long after its last announcement a worker counts as down.
	workerSilence = 4 * Heartbeat
	// workerMemory is how long a worker that is down is still expected back.
	workerMemory = 24 * time.Hour
)

// Workers is what the dispatch workers say of themselves.
type Workers struct {
	*mirror

	decoding sync.Mutex
	// decoded caches the decoded workers. It is valid while [mirror.Changed] still returns current.
	decoded []Worker
	current <-chan struct{}
}

// A Worker is one dispatch process.
type Worker struct {
	// ID is new for each process. Name stays the same across restarts.
	ID       string    `json:"id"`
	Name     string    `json:"name"`
	Started  time.Time `json:"started"`
	Stopped  bool      `json:"stopped,omitempty"`
	Backends []Backend `json:"backends"`
	// Pools holds the warm pools by back end.
	Pools map[string]Pool `json:"pools,omitempty"`
	// Access is the secret-free summary of the worker's credentials.
	Access json.RawMessage `json:"access,omitempty"`

	// InFlight lists the executions that have a slot on a back end in trouble, so that the janitor does
	// not move them. Each is given by the journal sequence of its first entry.
	InFlight []uint64 `json:"in_hand,omitempty"`

	seen     time.Time
	replaced bool
}

// A Pool counts a back end's warm sandboxes, and the starts that found one or did not.
type Pool struct {
	Ready  int `json:"ready"`
	Hits   int `json:"hits"`
	Misses int `json:"misses"`
}

// Up reports whether the worker is running.
func (w Worker) Up() bool { return !w.Stopped && time.Since(w.seen) < workerSilence }

func (w Worker) has(backend string) bool {
	return slices.ContainsFunc(w.Backends, func(b Backend) bool { return b.Name == backend })
}

// replaces reports whether w is a restart of old. The name is not enough, since two workers on one host
// share it by default.
func (w Worker) replaces(old Worker) bool {
	return w.Name == old.Name && w.Started.After(old.seen) &&
		!slices.ContainsFunc(old.Backends, func(b Backend) bool { return !w.has(b.Name) })
}

// Announce publishes a worker's state.
func (w *Workers) Announce(ctx context.Context, worker Worker) error {
	return w.put(ctx, worker.ID, worker)
}

// All returns the workers that are up or expected back, newest first. One that
// is down is forgotten when a worker of its name, with all its back ends, starts in its place.
func (w *Workers) All() []Worker {
	return slices.DeleteFunc(slices.Clone(w.known()), func(old Worker) bool {
		return time.Since(old.seen) >= workerMemory || old.replaced && !old.Up()
	})
}

// known decodes the workers once for each change, since every execution asks for them.
func (w *Workers) known() []Worker {
	w.decoding.Lock()
	defer w.decoding.Unlock()
	changed := w.Changed()
	if changed == w.current && w.decoded != nil {
		return w.decoded
	}
	var all []Worker
	for _, value := range w.under("") {
		if worker := (Worker{seen: value.seen}); json.Unmarshal(value.data, &worker) == nil {
			all = append(all, worker)
		}
	}
	slices.SortFunc(all, func(a, b Worker) int { return b.Started.Compare(a.Started) })
	for i, old := range all {
		all[i].replaced = slices.ContainsFunc(all, func(next Worker) bool { return next.replaces(old) })
	}
	w.decoded, w.current = all, changed
	return all
}

// WorkerPoll is how soon to ask [Workers.Awaited] again.
const WorkerPoll = 500 * time.Millisecond

// Awaited reports whether a decision that depends on the dispatch workers
// should wait, because none has ever announced itself and one may be starting.
func (w *Workers) Awaited(since time.Time) bool {
	return len(w.known()) == 0 && time.Since(since) < workerSilence
}

// Alive reports whether any worker that has a back end is still there, if only to finish its runs.
func (w *Workers) Alive(backend string) bool {
	return slices.ContainsFunc(w.All(), func(worker Worker) bool { return worker.Up() && worker.has(backend) })
}
