package sessions

import (
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/proto"

	innerv1 "github.com/sluice-run/sluice/internal/proto/sluice/inner/v1"
	"github.com/sluice-run/sluice/internal/store"
)

// SaveTimeout bounds the saving of a sandbox. An image that no record has named
// after that long never will be.
const SaveTimeout = 10 * time.Minute

// sweep applies retention to records, and then removes the images that none names.
func (k *Reconciler) sweep(ctx context.Context) error {
	images, err := k.Store.Images.Names(ctx)
	if err != nil {
		return err
	}
	// A snapshot hands its image to a session, never the other way, so snapshots are read first.
	snapshots, err := k.Store.Snapshots.List(ctx, "")
	if err != nil {
		return err
	}
	sessions, err := k.Store.Sessions.List(ctx, "")
	if err != nil {
		return err
	}
	var faults []error
	var named []string
	for _, s := range snapshots {
		named = append(named, objectsOf(s.Record.Image)...)
		if time.Since(s.Record.Snapshot.CreatedAt.AsTime()) > k.Keep {
			if _, err := k.discard(ctx, s.Tenant, s.Name, s.Record.Image.Files, "retention", "expired"); !errors.Is(err, store.ErrNotFound) {
				faults = append(faults, err)
			}
		}
	}
	for _, s := range sessions {
		named = append(named, objectsOf(s.Record.Image)...)
		faults = append(faults, k.forget(ctx, s))
	}
	return errors.Join(append(faults, k.removeUnused(ctx, images, named))...)
}

// forget deletes the record of a session that ended long ago, or that never opened.
func (k *Reconciler) forget(ctx context.Context, s store.Row[*innerv1.SessionRecord]) error {
	record := s.Record
	if record.EndedAt != nil && time.Since(record.EndedAt.AsTime()) < k.Keep {
		return nil
	}
	if record.EndedAt == nil {
		if record.Session.OpenedAt != nil || time.Since(record.Session.UsedAt.AsTime()) < unopened {
			return nil
		}
		for _, ticket := range record.Tickets {
			if k.Ledger.IsOpen(s.Tenant, ticket.Id) {
				return nil
			}
		}
	}
	_, err := k.Store.Sessions.Update(ctx, s.Tenant, s.Name, func(now *innerv1.SessionRecord) (*innerv1.SessionRecord, error) {
		if !proto.Equal(now, record) {
			return nil, ErrEnded
		}
		return nil, nil
	})
	if errors.Is(err, ErrEnded) {
		return nil
	}
	return err
}

// inUse marks an image in [Reconciler.unused] that a record has named.
var inUse time.Time

// removeUnused removes an image that has lost its record. One that was never
// seen to have one may still be being written, so it is given time.
func (k *Reconciler) removeUnused(ctx context.Context, images map[string][]string, named []string) (err error) {
	unused := map[string]time.Time{}
	for _, name := range named {
		unused[name] = inUse
	}
	for tenant, names := range images {
		for _, name := range names {
			if _, used := unused[name]; used {
				continue
			}
			since, seen := k.unused[name]
			if !seen {
				since = time.Now()
			}
			if unused[name] = since; time.Since(since) > SaveTimeout+time.Minute {
				err = errors.Join(err, k.Store.Images.Discard(ctx, tenant, name))
			}
		}
	}
	k.unused = unused
	return err
}
