// Package volumes keeps the stored record of each volume: its present version, and the lease of its one writer.
// The files themselves pass only through the dispatch stage.
//
// A writer takes the lease, stores new objects, and commits them with one compare-and-swap that has to show the lease's
// token. Until then readers get the version before. The [Reconciler] frees the leases of dead workers, and removes the
// objects that no record names.
package volumes

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	innerv1 "github.com/sluice-run/sluice/internal/proto/sluice/inner/v1"
	"github.com/sluice-run/sluice/internal/refusal"
	"github.com/sluice-run/sluice/internal/store"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// NoteKind is the kind of the notes that volumes add to the audit log.
const NoteKind = "volume"

// The rules by which the use of a volume is refused.
const (
	RuleBusy    = "volume-busy"
	RuleMissing = "no-such-volume"
	RuleLease   = "volume-lease"
	RuleQuota   = "volume-quota"
)

// MoveTimeout bounds the reading of a version, and the storing of one. So an object that no record has named for that
// long is garbage.
const MoveTimeout = 10 * time.Minute

// errUnchanged ends an update that has nothing to write.
var errUnchanged = errors.New("the record stays as it is")

// Refuse makes a refusal with a formatted message.
func Refuse(status sluicev1.Status, rule, format string, args ...any) *refusal.Error {
	return refusal.New(status, "volume", rule, format, args...)
}

// Note makes the audit record of something that happened to a volume.
func Note(tenant, name, actor, outcome string) *sluicev1.Note {
	return &sluicev1.Note{Kind: NoteKind, Tenant: tenant, Actor: actor, Outcome: outcome, Details: map[string]string{"volume": name}}
}

// ObjectName returns a new name for an object of the volume with an id.
func ObjectName(id string) string { return id + "-" + rand.Text() }

// idOf returns the id of the volume that an object belongs to.
func idOf(object string) string {
	id, _, _ := strings.Cut(object, "-")
	return id
}

// Parts returns the objects of a version, which may be nil.
func Parts(content *innerv1.VolumeContent) []*innerv1.ImagePart {
	parts := append([]*innerv1.ImagePart{content.GetListing(), content.GetSecrets()}, content.GetLayers()...)
	return slices.DeleteFunc(parts, func(part *innerv1.ImagePart) bool { return part == nil })
}

// Read returns the record of a volume that has a version to read. Its error may be a [refusal.Error].
func Read(ctx context.Context, st *store.Store, tenant, name string) (*innerv1.VolumeRecord, error) {
	record, _, err := st.Volumes.Get(ctx, tenant, name)
	if err == nil && record.GetContent() == nil {
		return nil, Refuse(sluicev1.Status_STATUS_INVALID, RuleMissing,
			"the tenant has no volume %s: the first execution that attaches it with `write`, and succeeds, creates it", name)
	}
	return record, err
}

// Busy refuses what has to wait for a volume's writer.
func Busy(volume *sluicev1.Volume) *refusal.Error {
	who := "execution " + volume.Writer.GetId() + ": try again when that has ended"
	if session := volume.Writer.GetSession(); session != "" {
		who = "session " + session + ": try again when that is closed or paused"
	}
	refused := Refuse(sluicev1.Status_STATUS_DENIED, RuleBusy, "volume %s is being written by %s", volume.Name, who)
	refused.RetryAfter = 5 * time.Second
	return refused
}

// Delete deletes a volume that has no writer, and audits that. Its error may be [store.ErrNotFound] or a
// [refusal.Error]. Its objects go at the next sweep.
func Delete(ctx context.Context, st *store.Store, tenant, name, actor string) (gone *sluicev1.Volume, err error) {
	_, err = st.Volumes.Update(ctx, tenant, name, func(record *innerv1.VolumeRecord) (*innerv1.VolumeRecord, error) {
		// A retry must not delete a volume that has taken the name since the first try.
		if record == nil || gone != nil && gone.Id != record.Volume.Id {
			return nil, store.ErrNotFound
		}
		if record.Lease != nil {
			return nil, Busy(record.Volume)
		}
		gone = record.Volume
		return nil, nil
	})
	if err != nil {
		return nil, err
	}
	return gone, st.Journal.Note(ctx, Note(tenant, name, actor, "deleted"))
}

func newRecord(name, caller string) *innerv1.VolumeRecord {
	return &innerv1.VolumeRecord{Volume: &sluicev1.Volume{Name: name, Id: rand.Text(), Caller: caller, CreatedAt: timestamppb.Now()}}
}
