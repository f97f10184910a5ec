package volumes

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	innerv1 "github.com/sluice-run/sluice/internal/proto/sluice/inner/v1"
	"github.com/sluice-run/sluice/internal/store"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/sandboxes"
)

const (
	// WriterWait is how long a writer waits for another to end.
	WriterWait = 5 * time.Second
	// successorWait is how long one waits for a lease of its own session, or of its own earlier attempt. The worker that has
	// it is giving it up, or is dead and will lose it.
	successorWait = 2 * time.Minute
	leasePoll     = 50 * time.Millisecond
)

// A Lease is one writer's right to commit to one volume.
type Lease struct {
	store        *store.Store
	tenant, name string
	stored       *innerv1.VolumeLease
}

// NewLease returns a lease that is not held yet. The holder is a worker's id, and the owner as in [innerv1.VolumeLease].
func NewLease(st *store.Store, tenant, name, holder, owner string) *Lease {
	return &Lease{st, tenant, name, &innerv1.VolumeLease{Token: rand.Text(), Holder: holder, Owner: owner}}
}

func (l *Lease) heldIn(record *innerv1.VolumeRecord) bool {
	return record.GetLease().GetToken() == l.stored.Token
}

// Acquire takes the lease, and returns the volume's record. If there is none it makes one, unless the tenant has as many
// as it may. Its error may be a [refusal.Error]. After any other, the lease may be held all the same.
func (l *Lease) Acquire(ctx context.Context, writer *sluicev1.VolumeWriter, caller string, most int) (*innerv1.VolumeRecord, error) {
	for began := time.Now(); ; {
		var found *innerv1.VolumeRecord
		_, err := l.store.Volumes.Update(ctx, l.tenant, l.name, func(record *innerv1.VolumeRecord) (*innerv1.VolumeRecord, error) {
			found = record
			if record == nil {
				if err := l.checkCount(ctx, most); err != nil {
					return nil, err
				}
				found = newRecord(l.name, caller)
			}
			if found.Lease != nil {
				return nil, errUnchanged
			}
			writer.Since = timestamppb.Now()
			found.Lease, found.Volume.Writer = l.stored, writer
			return found, nil
		})
		if !errors.Is(err, errUnchanged) {
			return found, err
		}
		if l.heldIn(found) {
			return found, nil
		}
		patience := WriterWait
		if found.Lease.Owner == l.stored.Owner {
			patience = successorWait
		}
		if time.Since(began) >= patience {
			return nil, Busy(found.Volume)
		}
		if err := sleep(ctx, leasePoll); err != nil {
			return nil, err
		}
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (l *Lease) checkCount(ctx context.Context, most int) error {
	count, err := l.store.Volumes.Count(ctx, l.tenant, most)
	if err == nil && count >= most {
		return Refuse(sluicev1.Status_STATUS_DENIED, RuleQuota,
			"volume %s was not created, because the tenant has %d and may have %d: delete one, or have settings.volumes.per_tenant raised",
			l.name, count, most)
	}
	return err
}

// Check returns the volume's record, or a [refusal.Error] if the lease has been lost.
func (l *Lease) Check(ctx context.Context) (*innerv1.VolumeRecord, error) {
	record, _, err := l.store.Volumes.Get(ctx, l.tenant, l.name)
	if err == nil && !l.heldIn(record) {
		return nil, l.lost()
	}
	return record, err
}

func (l *Lease) lost() error {
	return Refuse(sluicev1.Status_STATUS_INTERRUPTED, RuleLease,
		"the changes to volume %s were not committed, because its lease was lost: its worker was out of touch, or the volume was purged",
		l.name)
}

// Commit replaces the content base with next, which is safely stored, and returns the volume as it then is. A new listing
// makes a new version, of the given extent. It fails with a [refusal.Error] if the lease has been lost.
func (l *Lease) Commit(ctx context.Context, base, next *innerv1.VolumeContent, extent sandboxes.Extent) (*sluicev1.Volume, error) {
	var volume *sluicev1.Volume
	_, err := l.store.Volumes.Update(ctx, l.tenant, l.name, func(record *innerv1.VolumeRecord) (*innerv1.VolumeRecord, error) {
		volume = record.GetVolume()
		switch {
		case proto.Equal(record.GetContent(), next): // An acknowledgement was lost.
			return nil, errUnchanged
		case !l.heldIn(record):
			return nil, l.lost()
		case !proto.Equal(record.Content, base):
			return nil, errors.New("the version that the commit builds on has been replaced")
		}
		if next.Listing.Name != base.GetListing().GetName() {
			volume.Version++
			volume.Size, volume.Entries, volume.CommittedAt = extent.Bytes, extent.Entries, timestamppb.Now()
		}
		record.Content, volume.Stored = next, 0
		for _, part := range Parts(next) {
			volume.Stored += part.Size
		}
		return record, nil
	})
	if errors.Is(err, errUnchanged) {
		err = nil
	}
	return volume, err
}

// Release gives the lease up, if it is held. A volume that has had no commit goes with it.
func (l *Lease) Release(ctx context.Context) error {
	if err := l.release(ctx); !errors.Is(err, errUnchanged) {
		return err
	}
	return nil
}

func (l *Lease) release(ctx context.Context) error {
	_, err := l.store.Volumes.Update(ctx, l.tenant, l.name, func(record *innerv1.VolumeRecord) (*innerv1.VolumeRecord, error) {
		if !l.heldIn(record) {
			return nil, errUnchanged
		}
		if record.Content == nil {
			return nil, nil
		}
		record.Lease, record.Volume.Writer = nil, nil
		return record, nil
	})
	return err
}

// AwaitRelease returns when a session that has ended holds no lease, and so has made its last commits, or when ctx ends.
func AwaitRelease(ctx context.Context, st *store.Store, tenant string, session *sluicev1.Session) {
	for _, mount := range session.GetVolumes() {
		for mount.Write {
			record, _, err := st.Volumes.Get(ctx, tenant, mount.Name)
			if err != nil || record.GetVolume().GetWriter().GetSession() != session.Name || sleep(ctx, leasePoll/5) != nil {
				break
			}
		}
	}
}
