package dispatch

import (
	"cmp"
	"context"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice-run/sluice/internal/execution/control"
	"github.com/sluice-run/sluice/internal/fair"
	"github.com/sluice-run/sluice/internal/sessions"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/volumecache"
	"github.com/sluice-run/sluice/stages/dispatch/internal/attach"
	"github.com/sluice-run/sluice/stages/dispatch/internal/room"
	"github.com/sluice-run/sluice/stages/dispatch/internal/vault"
)

// SessionManagerConfig says how a worker keeps sessions.
type SessionManagerConfig struct {
	Store *store.Store
	// ID is new for each process. Name is the worker's in the audit log.
	ID, Name string
	// Room is how many sessions may have a sandbox here at once.
	Room int
	// MemoryMB, if positive, is the memory that the worker shares out, in place of what its back ends find.
	MemoryMB int
	// Shared says that there may be more than one tenant.
	Shared bool
	// Secret is what the keys of saved sandboxes are derived from. Every worker needs the same.
	Secret []byte
	// Cache, if set, keeps what the worker has of volumes.
	Cache *volumecache.Cache
	// Lease is how long a silent worker keeps its sessions.
	Lease time.Duration
	// Drain is how long turns may go on once the context of [SessionManager.Run] ends.
	Drain time.Duration
	// Ephemeral says that the store ends with this process, so nothing is saved on the way out.
	Ephemeral bool
	// Observe, if set, is told of each turn.
	Observe func(x *pipeline.Execution, outcome string, began time.Time)
	// ObserveSave, if set, is told of each background save.
	ObserveSave func(outcome string, took time.Duration)
}

func (c SessionManagerConfig) observeSave(outcome string, began time.Time) {
	if c.ObserveSave != nil {
		c.ObserveSave(outcome, time.Since(began))
	}
}

// A SessionManager keeps the open sessions of one worker, on all its back ends, and the room that they share with runs.
//
// Turns do not come from a queue. The manager subscribes to journal entries as they are stored, and the
// reconciler in package sessions reminds it of any that it missed.
type SessionManager struct {
	config SessionManagerConfig
	// workVault is for the saves that can be refused with no loss, and so leaves room in the store for pauses.
	vault, workVault vault.Vault
	volumes          *attach.Manager
	// work ends when draining has taken too long.
	work  context.Context
	abort context.CancelCauseFunc
	// draining ends when the worker begins to stop.
	draining context.Context
	drain    context.CancelFunc
	room     *room.Room
	// pausing bounds how many idle sessions are saved at once, and saves how many in the background.
	pausing, saves *fair.Slots
	fileSlots      *fair.Slots
	subs           []*nats.Subscription
	busy           sync.WaitGroup

	mu sync.Mutex
	// live holds the open sessions by generation.
	live map[string]*liveSession
}

// NewSessionManager returns a manager that is already subscribed. Call [SessionManager.Run].
func NewSessionManager(config SessionManagerConfig) (*SessionManager, error) {
	m := &SessionManager{
		config: config, vault: vault.Vault{Chunks: config.Store.Images, Secret: config.Secret},
		room: room.New(config.Room), pausing: fair.New(8, 4), saves: fair.New(maxSaves, reservedSaves), live: map[string]*liveSession{},
	}
	m.fileSlots = fair.New(maxFileOperations, reservedFileOperations)
	m.workVault = vault.Vault{Chunks: config.Store.Images.For(store.ForWork), Secret: config.Secret}
	m.volumes = &attach.Manager{Store: config.Store, ID: config.ID, Name: config.Name, Secret: config.Secret, Cache: config.Cache}
	m.draining, m.drain = context.WithCancel(context.Background())
	m.work, m.abort = context.WithCancelCause(context.Background())
	for subject, handler := range map[string]nats.MsgHandler{
		pipeline.SeenSubject(pipeline.StepTurn, "*", "*"): m.onTurn,
		sessions.TurnSubject(config.ID):                   m.onReminder,
		sessions.FileSubject(config.ID):                   m.onFileCall,
		sessions.EndSubject(config.ID):                    m.onEnd,
		control.ListSubject(config.ID):                    m.onList,
	} {
		sub, err := config.Store.Conn.Subscribe(subject, handler)
		if err != nil {
			return nil, err
		}
		m.subs = append(m.subs, sub)
	}
	return m, m.heartbeat()
}

// Run keeps the sessions until ctx ends, and returns when each has finished its
// turn and been paused, so that another worker can resume it.
func (m *SessionManager) Run(ctx context.Context) {
	go m.volumes.Run(ctx)
	drained := make(chan struct{})
	context.AfterFunc(ctx, func() {
		defer close(drained)
		m.mu.Lock()
		m.drain()
		m.mu.Unlock()
		defer time.AfterFunc(m.config.Drain, func() { m.abort(pipeline.ErrShutdown) }).Stop()
		m.busy.Wait()
	})
	for tick := time.Tick(min(m.config.Lease/4, time.Second)); ; {
		select {
		case <-tick:
			_ = m.heartbeat() // A failure is harmless: the next tick retries.
		case <-drained:
			for _, sub := range m.subs {
				_ = sub.Unsubscribe()
			}
			return
		}
	}
}

func (m *SessionManager) heartbeat() error {
	return m.config.Store.Conn.Publish(sessions.BeatSubject(m.config.ID), nil)
}

func (m *SessionManager) isDraining() bool { return m.draining.Err() != nil }

// hostMemory returns the memory that a back end's sandboxes share, or zero if they are not counted.
func (m *SessionManager) hostMemory(backend sandboxes.Info) int {
	if backend.Hosted {
		return 0
	}
	return cmp.Or(m.config.MemoryMB, backend.HostMemoryMB)
}

// add lists a session, unless the worker is stopping or another turn is opening it here already. After true,
// the worker waits for the session to be destroyed.
func (m *SessionManager) add(s *liveSession) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.live[s.generation] != nil || m.isDraining() {
		return false
	}
	m.live[s.generation] = s
	m.busy.Add(1)
	return true
}

// remove unlists a session, and hands back the turns that were waiting for it.
func (m *SessionManager) remove(s *liveSession) {
	m.mu.Lock()
	delete(m.live, s.generation)
	m.mu.Unlock()
	for _, x := range s.inbox.close() {
		m.handBack(x)
	}
}

func (m *SessionManager) find(generation string) *liveSession {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.live[generation]
}

func (m *SessionManager) onTurn(msg *nats.Msg) {
	if x, err := pipeline.DecodeSeen(msg); err == nil && x.Turn.GetHolder() == m.config.ID {
		m.offer(x)
	}
}

func (m *SessionManager) offer(x *pipeline.Execution) {
	if s := m.find(x.Turn.Generation); s == nil || !s.inbox.put(x) {
		m.handBack(x)
	}
}

func (m *SessionManager) onReminder(msg *nats.Msg) {
	tenant, id, _ := strings.Cut(string(msg.Data), ".")
	x, err := m.config.Store.Journal.Head(m.work, tenant, id)
	if err != nil || x.Done() || x.Turn.GetHolder() != m.config.ID {
		return
	}
	if x.Step == pipeline.StepTurn {
		m.offer(x)
	} else if s := m.find(x.Turn.Generation); x.Attempt > 0 && (s == nil || !s.inbox.isRunning(x)) {
		x.Finish("result", sluicev1.Status_STATUS_INTERRUPTED,
			pipeline.Reason(stage, "lost", "the turn ran, but its result could not be stored"))
		if m.config.Store.Events.FillOutput(m.work, tenant, x.Attempt, x.Result) == nil {
			m.commit(x)
		}
	}
}

func (m *SessionManager) onEnd(msg *nats.Msg) {
	if s := m.find(string(msg.Data)); s != nil {
		s.verify()
	}
}

// handBack refuses or requeues a turn whose session has no sandbox on this worker.
func (m *SessionManager) handBack(x *pipeline.Execution) {
	ctx, st, name := context.WithoutCancel(m.work), m.config.Store, x.Result.Session
	record, _, err := st.Sessions.Get(ctx, x.Tenant, name)
	switch over := sessions.Over(record, name, x.Turn.Generation); {
	case err != nil:
		return // The reconciler will send the turn again.
	case over != nil:
		x.Refuse(over)
	case record.Holder != m.config.ID:
		sessions.Requeue(x)
	case m.find(x.Turn.Generation) != nil: // It has just been resumed here.
		m.offer(x)
		return
	default: // The record could not be written when the sandbox went.
		crash := sessions.Crash{
			Tenant: x.Tenant, Name: name, Generation: x.Turn.Generation, Holder: m.config.ID, Actor: m.config.Name, Cause: causeSandbox,
		}
		if told, _ := crash.Record(ctx, st); told == nil {
			return
		}
		sessions.Requeue(x) // The first turn in line reports it.
	}
	m.commit(x)
}

// commit stores a turn's next step. A failure is harmless: either the turn has moved on, or the reconciler
// will send it again.
func (m *SessionManager) commit(x *pipeline.Execution) {
	x.Actor = m.config.Name
	_ = m.config.Store.Journal.Commit(context.WithoutCancel(m.work), x)
}
