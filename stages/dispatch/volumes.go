package dispatch

import (
	"context"
	"errors"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	innerv1 "github.com/sluice-run/sluice/internal/proto/sluice/inner/v1"
	"github.com/sluice-run/sluice/internal/refusal"
	"github.com/sluice-run/sluice/internal/scan/known"
	"github.com/sluice-run/sluice/internal/sessions"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/internal/volumes"
	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/stages/dispatch/internal/attach"
)

// openVolumes gets the volumes of a sandbox that has not started. Its error may be a [refusal.Error].
func openVolumes(
	ctx context.Context, set *attach.Set, x *pipeline.Execution, request *sluicev1.Request, backend sandboxes.Info,
) (attach.Mounts, error) {
	ctx, cancel := context.WithTimeout(ctx, volumes.MoveTimeout)
	defer cancel()
	if err := set.Add(ctx, x.Result, request.Volumes); err != nil {
		return attach.Mounts{}, noteRetry(x, err)
	}
	return set.Prepare(ctx, backend)
}

// noteRetry puts in a result when the refusal that err may be is worth another try.
func noteRetry(x *pipeline.Execution, err error) error {
	if refused, ok := errors.AsType[*refusal.Error](err); ok && refused.RetryAfter > 0 {
		x.Result.RetryAfter = durationpb.New(refused.RetryAfter)
	}
	return err
}

// openVolumes comes before a run that has no session starts. It reports whether the run goes on.
func (r *run) openVolumes(ctx context.Context) (ok bool, err error) {
	owner := attach.Owner{Tenant: r.x.Tenant, Lineage: []string{store.ObjectMark(r.x.ID(), r.x.RequestSeq)}}
	r.volumes = r.Sessions.volumes.NewSet(owner, r.Log)
	r.mounts, err = openVolumes(ctx, r.volumes, r.x, r.request, r.Backend.Info())
	if refused, isRefusal := errors.AsType[*refusal.Error](err); isRefusal {
		r.volumes.Release()
		r.x.Refuse(refused)
		return false, nil
	}
	return err == nil, err
}

// keepLeases goes on with the worker's heartbeat until stop is called. The session manager's ends once its sessions have
// drained, and a run may take longer than those.
func (r *run) keepLeases() (stop func()) {
	if !slices.ContainsFunc(r.request.Volumes, (*sluicev1.Mount).GetWrite) {
		return func() {}
	}
	m := r.Sessions
	ended := make(chan struct{})
	unwatch := context.AfterFunc(m.draining, func() {
		for tick := time.Tick(m.config.Lease / 4); ; {
			select {
			case <-tick:
				_ = m.heartbeat() // A failure is harmless: the next tick retries.
			case <-ended:
				return
			}
		}
	})
	return func() {
		unwatch()
		close(ended)
	}
}

// startWithVolumes is [liveSession.start], and attaches the volumes as they are now.
func (h *liveSession) startWithVolumes(ctx context.Context, x *pipeline.Execution, request *sluicev1.Request, image *innerv1.Image) error {
	mounts, err := openVolumes(ctx, h.volumes, x, request, h.Backend.Info())
	if err == nil {
		err = h.start(ctx, request, image, mounts)
	}
	if err == nil && len(request.Volumes) > 0 {
		err = h.fillVolumes(ctx)
	}
	return err
}

// attachVolumes gives the sandbox the run's volumes that it lacks.
func (r *run) attachVolumes(ctx context.Context) error {
	h := r.live
	if h == nil {
		if err := learnSecrets(r.dlp.Known, r.volumes.Secrets()); err != nil {
			return err
		}
		return r.volumes.Fill(ctx, r.box, limitsOf(r.x.Result.Grant, r.Backend.Info()).DiskMB)
	}
	added := sessions.Lacking(r.request.Volumes, h.volumes.Asked())
	if len(added) == 0 {
		return nil
	}
	if err := h.volumes.Add(ctx, r.x.Result, added); err != nil {
		return noteRetry(r.x, err)
	}
	failed := h.fillVolumes(ctx)
	// The last save may have files where a volume now is. After a crash it could then never be attached again.
	resumeSaving := h.autosave.exclude()
	h.saveFiles(h.life, false)
	resumeSaving()
	mounts := h.volumes.Asked()
	err := h.change(context.WithoutCancel(ctx), func(record *innerv1.SessionRecord) error {
		record.Session.Volumes = mounts
		return nil
	})
	if err != nil { // Later turns would not inherit them, and so could not be judged with them.
		h.crash("its volumes could not be recorded")
		return errors.Join(errUnrecorded, err)
	}
	return failed
}

// fillVolumes copies into a session's sandbox the volumes that have been added. The secrets that they may hold are the
// session's from then on, since a program can copy them anywhere.
func (h *liveSession) fillVolumes(ctx context.Context) error {
	values := h.volumes.Secrets()
	h.withState(func(state *innerv1.SessionState) {
		for _, value := range values {
			if !slices.Contains(state.SecretValues, value) {
				state.SecretValues = append(state.SecretValues, value)
			}
		}
	})
	h.advance(func(*progress) {})
	err := learnSecrets(h.known, values)
	return errors.Join(err, h.volumes.Fill(ctx, h.box, h.limits.DiskMB))
}

func learnSecrets(set *known.Set, values []string) error {
	for _, value := range values {
		if err := set.Add("secret", value); err != nil {
			return err
		}
	}
	return nil
}

// checkVolumes refuses a turn that policy has judged without a volume that its session has.
func checkVolumes(request *sluicev1.Request, attached []*sluicev1.Mount) *refusal.Error {
	if unseen := sessions.Lacking(attached, request.Volumes); len(unseen) > 0 {
		return sessions.Refuse(sluicev1.Status_STATUS_INVALID, "session",
			"another turn attached volume %s to session %s while this one waited: send it again", unseen[0].Name, request.Session)
	}
	return nil
}

// checkAttaching refuses to attach a volume beside a turn that is running, unless policy has let both share. That turn was
// judged without the volume, and could read and write it.
func (h *liveSession) checkAttaching(turn *sluicev1.Result) *refusal.Error {
	for _, running := range h.network.running() {
		if other := running.terms; !turn.Grant.SharedNetwork || !other.Grant.SharedNetwork {
			return sessions.Refuse(sluicev1.Status_STATUS_DENIED, "shared-network",
				"turn %d (id %s) is running without a volume that this one attaches, and policy does not grant `shared_network` "+
					"to both: attach the volume first, end that turn, or use another session", other.Turn, other.Id)
		}
	}
	return nil
}

// commitVolumes ends a run's use of its volumes, given how the rest of its work went. It commits only after success,
// and only to those that it was judged with: a later turn may have attached others while it ran.
func (r *run) commitVolumes(ctx context.Context, cause error) error {
	result := r.x.Result
	var committed []string
	cutShort := r.isCutShort(ctx)
	switch succeeded := cause == nil && ctx.Err() == nil && r.exit.Code == 0 && !r.exit.TimedOut && !r.exit.OutOfMemory; {
	case !slices.ContainsFunc(r.request.Volumes, (*sluicev1.Mount).GetWrite) || !r.volumes.Writes():
	case succeeded:
		committed, cause = r.volumes.Commit(ctx, attach.Commit{
			Box: r.box, Mounts: r.request.Volumes, ID: result.Id, SizeMB: result.Grant.Volumes.GetSizeMb(),
			Last: r.live == nil, Secrets: r.secretValues,
		})
	case (r.live == nil || cutShort) && r.exit != nil:
		result.Warnings = append(result.Warnings, pipeline.Reason(stage, "not-committed",
			"what the run wrote to its volumes was discarded, because it did not succeed"))
	case r.exit != nil:
		result.Warnings = append(result.Warnings, pipeline.Reason(stage, "not-committed",
			"what the turn wrote to its volumes is only in the session so far, because the turn did not succeed"))
	}
	result.Volumes = r.volumes.Report(committed)
	if h := r.live; h == nil {
		r.volumes.Release() // Whoever sees the result can write next.
	} else {
		h.cutShort.CompareAndSwap(false, r.isCutShort(ctx))
		h.crashIfLeaseLost(cause)
	}
	if errors.Is(cause, attach.ErrUnaudited) {
		return errors.Join(errUnrecorded, cause)
	}
	return cause
}

// isCutShort reports whether the end of its session or of its worker has stopped an ordinary turn's program.
func (r *run) isCutShort(ctx context.Context) bool {
	if r.live == nil || !hasProgram(r.request) || r.request.Concurrent {
		return false
	}
	return r.live.life.Err() != nil || errors.Is(context.Cause(ctx), pipeline.ErrShutdown)
}

// secretValues returns all that the run's sandbox may hold.
func (r *run) secretValues() []string {
	if r.live != nil {
		return r.live.secretValues()
	}
	values := r.volumes.Secrets()
	for _, value := range r.gateway.Variables() {
		values = append(values, value)
	}
	return values
}

func (h *liveSession) secretValues() (values []string) {
	h.withState(func(state *innerv1.SessionState) { values = slices.Clone(state.SecretValues) })
	return values
}

// crashIfLeaseLost gives up a sandbox whose copy of a volume can never be committed. The next has the volume as it is then.
func (h *liveSession) crashIfLeaseLost(cause error) {
	if refused, ok := errors.AsType[*refusal.Error](cause); ok && refused.Rule == volumes.RuleLease {
		h.crash("it lost the lease of a volume, whose latest changes were not committed")
	}
}

// commitLast commits what a session has written to its volumes, before it gives up its sandbox. It commits nothing
// if a turn was cut short.
func (h *liveSession) commitLast(ctx context.Context) error {
	if h.cutShort.Load() {
		return nil
	}
	_, err := h.volumes.Commit(ctx, attach.Commit{
		Box: h.box, Mounts: h.volumes.Asked(), ID: h.lastID, SizeMB: h.grant.Volumes.GetSizeMb(), Last: true, Secrets: h.secretValues,
	})
	h.crashIfLeaseLost(err)
	if _, isRefusal := errors.AsType[*refusal.Error](err); isRefusal {
		return errors.Join(errStorage, err) // Its text can be logged.
	}
	return err
}

// leaveVolumes gives up the leases of a session that has stopped. One that was closed or has expired commits first.
func (h *liveSession) leaveVolumes() {
	defer h.volumes.Release()
	ended, _ := errors.AsType[*refusal.Error](context.Cause(h.life))
	inOrder := ended != nil && (ended.Rule == "session-closed" || ended.Rule == "session-expired")
	if !inOrder || h.session == nil {
		return
	}
	h.commitAtEnd(h.manager.work)
}

// commitAtEnd is [liveSession.commitLast] for a session that ends whether or not that succeeds.
func (h *liveSession) commitAtEnd(ctx context.Context) {
	if err := h.commitLast(ctx); err != nil {
		h.Log.Warn("cannot commit the volumes of a session that has ended", "tenant", h.tenant, "session", h.name, "error", h.describe(err))
	}
}
