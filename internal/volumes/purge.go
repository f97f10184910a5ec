package volumes

import (
	"context"
	"errors"
	"slices"
	"strings"

	innerv1 "github.com/sluice-run/sluice/internal/proto/sluice/inner/v1"
	"github.com/sluice-run/sluice/internal/store"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// Sign records who is about to commit to the volume with an id, for [WrittenBy]. A writer is the [store.ObjectMark] of an
// execution, or the generation of a session.
func Sign(ctx context.Context, st *store.Store, tenant, id string, writers []string) error {
	return st.VolumeFiles.Tag(ctx, tenant, id, writers)
}

// WrittenBy returns the tenant's volumes that any of some writers has changed, by name.
func WrittenBy(ctx context.Context, st *store.Store, tenant string, isWriter func(string) bool) (written []*sluicev1.Volume, err error) {
	all, err := st.Volumes.List(ctx, tenant)
	for _, v := range all {
		writers, err := st.VolumeFiles.Tags(ctx, tenant, v.Record.Volume.Id)
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(writers, isWriter) {
			written = append(written, v.Record.Volume)
		}
	}
	slices.SortFunc(written, func(a, b *sluicev1.Volume) int { return strings.Compare(a.Name, b.Name) })
	return written, err
}

// Purge deletes volumes, whether or not they have a writer, who then cannot commit. It erases their objects, and those of
// the tenant's volumes that were deleted earlier. After a failure it can be called again.
func Purge(ctx context.Context, st *store.Store, tenant string, purged []*sluicev1.Volume, actor string) error {
	for _, volume := range purged {
		_, err := st.Volumes.Update(ctx, tenant, volume.Name, func(record *innerv1.VolumeRecord) (*innerv1.VolumeRecord, error) {
			if record.GetVolume().GetId() != volume.Id {
				return nil, errUnchanged
			}
			return nil, nil
		})
		if err == nil {
			err = st.Journal.Note(ctx, Note(tenant, volume.Name, actor, "purged"))
		}
		if err != nil && !errors.Is(err, errUnchanged) {
			return err
		}
	}
	objects, err := st.VolumeFiles.Traces(ctx, tenant) // First, as in a sweep.
	if err != nil {
		return err
	}
	all, err := st.Volumes.List(ctx, tenant)
	exists := map[string]bool{}
	for _, v := range all {
		exists[v.Record.Volume.Id] = true
	}
	for _, object := range objects {
		if err == nil && !exists[idOf(object)] {
			err = st.VolumeFiles.Remove(ctx, tenant, object)
		}
	}
	return err
}
