package store

import (
	"slices"
	"sync"
)

// Losses lists what a stopping process could not keep, so that it does not report success.
type Losses struct {
	mu       sync.Mutex
	stopping bool
	lost     []string
}

// Begin says that the process is stopping. What was lost before that has had its own result or record.
func (l *Losses) Begin() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stopping = true
}

// Add records that something of a tenant's, such as a "session", was lost.
func (l *Losses) Add(kind, tenant, name string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if loss := kind + " " + tenant + "/" + name; l.stopping && !slices.Contains(l.lost, loss) {
		l.lost = append(l.lost, loss)
	}
}

// All returns what has been lost since [Losses.Begin].
func (l *Losses) All() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.lost)
}
