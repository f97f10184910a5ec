package dispatch

import (
	"context"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice-run/sluice/internal/sessions"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/stages/dispatch/internal/vault"
)

// SessionManagerConfig says how a worker keeps sessions.
type SessionManagerConfig struct {
	Store *store.Store
	// ID is new for each process. Name is the worker's in the audit log.
	ID, Name string
	// Room is how many sessions may have a sandbox here at once.
	Room int
	// Secret is what the keys of saved sandboxes are derived from. Every worker needs the same.
	Secret []byte
	// Lease is how long a silent worker keeps its sessions.
	Lease time.Duration
	// Drain is how long turns may go on once the context of [SessionManager.Run] ends.
	Drain time.Duration
	// Ephemeral says that the store ends with this process, so nothing is saved on the way out.
	Ephemeral bool
	// Observe, if set, is told of each turn.
	Observe func(x *pipeline.Execution, outcome string, began time.Time)
}

// A SessionManager keeps the open sessions of one worker, on all its back ends.
//
// Turns do not come from a queue. The manager subscribes to journal entries as they are stored, and the
// reconciler in package sessions reminds it of any that it missed.
type SessionManager struct {
	config SessionManagerConfig
	vault  vault.Vault
	// work ends when draining has taken too long.
	work     context.Context
	abort    context.CancelCauseFunc
	draining chan struct{}
	// pausing bounds how many idle sessions are saved at once.
	pausing chan struct{}
	subs    []*nats.Subscription
	busy    sync.WaitGroup

	mu sync.Mutex
	// live holds the open sessions by generation. taken also counts those that are starting.
	live  map[string]*liveSession
	taken int
}

// NewSessionManager returns a manager that is already subscribed. Call [SessionManager.Run].
func NewSessionManager(config SessionManagerConfig) (*SessionManager, error) {
	m := &SessionManager{
		config: config, vault: vault.Vault{Chunks: config.Store.Images, Secret: config.Secret},
		draining: make(chan struct{}), pausing: make(chan struct{}, 4), live: map[string]*liveSession{},
	}
	m.work, m.abort = context.WithCancelCause(context.Background())
	for subject, handler := range map[string]nats.MsgHandler{
		pipeline.SeenSubject(pipeline.StepTurn, "*", "*"): m.onTurn,
		sessions.TurnSubject(config.ID):                   m.onReminder,
		sessions.EndSubject(config.ID):                    m.onEnd,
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
	drained := make(chan struct{})
	context.AfterFunc(ctx, func() {
		defer close(drained)
		m.mu.Lock()
		close(m.draining)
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

func (m *SessionManager) isDraining() bool {
	select {
	case <-m.draining:
		return true
	default:
		return false
	}
}

// reserve takes room for a session. After true, call release once its sandbox is gone.
func (m *SessionManager) reserve() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.taken >= m.config.Room || m.isDraining() {
		return false
	}
	m.taken++
	m.busy.Add(1)
	return true
}

func (m *SessionManager) release() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.taken--
	m.busy.Done()
}

// add lists a session, unless another turn is opening it here already.
func (m *SessionManager) add(s *liveSession) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.live[s.generation] != nil {
		return false
	}
	m.live[s.generation] = s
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
		if sessions.End(ctx, st, x.Tenant, name, x.Turn.Generation, m.config.ID, sluicev1.State_STATE_LOST, causeSandbox) != nil {
			return
		}
		x.Refuse(sessions.Lost(name, causeSandbox))
	}
	m.commit(x)
}

// commit stores a turn's next step. A failure is harmless: either the turn has moved on, or the reconciler
// will send it again.
func (m *SessionManager) commit(x *pipeline.Execution) {
	x.Actor = m.config.Name
	_ = m.config.Store.Journal.Commit(context.WithoutCancel(m.work), x)
}
