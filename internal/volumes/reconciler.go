package volumes

import (
	"context"
	"errors"
	"time"

	"github.com/sluice-run/sluice/internal/store"
)

// A Reconciler frees the leases of dead workers, and removes the objects that no volume needs. Any number may run at
// once, each in one goroutine.
type Reconciler struct {
	Store *store.Store
	// Name is this process's in the audit log.
	Name string

	// unused is when each object was first seen with no record that names it.
	unused map[string]time.Time
}

// FreeLeases takes each lease from a worker that has died. It calls deaths after it has read the records: a worker sends
// its first heartbeat before it takes any work, so a new one cannot be mistaken for a dead one.
func (r *Reconciler) FreeLeases(ctx context.Context, deaths func() (dead func(holder string) bool)) error {
	all, err := r.Store.Volumes.List(ctx, "")
	if err != nil {
		return err
	}
	dead := deaths()
	var faults []error
	for _, v := range all {
		if !dead(v.Record.Lease.GetHolder()) {
			continue
		}
		err := (&Lease{r.Store, v.Tenant, v.Name, v.Record.Lease}).release(ctx)
		if err == nil {
			note := Note(v.Tenant, v.Name, r.Name, "lease-expired")
			note.Id = v.Record.Volume.Writer.GetId()
			err = r.Store.Journal.Note(ctx, note)
		}
		if !errors.Is(err, errUnchanged) {
			faults = append(faults, err)
		}
	}
	return errors.Join(faults...)
}

// Sweep removes the objects of deleted volumes, and those that their volume has not named for [MoveTimeout]. Until then
// a writer may be about to commit one, or a reader be fetching it. It removes none while a backup is under way.
func (r *Reconciler) Sweep(ctx context.Context, backupIsRunning func() bool) error {
	objects, err := r.Store.VolumeFiles.Names(ctx) // First, since a volume has its record before it has an object.
	if err != nil {
		return err
	}
	all, err := r.Store.Volumes.List(ctx, "")
	if err != nil || backupIsRunning() {
		return err
	}
	// The object that is named as a volume's id has its tags, and stays as long as the volume does.
	named := map[string]bool{}
	for _, v := range all {
		named[v.Record.Volume.Id] = true
		for _, part := range Parts(v.Record.Content) {
			named[part.Name] = true
		}
	}
	unused := map[string]time.Time{}
	for tenant, names := range objects {
		for _, name := range names {
			if named[name] {
				continue
			}
			since, seen := r.unused[name]
			if !seen {
				since = time.Now()
			}
			unused[name] = since
			if !named[idOf(name)] || time.Since(since) > MoveTimeout+time.Minute {
				err = errors.Join(err, r.Store.VolumeFiles.Discard(ctx, tenant, name))
			}
		}
	}
	r.unused = unused
	return err
}
