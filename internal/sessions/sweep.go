package sessions

import (
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/proto"

	innerv1 "github.com/sluice-run/sluice/internal/proto/sluice/inner/v1"
	"github.com/sluice-run/sluice/internal/store"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// SaveTimeout bounds the saving of a sandbox. An image that no record refers to after that long is
// garbage.
const SaveTimeout = 10 * time.Minute

// sweep applies retention to records, and then removes the images that no record refers to.
func (r *Reconciler) sweep(ctx context.Context) error {
	images, err := r.Store.Images.Names(ctx)
	if err != nil {
		return err
	}
	// An image can pass from a snapshot to a session, but not back. Reading snapshots first therefore
	// cannot miss one that passes between the two reads.
	snapshots, err := r.Store.Snapshots.List(ctx, "")
	if err != nil {
		return err
	}
	sessions, err := r.Store.Sessions.List(ctx, "")
	if err != nil {
		return err
	}
	var faults []error
	var named []string
	for _, s := range snapshots {
		named = append(named, objectsOf(s.Record.Image)...)
		if time.Since(s.Record.Snapshot.CreatedAt.AsTime()) > r.Keep {
			_, err := r.discard(ctx, s.Tenant, s.Name, s.Record.Image.Files, "retention", "expired")
			if !errors.Is(err, store.ErrNotFound) {
				faults = append(faults, err)
			}
		}
	}
	// An object may yet be named only if the session that wrote it has a sandbox, and has not discarded it.
	open, discarded := map[string]bool{}, map[string]bool{}
	awaited := func(name string) bool { return open[writerOf(name)] && !discarded[name] }
	for _, s := range sessions {
		named = append(named, objectsOf(s.Record.Image)...)
		open[s.Record.Generation] = s.Record.Holder != ""
		for _, name := range s.Record.Discarded {
			discarded[name] = true
		}
		faults = append(faults, r.forget(ctx, s))
	}
	// This comes after the reads, so a backup that it has not heard of copies no older records than those.
	if !r.backupIsRunning() {
		faults = append(faults, r.removeUnused(ctx, images, named, awaited))
	}
	return errors.Join(faults...)
}

func (r *Reconciler) backupIsRunning() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return time.Since(r.lastBackup) < 4*store.BackupBeat
}

// removeRemnants erases what a worker went on to write of an object that had been removed, as by a purge.
func (r *Reconciler) removeRemnants(ctx context.Context) (err error) {
	for _, chunks := range []*store.Chunks{r.Store.Images, r.Store.VolumeFiles} {
		remnants, failed := chunks.Remnants(ctx)
		err = errors.Join(err, failed)
		for tenant, names := range remnants {
			for _, name := range names {
				err = errors.Join(err, chunks.Remove(ctx, tenant, name))
			}
		}
	}
	return err
}

// forget deletes the record of a session that ended long ago, that its deadline was to close, or that never opened.
func (r *Reconciler) forget(ctx context.Context, s store.Row[*innerv1.SessionRecord]) error {
	record := s.Record
	closes := record.Session.OnDeadline == sluicev1.DeadlineClose && record.Session.Cause == CauseDeadline
	if record.EndedAt != nil && time.Since(record.EndedAt.AsTime()) < r.Keep && !closes {
		return nil
	}
	if record.EndedAt == nil {
		if record.Session.OpenedAt != nil || time.Since(record.Session.UsedAt.AsTime()) < unopenedRecordTTL {
			return nil
		}
		for _, ticket := range record.Tickets {
			if r.Ledger.IsOpen(s.Tenant, ticket.Id) {
				return nil
			}
		}
	}
	_, err := r.Store.Sessions.Update(ctx, s.Tenant, s.Name, func(now *innerv1.SessionRecord) (*innerv1.SessionRecord, error) {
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

// inUse is the time in [Reconciler.unused] of an image that a record referred to at the last sweep. It is
// long ago, so the image is removed as soon as no record does.
var inUse time.Time

// removeUnused removes the images that no record refers to. An image that has never been seen with a
// record gets until the next sweep, since its record may have been written between two reads. If it is
// awaited it may still be being saved, and gets [SaveTimeout].
func (r *Reconciler) removeUnused(ctx context.Context, images map[string][]string, named []string, awaited func(string) bool) (err error) {
	unused := map[string]time.Time{}
	for _, name := range named {
		unused[name] = inUse
	}
	for tenant, names := range images {
		for _, name := range names {
			if _, used := unused[name]; used {
				continue
			}
			since, seen := r.unused[name]
			if !seen {
				since = time.Now()
			}
			unused[name] = since
			if seen && !awaited(name) || time.Since(since) > SaveTimeout+time.Minute {
				err = errors.Join(err, r.Store.Images.Discard(ctx, tenant, name))
			}
		}
	}
	r.unused = unused
	return err
}
