package dispatch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	innerv1 "github.com/sluice-run/sluice/internal/proto/sluice/inner/v1"
	"github.com/sluice-run/sluice/internal/refusal"
	"github.com/sluice-run/sluice/internal/sessions"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/stages/dispatch/internal/attach"
	"github.com/sluice-run/sluice/stages/dispatch/internal/vault"
)

// registerFor is how long a worker keeps a new sandbox while it cannot tell whether it has become the holder.
const registerFor = 2 * time.Minute

// place takes a turn from the back end's queue and passes it to its session's
// holder. If there is none, this worker opens or resumes the session.
func (s *Stage) place(ctx context.Context, x *pipeline.Execution, request *sluicev1.Request) error {
	st, manager, backend := s.config.Store, s.config.Sessions, s.config.Backend.Info().Name
	// Waiting grows with the turn's age, so that a long wait costs few deliveries.
	later := pipeline.Later(min(max(time.Since(x.Time)/8, 10*time.Millisecond), 30*time.Second))
	record, _, err := st.Sessions.Get(ctx, x.Tenant, request.Session)
	if err != nil {
		return err
	}
	if over := sessions.Over(record, request.Session, x.Turn.Generation); over != nil {
		x.Refuse(over)
		return nil
	}
	if record.Holder != "" {
		sessions.Pass(x, "handover", record.Holder)
		return nil
	}
	if waits, err := sessions.Waits(ctx, st.Journal, record, x, record.Started); waits || err != nil {
		return cmp.Or(err, error(later))
	}
	if told, err := sessions.Report(ctx, st, x, record); err != nil {
		return err
	} else if told != nil {
		x.Refuse(told)
		return nil
	}
	if session := record.Session; session.OpenedAt != nil {
		if refused := checkShape(x, request, session); refused != nil {
			x.Refuse(refused)
			return nil
		}
		x.Backends = []string{session.Backend}
		if session.Backend != backend {
			sessions.Requeue(x)
			return nil
		}
	} else if request.Resume != session.Resume {
		x.Refuse(openedByAnotherTurn(session))
		return nil
	}
	if refused := checkVolumes(request, record.Session.Volumes); refused != nil {
		x.Refuse(refused)
		return nil
	}
	if manager.isDraining() {
		return later
	}
	if stale := manager.find(record.Generation); stale != nil { // It was taken from this worker, or is being opened here.
		stale.verify()
		return later
	}
	claim, err := s.admit(ctx, x)
	if claim == nil {
		return err
	}
	return s.open(ctx, x, request, newLiveSession(s, x, record, claim), record, later)
}

// open gives a session a sandbox in the room that it has claimed.
func (s *Stage) open(
	ctx context.Context, x *pipeline.Execution, request *sluicev1.Request, h *liveSession, record *innerv1.SessionRecord, later pipeline.Later,
) error {
	if !h.manager.add(h) {
		h.claim.Release()
		return later
	}
	starting, cancel := context.WithTimeout(ctx, sideTimeout)
	defer cancel()
	err := h.startWithVolumes(starting, x, request, record.Image)
	started := err == nil
	if started {
		if err = h.register(ctx, x, request, record); err == nil {
			h.guardDisk()
			go h.serve()
			sessions.Pass(x, "handover", h.manager.config.ID)
			return nil
		}
	}
	h.destroy()
	switch refused, isRefusal := errors.AsType[*refusal.Error](err); {
	case errors.Is(err, sessions.ErrEnded):
		return later
	case started || ctx.Err() != nil:
		return err
	case isRefusal:
		x.Refuse(refused)
		return nil
	}
	s.config.Log.Warn("a session's sandbox did not start", "tenant", x.Tenant, "id", x.ID(), "error", h.describe(err))
	return s.config.Health.NotStarted(x, err, false)
}

// start gets a sandbox, with what an image holds in it. It runs no turn.
func (h *liveSession) start(ctx context.Context, request *sluicev1.Request, image *innerv1.Image, mounts attach.Mounts) error {
	info := h.Backend.Info()
	spec := specOf(request, h.grant, h.network.serve, h.grant.Session.MaxLifetime.AsDuration()+sessions.SaveTimeout, info)
	if spec.Lifetime == info.MaxLifetime {
		h.leaseEnds = time.Now().Add(spec.Lifetime - spec.Lifetime/10)
	}
	h.limits = spec.Limits
	h.kind = fmt.Sprintf("%s %q %v %v %q", info.Name, spec.Template, spec.Limits, spec.Root, spec.Login)
	spec.Mounts = mounts.List
	h.kind += mounts.Kind
	defer func() { h.state.Kind = h.kind }()
	if image == nil {
		return h.startEmpty(ctx, spec)
	}
	switch err := h.restore(ctx, spec, image); {
	case errors.Is(err, store.ErrNotFound):
		return sessions.Refuse(sluicev1.Status_STATUS_ERROR, "resume",
			"what was saved has been erased, so session %s cannot start from it", h.name)
	case errors.Is(err, vault.ErrUnreadable):
		return sessions.Refuse(sluicev1.Status_STATUS_ERROR, "resume", "what was saved cannot be read: %v", vault.ErrUnreadable)
	case errors.Is(err, sandboxes.ErrDiskFull):
		return sessions.Refuse(sluicev1.Status_STATUS_DENIED, "disk",
			"the saved files do not fit in the sandbox's %d MB of disk", h.limits.DiskMB)
	default:
		return err
	}
}

func (h *liveSession) startEmpty(ctx context.Context, spec sandboxes.Spec) error {
	box, err := h.Health.Start(ctx, h.Backend, spec)
	if err != nil {
		return err
	}
	return h.adopt(box)
}

func (h *liveSession) adopt(box sandboxes.Sandbox) error {
	var ok bool
	if h.box, ok = box.(sessionSandbox); !ok {
		return errors.Join(fmt.Errorf("sessions are %w", sandboxes.ErrUnsupported), box.Close())
	}
	return nil
}

// register makes this worker the holder, unless the session has changed since it was read.
func (h *liveSession) register(ctx context.Context, x *pipeline.Execution, request *sluicev1.Request, read *innerv1.SessionRecord) error {
	id, now := h.manager.config.ID, time.Now()
	hold := func(record *innerv1.SessionRecord) (*innerv1.SessionRecord, error) {
		asRead := record.GetHolder() == "" && proto.Equal(record.GetImage(), read.Image) && proto.Equal(record.GetRecovery(), read.Recovery)
		if sessions.Over(record, h.name, h.generation) != nil || record.Holder != id && !asRead {
			return nil, sessions.ErrEnded
		}
		session := record.Session
		if session.OpenedAt == nil {
			session.OpenedAt = timestamppb.New(now)
			session.ExpiresAt = timestamppb.New(now.Add(h.grant.Session.Lifetime.AsDuration()))
			session.Backend, session.Template = h.Backend.Info().Name, request.Template
			session.MemoryMb, session.Cpus = request.MemoryMb, request.Cpus
			session.Root, session.Login = request.Root, request.Login
		}
		if session.SavedAt == nil { // Format 1 did not say which turn a pause had saved.
			session.SavedTurn = record.Started
		}
		if sessions.PastDeadline(session) && sluicev1.Pauses(session.OnDeadline) {
			session.Deadline, session.OnDeadline = nil, ""
		}
		setBounds(session, h.grant.Session, request)
		session.DiskMb = h.grant.DiskMb
		// The image stays until a newer one is safe.
		session.State, session.Cause = sluicev1.State_STATE_OPEN, ""
		record.Holder, record.Recovery = id, nil
		session.Volumes = h.volumes.Asked()
		h.session, h.secrets, h.lineage = session, record.Secrets, record.Lineage
		return record, nil
	}
	// A write that seems to have failed may have been stored, and giving up would then be a crash.
	for {
		_, err := h.Store.Sessions.Update(ctx, h.tenant, h.name, hold)
		if err == nil {
			break
		}
		if errors.Is(err, sessions.ErrEnded) || ctx.Err() != nil || time.Since(now) > registerFor {
			return err
		}
		time.Sleep(time.Second)
	}
	h.holds.Store(true)
	note := h.note("opened", "")
	if read.Session.OpenedAt != nil {
		note.Outcome = "resumed"
	} else if request.Resume != "" {
		note.Details["snapshot"] = request.Resume
	}
	note.Id = x.ID()
	if err := h.Store.Journal.Note(ctx, note); err != nil {
		h.crash("its opening could not be audited")
	}
	return nil
}

// checkShape refuses a turn that policy judged with another back end, template or size than its session
// has.
func checkShape(x *pipeline.Execution, request *sluicev1.Request, session *sluicev1.Session) *refusal.Error {
	fixed := func(field string, value any) *refusal.Error {
		return sessions.Refuse(sluicev1.Status_STATUS_INVALID, "session",
			"session %s has %s %v for as long as it lasts: leave %[2]s out, or use a new session", session.Name, field, value)
	}
	switch {
	case request.Resume != session.Resume:
		return openedByAnotherTurn(session)
	case request.Backend != "" && request.Backend != session.Backend:
		return fixed("backend", session.Backend)
	case request.Template != session.Template:
		return fixed("template", cmp.Or(session.Template, "(the default)"))
	case request.MemoryMb != session.MemoryMb:
		return fixed("memory_mb", session.MemoryMb)
	case request.Cpus != session.Cpus:
		return fixed("cpus", session.Cpus)
	case request.Root != session.Root:
		return fixed("root", session.Root)
	case request.Login != session.Login:
		return fixed("login", cmp.Or(session.Login, "(the default)"))
	case !slices.Contains(x.Backends, session.Backend):
		return sessions.Refuse(sluicev1.Status_STATUS_DENIED, "backend",
			"session %s is on %s, and policy allows this turn only on %v: use a new session", session.Name, session.Backend, x.Backends)
	}
	return nil
}

// openedByAnotherTurn refuses a turn whose session was opened from other contents than it asked for. That
// can happen while a turn is held for approval.
func openedByAnotherTurn(session *sluicev1.Session) *refusal.Error {
	return sessions.Refuse(sluicev1.Status_STATUS_INVALID, "resume",
		"another turn set up session %s while this one waited: send it again", session.Name)
}
