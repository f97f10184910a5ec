package attach

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"strconv"
	"time"

	"google.golang.org/protobuf/proto"

	innerv1 "github.com/sluice-run/sluice/internal/proto/sluice/inner/v1"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/internal/volumes"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/sandboxes"
)

// ErrUnaudited means that a commit was made, and that its audit record could not be written.
var ErrUnaudited = errors.New("the commit of a volume could not be audited")

// A Commit asks for new versions of the volumes that a sandbox has changed.
type Commit struct {
	Box sandboxes.Sandbox
	// Mounts are the volumes that it may commit to.
	Mounts []*sluicev1.Mount
	// ID is the execution that the audit log names.
	ID     string
	SizeMB int32
	// Last says that the sandbox is about to end. Every file is read, and the store's room for pauses may be used.
	Last bool
	// Secrets returns the values that the sandbox has had. It is called after the files have been read.
	Secrets func() []string
}

// A draft is a version that is stored, and not committed yet.
type draft struct {
	*volume
	base, next *innerv1.VolumeContent
	extent     sandboxes.Extent
}

// Commit returns the names of the volumes that got a new version. It stores all before it commits any, so a volume that is
// refused holds back the others. Its error may be a [refusal.Error].
func (s *Set) Commit(ctx context.Context, c Commit) (committed []string, err error) {
	s.mu.Lock()
	writers := slices.DeleteFunc(slices.Clone(s.ready), func(v *volume) bool {
		return v.lease == nil || !slices.ContainsFunc(c.Mounts, func(m *sluicev1.Mount) bool { return proto.Equal(m, v.mount) })
	})
	s.mu.Unlock()
	if len(writers) == 0 {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, volumes.MoveTimeout)
	defer cancel()
	select {
	case s.committing <- struct{}{}:
		defer func() { <-s.committing }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	var drafts []draft
	for _, v := range writers {
		d, err := v.save(ctx, c)
		if err != nil {
			return nil, v.explainSave(err, c)
		}
		if !proto.Equal(d.base, d.next) {
			drafts = append(drafts, d)
		}
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	// From here on a cancel comes too late, or the result could not say whether the commit was made.
	ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), swapTimeout)
	defer cancel()
	for _, d := range drafts {
		changed, err := d.commit(ctx, c.ID)
		if changed {
			committed = append(committed, d.mount.Name)
		}
		if err != nil {
			return committed, err
		}
	}
	return committed, nil
}

// swapTimeout bounds the writes of the records. It is within the time for which a sweep spares the objects.
const swapTimeout = 45 * time.Second

// save stores what the volume's present version lacks of the sandbox's files.
func (v *volume) save(ctx context.Context, c Commit) (draft, error) {
	record, err := v.lease.Check(ctx) // A commit that seemed to fail may have been made.
	if err != nil {
		return draft{}, err
	}
	purpose := store.ForWork
	if c.Last && v.set.owner.Session != "" {
		purpose = store.ForPause
	}
	d, batch := draft{volume: v, base: record.Content, next: record.Content}, v.batch(ctx, purpose)
	defer batch.Finish()
	changes := sandboxes.Changes{Since: treeOf(d.base), Thorough: c.Last}
	tree, extent, err := c.Box.(sandboxes.VolumeHolder).SaveVolume(ctx, v.mount.Path, changes, int64(c.SizeMB)<<20, batch)
	if err != nil || tree.Listing == changes.Since.Listing && slices.Equal(tree.Layers, changes.Since.Layers) {
		return d, err
	}

	secretsName := d.base.GetSecrets().GetName()
	before, err := readSecrets(batch, d.base)
	if all := slices.Compact(slices.Sorted(slices.Values(slices.Concat(before, c.Secrets())))); err == nil && len(all) > len(before) {
		secretsName, err = writeSecrets(batch, all)
	}
	if err != nil {
		return d, err
	}
	sizes := batch.Finish()
	for _, part := range volumes.Parts(d.base) {
		sizes[part.Name] = part.Size
	}
	part := func(name string) *innerv1.ImagePart { return &innerv1.ImagePart{Name: name, Size: sizes[name]} }
	d.next, d.extent = &innerv1.VolumeContent{Listing: part(tree.Listing)}, extent
	for _, layer := range tree.Layers {
		d.next.Layers = append(d.next.Layers, part(layer))
	}
	if secretsName != "" {
		d.next.Secrets = part(secretsName)
	}
	return d, nil
}

func (v *volume) explainSave(err error, c Commit) error {
	name := v.mount.Name
	switch refused := store.NoRoom(err); {
	case refused != nil:
		return volumes.Refuse(refused.Status, refused.Rule, "the changes to volume %s were not committed: %s", name, refused.Message)
	case errors.Is(err, sandboxes.ErrVolumeTooLarge):
		return volumes.Refuse(sluicev1.Status_STATUS_DENIED, volumes.RuleQuota,
			"the changes to volume %s were not committed, because it would hold more than %d MB or %d files: "+
				"store less, or have settings.volumes.size_mb raised", name, c.SizeMB, sandboxes.MaxVolumeEntries)
	case errors.Is(err, fs.ErrInvalid):
		return volumes.Refuse(sluicev1.Status_STATUS_FAILED, "volume-path",
			"volume %s stays as it was, because %s is no longer a folder: to empty a volume, remove what is in it", name, v.mount.Path)
	}
	return v.explain(err)
}

// commit makes the draft the volume's content, and reports whether that is a new version. It is not, if only the layers
// have been packed anew.
func (d draft) commit(ctx context.Context, id string) (changed bool, err error) {
	st, owner := d.set.manager.Store, d.set.owner
	changed = d.next.Listing.Name != d.base.GetListing().GetName()
	if changed && !d.signed {
		if err := volumes.Sign(ctx, st, owner.Tenant, d.id, owner.Lineage); err != nil {
			return false, err
		}
		d.signed = true
	}
	latest, err := d.lease.Commit(ctx, d.base, d.next, d.extent)
	if err != nil || !changed {
		return false, err
	}
	d.latest.Store(latest)
	note := d.note(id, "committed")
	note.Details["size"] = strconv.FormatInt(latest.Size, 10)
	if err := st.Journal.Note(ctx, note); err != nil {
		return true, errors.Join(ErrUnaudited, err)
	}
	return true, nil
}
