// Package attach gives sandboxes their volumes, and commits what they write there.
package attach

import (
	"context"
	"log/slog"
	"slices"
	"time"

	innerv1 "github.com/sluice-run/sluice/internal/proto/sluice/inner/v1"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/internal/volumes"
	"github.com/sluice-run/sluice/sandboxes/volumecache"
)

// tidyEvery is how often the cache is cleared of what has been deleted or replaced, and has not been used meanwhile.
const tidyEvery = 30 * time.Second

// A Manager is what all the sandboxes of one worker share.
type Manager struct {
	Store *store.Store
	// ID is the worker's, as its heartbeat gives it. Name is the worker's in the audit log.
	ID, Name string
	// Secret is what the keys of volumes are derived from.
	Secret []byte
	// Cache may be nil.
	Cache *volumecache.Cache
}

// Run tidies the cache until ctx ends.
func (m *Manager) Run(ctx context.Context) {
	for tick := time.Tick(tidyEvery); m.Cache != nil; {
		select {
		case <-tick:
			m.tidy(ctx)
		case <-ctx.Done():
			return
		}
	}
}

func (m *Manager) tidy(ctx context.Context) {
	records := map[[2]string]*innerv1.VolumeRecord{}
	for _, key := range m.Cache.Keys() {
		volume := [2]string{key.Tenant, key.Volume}
		record, read := records[volume]
		if !read {
			var err error
			if record, _, err = m.Store.Volumes.Get(ctx, key.Tenant, key.Volume); err != nil {
				return // The next tick retries.
			}
			records[volume] = record
		}
		isKey := func(part *innerv1.ImagePart) bool { return part.Name == key.Object }
		if !slices.ContainsFunc(volumes.Parts(record.GetContent()), isKey) {
			m.Cache.Forget(key, tidyEvery)
		}
	}
}

// release gives a lease up. If the store does not answer it goes on trying in the background, since the lease of a
// worker that is alive does not expire.
func (m *Manager) release(lease *volumes.Lease, log *slog.Logger) {
	try := func() error {
		ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
		defer cancel()
		return lease.Release(ctx)
	}
	err := try()
	if err == nil {
		return
	}
	log.Warn("cannot give up the lease of a volume; it will be tried again", "error", err)
	go func() {
		for !m.Store.Conn.IsClosed() && try() != nil {
			time.Sleep(time.Second)
		}
	}()
}
