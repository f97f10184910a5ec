package dispatch

import (
	"context"

	"github.com/sluice-run/sluice/internal/refusal"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/stages/dispatch/internal/disks"
)

// diskGuard is one for the process, since all its back ends may share a disk.
var diskGuard disks.Guard

const causeDisk = "the worker's disk was nearly full, and its files were the largest of the tenant that held the most"

// guardDisk halts a run whose files have to make room.
func (r *run) guardDisk(ctx context.Context, halt func(error)) {
	tenant, id := r.x.Tenant, r.x.ID()
	diskGuard.Watch(ctx, tenant, r.box, func() {
		r.Log.Warn("stopping a run, because the disk that holds sandboxes is nearly full", "tenant", tenant, "id", id)
		halt(refusal.New(sluicev1.Status_STATUS_INTERRUPTED, stage, "no-room", "the run was stopped, because %s: write less", causeDisk))
	})
}

// guardDisk does the same for a session, which goes on from its saved files.
func (h *liveSession) guardDisk() {
	diskGuard.Watch(h.life, h.tenant, h.box, func() {
		h.Log.Warn("stopping a session, because the disk that holds sandboxes is nearly full", "tenant", h.tenant, "session", h.name)
		h.crash(causeDisk)
	})
}
