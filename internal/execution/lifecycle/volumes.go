package lifecycle

import (
	"context"
	"slices"

	"github.com/sluice-run/sluice/internal/volumes"
	adminv1 "github.com/sluice-run/sluice/proto/sluice/admin/v1"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// findVolumes finds the volumes that the executions have changed, or that their sessions have. A session
// whose sandbox has one of those holds a copy of it, and so is ended too.
func (p *Purge) findVolumes(ctx context.Context) (err error) {
	p.volumes, err = volumes.WrittenBy(ctx, p.Store, p.Tenant, func(writer string) bool { return p.marks[writer] || p.generations[writer] })
	if err != nil || len(p.volumes) == 0 {
		return err
	}
	names := p.volumeNames()
	isPurged := func(mount *sluicev1.Mount) bool { return slices.Contains(names, mount.Name) }
	all, err := p.Store.Sessions.List(ctx, p.Tenant)
	for _, s := range all {
		if s.Record.Holder != "" && slices.ContainsFunc(s.Record.Session.Volumes, isPurged) {
			p.generations[s.Record.Generation] = true
		}
	}
	return err
}

// deleteVolumes comes after the sessions have ended. Until then one of them could still commit to another volume.
func (p *Purge) deleteVolumes(ctx context.Context, report *adminv1.Purged) error {
	if err := p.findVolumes(ctx); err != nil {
		return err
	}
	report.Volumes = p.volumeNames()
	return volumes.Purge(ctx, p.Store, p.Tenant, p.volumes, p.Actor)
}

func (p *Purge) volumeNames() (names []string) {
	for _, volume := range p.volumes {
		names = append(names, volume.Name)
	}
	return names
}
