package sessions

import (
	"context"
	"errors"
	"slices"
	"time"

	innerv1 "github.com/sluice-run/sluice/internal/proto/sluice/inner/v1"
	"github.com/sluice-run/sluice/internal/store"
)

// Holdings are sessions that have not ended, and snapshots, of one tenant.
type Holdings struct {
	Sessions  []store.Row[*innerv1.SessionRecord]
	Snapshots []store.Row[*innerv1.SnapshotRecord]
}

// holdings returns all of a tenant's. Content passes from a snapshot to a session and from a session to a snapshot,
// so the snapshots are read both before and after the sessions.
func (m *Manager) holdings(ctx context.Context, tenant string) (all Holdings, err error) {
	before, err := m.Store.Snapshots.List(ctx, tenant)
	if err != nil {
		return all, err
	}
	if all.Sessions, err = m.Store.Sessions.List(ctx, tenant); err != nil {
		return all, err
	}
	all.Sessions = slices.DeleteFunc(all.Sessions, func(s store.Row[*innerv1.SessionRecord]) bool { return s.Record.EndedAt != nil })
	if all.Snapshots, err = m.Store.Snapshots.List(ctx, tenant); err != nil {
		return all, err
	}
	still := map[string]bool{}
	for _, s := range all.Snapshots {
		still[s.Record.Image.GetFiles()] = true
	}
	gone := slices.DeleteFunc(before, func(s store.Row[*innerv1.SnapshotRecord]) bool { return still[s.Record.Image.GetFiles()] })
	all.Snapshots = append(all.Snapshots, gone...)
	return all, nil
}

// Holding returns all that may hold what was written in some generations: those sessions, their snapshots, and
// whatever was forked from those.
func (m *Manager) Holding(ctx context.Context, tenant string, generations map[string]bool) (Holdings, error) {
	held, err := m.holdings(ctx, tenant)
	clean := func(lineage []string) bool {
		return !slices.ContainsFunc(lineage, func(generation string) bool { return generations[generation] })
	}
	held.Sessions = slices.DeleteFunc(held.Sessions, func(s store.Row[*innerv1.SessionRecord]) bool { return clean(s.Record.Lineage) })
	held.Snapshots = slices.DeleteFunc(held.Snapshots, func(s store.Row[*innerv1.SnapshotRecord]) bool { return clean(s.Record.Lineage) })
	return held, err
}

// saveGrace is how long a worker gets to hear that its session has ended, and to stop a save that is under way.
const saveGrace = time.Second

// Purge ends or discards all that [Manager.Holding] finds, removes its images, and returns it. After a failure it
// can be called again.
func (m *Manager) Purge(ctx context.Context, tenant string, generations map[string]bool, actor string) (removed Holdings, err error) {
	// While a pass runs, a live session can be saved, paused or forked. So repeat until a pass finds nothing.
	for {
		held, err := m.Holding(ctx, tenant, generations)
		if err != nil {
			return removed, err
		}
		if len(held.Sessions)+len(held.Snapshots) == 0 {
			return removed, m.removeOrphans(ctx, tenant)
		}
		live := false
		for _, s := range held.Sessions {
			if err := m.lose(ctx, s, actor, "an execution that it held data of was purged"); err == nil {
				removed.Sessions, live = append(removed.Sessions, s), live || s.Record.Holder != ""
			} else if !errors.Is(err, ErrEnded) {
				return removed, err
			}
		}
		for _, s := range held.Snapshots {
			if _, err := m.discard(ctx, tenant, s.Name, s.Record.Image.Files, actor, "purged"); err == nil {
				removed.Snapshots = append(removed.Snapshots, s)
			} else if !errors.Is(err, store.ErrNotFound) {
				return removed, err
			}
		}
		if live {
			time.Sleep(saveGrace)
		}
	}
}

// removeOrphans removes each image whose writer no session or snapshot descends from. That includes the images of a
// fork that was closed earlier, of which no record says where its content came from.
func (m *Manager) removeOrphans(ctx context.Context, tenant string) error {
	images, err := m.Store.Images.Traces(ctx, tenant) // First, since a session has its record before it writes.
	if err != nil {
		return err
	}
	held, err := m.holdings(ctx, tenant)
	if err != nil {
		return err
	}
	needed := map[string]bool{}
	keep := func(lineage []string) {
		for _, generation := range lineage {
			needed[generation] = true
		}
	}
	for _, s := range held.Sessions {
		keep(s.Record.Lineage)
	}
	for _, s := range held.Snapshots {
		keep(s.Record.Lineage)
	}
	for _, image := range images {
		if !needed[writerOf(image)] {
			if err := m.Store.Images.Remove(ctx, tenant, image); err != nil {
				return err
			}
		}
	}
	return nil
}
