package attach

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/dustin/go-humanize"

	innerv1 "github.com/sluice-run/sluice/internal/proto/sluice/inner/v1"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/internal/volumes"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/volumecache"
	"github.com/sluice-run/sluice/stages/dispatch/internal/vault"
)

// An Owner is the execution or the session that has a sandbox.
type Owner struct {
	Tenant string
	// Session is empty for an execution that has none.
	Session string
	// Lineage ends with the owner's mark or generation, after those of the sessions that it was forked from.
	Lineage []string
}

// A Set is the volumes of one sandbox. One goroutine at a time adds to it, and any may commit and report.
type Set struct {
	manager *Manager
	owner   Owner
	log     *slog.Logger
	// committing is held during a commit. It is no mutex, because it is held during requests.
	committing chan struct{}

	mu sync.Mutex
	// ready holds the volumes that the sandbox has, and pending those that it is about to get.
	ready, pending []*volume
}

type volume struct {
	set   *Set
	mount *sluicev1.Mount
	id    string
	// lease is nil for a reader.
	lease    *volumes.Lease
	released atomic.Bool
	// content is the version that was attached, and secrets are the values that it may hold.
	content *innerv1.VolumeContent
	secrets []string
	// folder is set if the sandbox mounts it from the cache, where it stays until unpin is called.
	folder string
	unpin  func()
	// latest describes the version that was attached or last committed.
	latest atomic.Pointer[sluicev1.Volume]
	// signed says that the owner is among the volume's recorded writers. The lock of commits guards it.
	signed bool
	// These count the bytes that have been moved since the last report.
	fetched, copied, stored atomic.Int64
}

// NewSet returns a set with no volumes. Close it.
func (m *Manager) NewSet(owner Owner, log *slog.Logger) *Set {
	return &Set{manager: m, owner: owner, log: log.With("tenant", owner.Tenant), committing: make(chan struct{}, 1)}
}

func (s *Set) all() []*volume {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Concat(s.ready, s.pending)
}

// Asked returns the volumes that the sandbox has or is about to get, as they were asked for.
func (s *Set) Asked() (mounts []*sluicev1.Mount) {
	for _, v := range s.all() {
		mounts = append(mounts, v.mount)
	}
	return mounts
}

// Secrets returns the values that the volumes may hold, which have to be masked in all that leaves the sandbox.
func (s *Set) Secrets() (values []string) {
	for _, v := range s.all() {
		values = append(values, v.secrets...)
	}
	return values
}

// Writes reports whether any volume is attached for writing.
func (s *Set) Writes() bool {
	return slices.ContainsFunc(s.all(), func(v *volume) bool { return v.lease != nil })
}

// HasCopies reports whether any volume is on the sandbox's own disk, and so would be in an image of its memory.
func (s *Set) HasCopies() bool {
	return slices.ContainsFunc(s.all(), func(v *volume) bool { return v.folder == "" })
}

// Add chooses the version of each of some volumes for an execution, and takes the leases of those that it writes. After an
// error, which may be a [refusal.Error], none has been added. Then call [Set.Fill].
func (s *Set) Add(ctx context.Context, x *sluicev1.Result, mounts []*sluicev1.Mount) error {
	for _, mount := range mounts {
		v := &volume{set: s, mount: mount, unpin: func() {}}
		err := v.open(ctx, x) // Others read it once it is listed.
		s.mu.Lock()
		s.pending = append(s.pending, v)
		s.mu.Unlock()
		if err != nil {
			s.dropPending()
			return v.explain(err)
		}
	}
	return nil
}

func (v *volume) open(ctx context.Context, x *sluicev1.Result) (err error) {
	m, owner := v.set.manager, v.set.owner
	var record *innerv1.VolumeRecord
	if v.mount.Write {
		v.lease = volumes.NewLease(m.Store, owner.Tenant, v.mount.Name, m.ID, owner.Lineage[len(owner.Lineage)-1])
		writer := &sluicev1.VolumeWriter{Id: x.Id, Session: owner.Session, Path: v.mount.Path}
		record, err = v.lease.Acquire(ctx, writer, x.Caller, int(x.Grant.GetVolumes().GetPerTenant()))
	} else {
		record, err = volumes.Read(ctx, m.Store, owner.Tenant, v.mount.Name)
	}
	if err != nil {
		return err
	}
	v.id, v.content = record.Volume.Id, record.Content
	v.latest.Store(record.Volume)
	if v.secrets, err = readSecrets(v.batch(ctx, store.ForWork), v.content); err != nil {
		return err
	}
	note := v.note(x.Id, "attached")
	note.Details["write"] = strconv.FormatBool(v.mount.Write)
	return m.Store.Journal.Note(ctx, note)
}

func (v *volume) note(id, outcome string) *sluicev1.Note {
	owner := v.set.owner
	note := volumes.Note(owner.Tenant, v.mount.Name, v.set.manager.Name, outcome)
	note.Id, note.Details["version"] = id, strconv.FormatUint(v.latest.Load().Version, 10)
	if owner.Session != "" {
		note.Details["session"] = owner.Session
	}
	return note
}

// Mounts are what a sandbox needs for its volumes from its start.
type Mounts struct {
	List []sandboxes.Mount
	// Kind describes them, and is the same for two sandboxes only if they have the same files there.
	Kind string
}

// Prepare comes before the sandbox starts. Where its back end can, a reader's volume is a folder of the cache.
func (s *Set) Prepare(ctx context.Context, backend sandboxes.Info) (mounts Mounts, err error) {
	for _, v := range s.all() {
		if v.lease == nil && backend.SharesFolders && s.manager.Cache != nil {
			if err := v.share(ctx); err != nil {
				return mounts, v.explain(err)
			}
		}
		if v.folder != "" || sandboxes.NeedsMount(v.mount.Path) {
			mounts.List = append(mounts.List, sandboxes.Mount{Path: v.mount.Path, Source: v.folder})
			mounts.Kind += fmt.Sprintf(" %q %t %s", v.mount.Path, v.folder != "", v.content.GetListing().GetName())
		}
	}
	return mounts, nil
}

// share has the cache hold the volume as a folder, if it has room.
func (v *volume) share(ctx context.Context) error {
	latest := v.latest.Load()
	folder, unpin, err := v.set.manager.Cache.Folder(ctx, volumecache.Version{
		Tenant: v.set.owner.Tenant, Volume: v.mount.Name, Tree: treeOf(v.content),
		Extent: sandboxes.Extent{Bytes: latest.Size, Entries: latest.Entries},
	}, v.batch(ctx, store.ForWork))
	if errors.Is(err, volumecache.ErrNoRoom) {
		return nil
	}
	if err == nil {
		v.folder, v.unpin = folder, unpin
	}
	return err
}

// Fill gives the sandbox the volumes that have been added, as copies unless it mounts them. Its error may be a
// [refusal.Error]. Those that it has not reached then are dropped.
func (s *Set) Fill(ctx context.Context, box sandboxes.Sandbox, diskMB int) error {
	defer s.dropPending()
	s.mu.Lock()
	pending := s.pending
	s.mu.Unlock()
	for _, v := range pending {
		if err := v.fill(ctx, box, diskMB); err != nil {
			return err
		}
		s.mu.Lock()
		s.ready, s.pending = append(s.ready, v), s.pending[1:]
		s.mu.Unlock()
	}
	return nil
}

func (v *volume) fill(ctx context.Context, box sandboxes.Sandbox, diskMB int) error {
	holder, ok := box.(sandboxes.VolumeHolder)
	if !ok {
		return volumes.Refuse(sluicev1.Status_STATUS_DENIED, "unsupported", "volumes are %v", sandboxes.ErrUnsupported)
	}
	size, err := v.latest.Load().Size, sandboxes.ErrDiskFull
	wanted := sandboxes.Volume{Path: v.mount.Path, Tree: treeOf(v.content), Write: v.mount.Write, Mounted: v.folder != ""}
	if wanted.Mounted || size <= int64(diskMB)<<20 {
		err = holder.AttachVolume(ctx, wanted, v.batch(ctx, store.ForWork))
	}
	switch {
	case errors.Is(err, sandboxes.ErrDiskFull):
		return volumes.Refuse(sluicev1.Status_STATUS_DENIED, "disk",
			"volume %s holds %s, and a copy of it does not fit in the sandbox's %d MB of disk: "+
				"on a back end that keeps files in memory, raise memory_mb; otherwise have settings.limits.disk_mb raised",
			v.mount.Name, humanize.IBytes(uint64(size)), diskMB)
	case errors.Is(err, fs.ErrInvalid):
		advice := "name an empty folder, or one that does not exist, and that is reached through no link"
		if sandboxes.NeedsMount(v.mount.Path) && v.set.owner.Session != "" {
			advice += ". Outside the workspace and the home folder, attach it in the session's first turn"
		}
		return volumes.Refuse(sluicev1.Status_STATUS_INVALID, "volume-path",
			"volume %s cannot be attached at %s: %s", v.mount.Name, v.mount.Path, advice)
	case err == nil && !wanted.Mounted:
		v.copied.Add(size)
	}
	return v.explain(err)
}

// explain makes a refusal of an error that is about the stored files.
func (v *volume) explain(err error) error {
	v.forgetDamaged(err)
	switch {
	case errors.Is(err, store.ErrNotFound):
		return volumes.Refuse(sluicev1.Status_STATUS_INVALID, volumes.RuleMissing,
			"volume %s was deleted while it was being read", v.mount.Name)
	case errors.Is(err, vault.ErrUnreadable):
		return volumes.Refuse(sluicev1.Status_STATUS_ERROR, "volume-unreadable",
			"volume %s cannot be read: %v", v.mount.Name, vault.ErrUnreadable)
	case errors.Is(err, sandboxes.ErrDamagedVolume):
		return volumes.Refuse(sluicev1.Status_STATUS_ERROR, "volume-unreadable", "volume %s cannot be read: %v", v.mount.Name, err)
	}
	return err
}

// Report says what has been done with each volume since the report before. The names are those that were committed to.
func (s *Set) Report(committed []string) (uses []*sluicev1.VolumeUse) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, v := range s.ready {
		latest := v.latest.Load()
		uses = append(uses, &sluicev1.VolumeUse{
			Name: v.mount.Name, Version: latest.Version, Size: latest.Size, Committed: slices.Contains(committed, v.mount.Name),
			FetchedBytes: v.fetched.Swap(0), CopiedBytes: v.copied.Swap(0), StoredBytes: v.stored.Swap(0),
		})
	}
	return uses
}

func (s *Set) dropPending() {
	s.mu.Lock()
	dropped := s.pending
	s.pending = nil
	s.mu.Unlock()
	for _, v := range dropped {
		v.release()
		v.unpin()
	}
}

func (v *volume) release() {
	if v.lease != nil && !v.released.Swap(true) {
		v.set.manager.release(v.lease, v.set.log)
	}
}

// Release gives up the leases. What has not been committed is lost.
func (s *Set) Release() {
	for _, v := range s.all() {
		v.release()
	}
}

// Close is [Set.Release], and lets the cache remove the folders. It comes after the sandbox's end.
func (s *Set) Close() {
	for _, v := range s.all() {
		v.release()
		v.unpin()
	}
}
