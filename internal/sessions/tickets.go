package sessions

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"hash/maphash"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice-run/sluice/internal/access"
	"github.com/sluice-run/sluice/internal/policy"
	innerv1 "github.com/sluice-run/sluice/internal/proto/sluice/inner/v1"
	"github.com/sluice-run/sluice/internal/refusal"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// maxWaiting bounds the unfinished turns of one session.
const maxWaiting = 1000

// A Manager numbers turns as they are accepted, and closes and erases sessions. Any number may share a
// store.
type Manager struct {
	Store *store.Store
	// Keep is how long a snapshot stays, and the record of a lost or expired session.
	Keep time.Duration

	// issuing locks one session, so that this process's requests do not conflict in its compare-and-swap.
	// opening locks one tenant, so that its new sessions are counted one at a time.
	issuing, opening locks
	// ended caches the latest finished turn of some sessions, which saves their next turn a read of the
	// journal.
	ended [256]atomic.Pointer[turnKey]
}

// A turnKey identifies one turn.
type turnKey struct {
	generation string
	turn       uint64
}

func (m *Manager) lastEnded(generation string) *atomic.Pointer[turnKey] {
	return &m.ended[maphash.String(seed, generation)%uint64(len(m.ended))]
}

// Saw tells the manager of an execution's latest entry, so that it can cache a finished turn.
func (m *Manager) Saw(x *pipeline.Execution) {
	if x.Turn != nil && x.Done() {
		m.lastEnded(x.Turn.Generation).Store(&turnKey{x.Turn.Generation, x.Result.Turn})
	}
}

// locks is a fixed set of mutexes, which keys share by their hash.
type locks [64]sync.Mutex

var seed = maphash.MakeSeed()

func (l *locks) lock(key string) (unlock func()) {
	mu := &l[maphash.String(seed, key)%uint64(len(l))]
	mu.Lock()
	return mu.Unlock
}

// A Shape is the part of a request that is fixed for a whole session. A later turn may leave it out, and
// inherits it.
type Shape struct {
	Backend, Template, Resume string
	MemoryMB                  int32
	CPUs                      float64
	Root                      bool
	Login                     string
}

// ShapeOf returns the shape that a request asks for. Take it before defaults are filled in.
func ShapeOf(r *sluicev1.Request) Shape {
	return Shape{r.Backend, r.Template, r.Resume, r.MemoryMb, r.Cpus, r.Root, r.Login}
}

func shapeIn(session *sluicev1.Session) Shape {
	return Shape{session.Backend, session.Template, session.Resume, session.MemoryMb, session.Cpus, session.Root, session.Login}
}

// fill gives a request the parts of a shape that it did not ask for itself.
func (s Shape) fill(r *sluicev1.Request, asked Shape) {
	r.Backend, r.Template, r.Resume = cmp.Or(r.Backend, s.Backend), cmp.Or(r.Template, s.Template), cmp.Or(r.Resume, s.Resume)
	r.MemoryMb, r.Cpus = cmp.Or(asked.MemoryMB, s.MemoryMB, r.MemoryMb), cmp.Or(asked.CPUs, s.CPUs, r.Cpus)
	r.Root, r.Login = r.Root || s.Root, cmp.Or(r.Login, s.Login)
}

// Template returns the template that a turn will inherit, for checking its language.
func (m *Manager) Template(ctx context.Context, tenant, session, resume string) (string, error) {
	record, _, err := m.Store.Sessions.Get(ctx, tenant, session)
	if err != nil || resume == "" || record.GetSession().GetOpenedAt() != nil {
		return record.GetSession().GetTemplate(), err
	}
	snapshot, _, err := m.Store.Snapshots.Get(ctx, tenant, resume)
	return snapshot.GetSnapshot().GetTemplate(), err
}

// Issue numbers a new execution as its session's next turn. It fills in what the
// request inherits, so that policy judges the sandbox that the turn will really
// have. Its error may be a [refusal.Error].
func (m *Manager) Issue(ctx context.Context, x *pipeline.Execution, asked Shape) error {
	r := x.Request
	unlock := m.issuing.lock(x.Tenant + "." + r.Session)
	// The first turn of a session also holds the tenant's lock, until its sessions have been counted.
	unlockTenant := func() {}
	defer func() { unlockTenant() }()
	lockTenant := sync.OnceFunc(func() { unlockTenant = m.opening.lock(x.Tenant) })
	var record *innerv1.SessionRecord
	var shape Shape
	_, err := m.Store.Sessions.Update(ctx, x.Tenant, r.Session, func(stored *innerv1.SessionRecord) (_ *innerv1.SessionRecord, err error) {
		if stored.GetSession().GetOpenedAt() == nil {
			lockTenant()
		}
		record, shape, err = m.next(ctx, x, stored, asked)
		return record, err
	})
	unlock()
	if err != nil {
		return err
	}
	shape.fill(r, asked)
	inherit(r, record)
	x.Result.Labels = r.Labels
	ticket := record.Tickets[slices.IndexFunc(record.Tickets, func(t *innerv1.Ticket) bool { return t.Id == r.Id })]
	x.Result.Session, x.Result.Turn = r.Session, ticket.Turn
	x.Turn = &sluicev1.Turn{Generation: record.Generation, Holder: record.Holder, OpenedAt: record.Session.OpenedAt}

	// A variable cannot be taken back from a sandbox, so each later turn asks for it too.
	secrets := record.Secrets
	for _, earlier := range record.Tickets {
		secrets = append(secrets, earlier.Secrets...)
		if earlier.Saves && earlier.Turn < ticket.Turn {
			x.Turn.Snapshots++
		}
	}
	for _, name := range secrets {
		if !slices.Contains(r.Secrets, name) {
			r.Secrets = append(r.Secrets, name)
		}
	}
	if err := inheritVolumes(r, record, ticket.Turn); err != nil {
		return err
	}
	return m.count(ctx, x)
}

// next returns the record with the turn's ticket in it, and the session's shape.
func (m *Manager) next(
	ctx context.Context, x *pipeline.Execution, record *innerv1.SessionRecord, asked Shape,
) (*innerv1.SessionRecord, Shape, error) {
	r, now := x.Request, timestamppb.Now()
	if r.Existing && record.GetSession().GetOpenedAt() == nil && len(record.GetTickets()) == 0 {
		return nil, Shape{}, Refuse(sluicev1.Status_STATUS_INVALID, "no-session", "the tenant has no session %s", r.Session)
	}
	if record == nil {
		record = &innerv1.SessionRecord{
			Generation: rand.Text(), Session: &sluicev1.Session{Name: r.Session, State: sluicev1.State_STATE_OPENING},
		}
	}
	if over := Over(record, r.Session, record.Generation); over != nil {
		return nil, Shape{}, over
	}
	err := m.prune(ctx, x.Tenant, record, r.Id)
	if err == nil && record.Session.OpenedAt == nil && len(record.Tickets) == 0 {
		err = m.shape(ctx, x, record, asked)
	}
	session := record.Session
	switch {
	case err != nil:
		return nil, Shape{}, err
	case r.Resume != "" && r.Resume != session.Resume:
		return nil, Shape{}, Refuse(sluicev1.Status_STATUS_INVALID, "resume",
			"session %s exists already, and `resume` opens a new one: use a new name, or `close` this one first", r.Session)
	case len(record.Tickets) >= maxWaiting:
		return nil, Shape{}, Refuse(sluicev1.Status_STATUS_DENIED, "queue-full",
			"session %s already has %d turns waiting: try again when some have ended", r.Session, maxWaiting)
	case !slices.ContainsFunc(record.Tickets, func(t *innerv1.Ticket) bool { return t.Id == r.Id }):
		session.Turns, session.UsedAt = session.Turns+1, now
		record.Tickets = append(record.Tickets, &innerv1.Ticket{
			Turn: session.Turns, Id: r.Id, IssuedAt: now, Secrets: m.variables(x, record), Saves: r.Snapshot != "",
			Volumes: Lacking(r.Volumes, session.Volumes),
		})
	}
	return record, shapeIn(session), nil
}

// prune drops the tickets that later turns need not wait for. To save reads, after the first ticket that
// it keeps it checks only those with secrets or volumes, which the next turn would inherit. A recent ticket with the
// given id always stays, so that a request sent twice at once gets one number.
func (m *Manager) prune(ctx context.Context, tenant string, record *innerv1.SessionRecord, id string) error {
	var kept []*innerv1.Ticket
	ended := m.lastEnded(record.Generation).Load()
	for _, ticket := range record.Tickets {
		switch {
		case ticket.Id == id && time.Since(ticket.IssuedAt.AsTime()) < unstoredTicketTTL:
		case ended != nil && *ended == turnKey{record.Generation, ticket.Turn}:
			continue
		case len(kept) == 0 || len(ticket.Secrets)+len(ticket.Volumes) > 0:
			waits, err := inLine(ctx, m.Store.Journal, tenant, record, ticket)
			if err != nil {
				return err
			}
			if !waits {
				continue
			}
		}
		kept = append(kept, ticket)
	}
	record.Tickets = kept
	return nil
}

// shape lets the first turn in line decide what an unopened session will be.
// Nothing stays of an earlier first turn that was refused.
func (m *Manager) shape(ctx context.Context, x *pipeline.Execution, record *innerv1.SessionRecord, asked Shape) error {
	r := &sluicev1.Request{
		Backend: x.Request.Backend, Template: asked.Template, Resume: asked.Resume, MemoryMb: x.Request.MemoryMb, Cpus: x.Request.Cpus,
		Root: asked.Root, Login: asked.Login,
	}
	from := new(innerv1.SnapshotRecord)
	if r.Resume != "" {
		var err error
		if from, _, err = m.Store.Snapshots.Get(ctx, x.Tenant, r.Resume); err != nil {
			return err
		}
		if from == nil {
			return Refuse(sluicev1.Status_STATUS_INVALID, "resume",
				"resume: there is no snapshot %s; it may have expired, or the turn that saves it may not have ended", r.Resume)
		}
		saved := Shape{Template: from.Snapshot.Template, MemoryMB: from.MemoryMb, CPUs: from.Cpus}
		saved.Root, saved.Login = from.Snapshot.Root, from.Snapshot.Login
		if from.Snapshot.Memory {
			saved.Backend = from.Snapshot.Backend
		}
		saved.fill(r, asked)
	}
	record.Image, record.Secrets, record.Lineage = from.Image, from.Secrets, append(from.Lineage, record.Generation)
	s := record.Session
	record.Kept, s.Labels, s.Annotations = from.Kept, from.Snapshot.GetLabels(), from.Snapshot.GetAnnotations()
	s.Backend, s.Template, s.Resume, s.MemoryMb, s.Cpus, s.Caller = r.Backend, r.Template, r.Resume, r.MemoryMb, r.Cpus, x.Result.Caller
	s.Root, s.Login = r.Root, r.Login
	return nil
}

// variables returns the secrets that a turn would be the first to put in the sandbox.
func (m *Manager) variables(x *pipeline.Execution, record *innerv1.SessionRecord) (names []string) {
	if len(x.Request.Secrets) == 0 {
		return nil
	}
	configured := policy.Credentials(m.Store.Workers.All(), x.Tenant).Secrets
	for _, name := range x.Request.Secrets {
		isVariable := slices.ContainsFunc(configured, func(s access.SecretSummary) bool { return s.Name == name && s.Variable })
		if isVariable && !slices.Contains(record.Secrets, name) {
			names = append(names, name)
		}
	}
	return names
}

// count tells policy how many sessions and snapshots the tenant has, if the turn would add one. Two
// sessions that open at once through different replicas may both count the other. At least one of them
// does.
func (m *Manager) count(ctx context.Context, x *pipeline.Execution) error {
	if name := x.Request.Snapshot; name != "" {
		snapshots, err := m.Store.Snapshots.List(ctx, x.Tenant)
		if err != nil {
			return err
		}
		if slices.ContainsFunc(snapshots, func(s store.Row[*innerv1.SnapshotRecord]) bool { return s.Name == name }) {
			return Taken(name)
		}
		x.Turn.Snapshots += int32(len(snapshots))
	}
	if x.Turn.OpenedAt != nil {
		return nil
	}
	others, err := m.Store.Sessions.List(ctx, x.Tenant)
	for _, other := range others {
		record := other.Record
		if other.Name == x.Result.Session || record.EndedAt != nil {
			continue
		}
		if exists, err := m.Exists(ctx, x.Tenant, record); err != nil {
			return err
		} else if exists {
			x.Turn.Sessions++
		}
	}
	return err
}

// Exists reports whether a record stands for a session: one that has opened, or
// has a turn in line. Refused turns alone leave a record too, for a while.
func (m *Manager) Exists(ctx context.Context, tenant string, record *innerv1.SessionRecord) (bool, error) {
	if record.Session.OpenedAt != nil || record.EndedAt != nil {
		return true, nil
	}
	if err := m.prune(ctx, tenant, record, ""); err != nil || len(record.Tickets) > 0 {
		return err == nil, err
	}
	now, _, err := m.Store.Sessions.Get(ctx, tenant, record.Session.Name) // Its turn may have ended by opening it.
	return now.GetSession().GetOpenedAt() != nil, err
}

// Taken refuses to save over a snapshot.
func Taken(snapshot string) *refusal.Error {
	return Refuse(sluicev1.Status_STATUS_INVALID, "snapshot",
		"snapshot: there is one named %s already: use a new name, or `discard` that one first", snapshot)
}

// Withdraw gives back the ticket of an execution that could not be stored, unless a duplicate of the
// request was stored with it. If withdrawing fails, later turns wait for [unstoredTicketTTL].
func (m *Manager) Withdraw(ctx context.Context, x *pipeline.Execution) {
	stored, err := m.Store.Journal.Head(ctx, x.Tenant, x.ID())
	isStored := err == nil && stored.Turn.GetGeneration() == x.Turn.Generation && stored.Result.Turn == x.Result.Turn
	mayBeStored := err != nil && !errors.Is(err, store.ErrNotFound)
	if isStored || mayBeStored {
		return
	}
	_, _ = m.Store.Sessions.Update(ctx, x.Tenant, x.Result.Session, func(record *innerv1.SessionRecord) (*innerv1.SessionRecord, error) {
		isOwn := func(t *innerv1.Ticket) bool { return t.Turn == x.Result.Turn && t.Id == x.ID() }
		if record.GetGeneration() != x.Turn.Generation || !slices.ContainsFunc(record.Tickets, isOwn) {
			return nil, ErrEnded
		}
		record.Tickets = slices.DeleteFunc(record.Tickets, isOwn)
		if record.Session.Turns == x.Result.Turn {
			record.Session.Turns--
		}
		return record, nil
	})
}
