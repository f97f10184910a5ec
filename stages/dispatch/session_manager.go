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
// Its turns come from no queue: it hears each entry as the journal stores it,
// and is reminded of any that it missed. See package sessions.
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
	// live is by generation. Taken also counts the sessions that are starting.
	live  map[string]*liveSession
	taken int
}

// NewSessionManager returns a holder that is already listening. Call [SessionManager.Run].
func NewSessionManager(config SessionManagerConfig) (*SessionManager, error) {
	h := &SessionManager{
		config: config, vault: vault.Vault{Chunks: config.Store.Images, Secret: config.Secret},
		draining: make(chan struct{}), pausing: make(chan struct{}, 4), live: map[string]*liveSession{},
	}
	h.work, h.abort = context.WithCancelCause(context.Background())
	for subject, hear := range map[string]nats.MsgHandler{
		pipeline.SeenSubject(pipeline.StepTurn, "*", "*"): h.hearTurn,
		sessions.TurnSubject(config.ID):                   h.hearReminder,
		sessions.EndSubject(config.ID):                    h.hearEnd,
	} {
		sub, err := config.Store.Conn.Subscribe(subject, hear)
		if err != nil {
			return nil, err
		}
		h.subs = append(h.subs, sub)
	}
	return h, h.beat()
}

// Run keeps the sessions until ctx ends, and returns when each has finished its
// turn and been paused, so that another worker can resume it.
func (h *SessionManager) Run(ctx context.Context) {
	drained := make(chan struct{})
	context.AfterFunc(ctx, func() {
		defer close(drained)
		h.mu.Lock()
		close(h.draining)
		h.mu.Unlock()
		defer time.AfterFunc(h.config.Drain, func() { h.abort(pipeline.ErrShutdown) }).Stop()
		h.busy.Wait()
	})
	for tick := time.Tick(min(h.config.Lease/4, time.Second)); ; {
		select {
		case <-tick:
			_ = h.beat() // There is the next.
		case <-drained:
			for _, sub := range h.subs {
				_ = sub.Unsubscribe()
			}
			return
		}
	}
}

func (h *SessionManager) beat() error {
	return h.config.Store.Conn.Publish(sessions.BeatSubject(h.config.ID), nil)
}

func (h *SessionManager) isDraining() bool {
	select {
	case <-h.draining:
		return true
	default:
		return false
	}
}

// reserve takes room for a session. After true, call release once its sandbox is gone.
func (h *SessionManager) reserve() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.taken >= h.config.Room || h.isDraining() {
		return false
	}
	h.taken++
	h.busy.Add(1)
	return true
}

func (h *SessionManager) release() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.taken--
	h.busy.Done()
}

// add lists a session, unless another turn is opening it here already.
func (h *SessionManager) add(s *liveSession) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.live[s.generation] != nil {
		return false
	}
	h.live[s.generation] = s
	return true
}

// remove unlists a session, and hands back the turns that were waiting for it.
func (h *SessionManager) remove(s *liveSession) {
	h.mu.Lock()
	delete(h.live, s.generation)
	h.mu.Unlock()
	for _, x := range s.inbox.close() {
		h.handBack(x)
	}
}

func (h *SessionManager) find(generation string) *liveSession {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.live[generation]
}

func (h *SessionManager) hearTurn(msg *nats.Msg) {
	if x, err := pipeline.DecodeSeen(msg); err == nil && x.Turn.GetHolder() == h.config.ID {
		h.offer(x)
	}
}

func (h *SessionManager) offer(x *pipeline.Execution) {
	if s := h.find(x.Turn.Generation); s == nil || !s.inbox.put(x) {
		h.handBack(x)
	}
}

func (h *SessionManager) hearReminder(msg *nats.Msg) {
	tenant, id, _ := strings.Cut(string(msg.Data), ".")
	x, err := h.config.Store.Journal.Head(h.work, tenant, id)
	if err != nil || x.Done() || x.Turn.GetHolder() != h.config.ID {
		return
	}
	if x.Step == pipeline.StepTurn {
		h.offer(x)
	} else if s := h.find(x.Turn.Generation); x.Attempt > 0 && (s == nil || !s.inbox.isRunning(x)) {
		x.Finish("result", sluicev1.Status_STATUS_INTERRUPTED, pipeline.Reason(stage, "lost", "the turn ran, but its result could not be stored"))
		if h.config.Store.Events.FillOutput(h.work, tenant, x.Attempt, x.Result) == nil {
			h.commit(x)
		}
	}
}

func (h *SessionManager) hearEnd(msg *nats.Msg) {
	if s := h.find(string(msg.Data)); s != nil {
		s.verify()
	}
}

// handBack deals with a turn of a session that is not here, or no longer.
func (h *SessionManager) handBack(x *pipeline.Execution) {
	ctx, st, name := context.WithoutCancel(h.work), h.config.Store, x.Result.Session
	record, _, err := st.Sessions.Get(ctx, x.Tenant, name)
	switch over := sessions.Over(record, name, x.Turn.Generation); {
	case err != nil:
		return // There will be a reminder.
	case over != nil:
		x.Refuse(over)
	case record.Holder != h.config.ID:
		sessions.Requeue(x)
	case h.find(x.Turn.Generation) != nil: // It has just been resumed here.
		h.offer(x)
		return
	default: // The record could not be written when the sandbox went.
		if sessions.End(ctx, st, x.Tenant, name, x.Turn.Generation, h.config.ID, sluicev1.State_STATE_LOST, causeSandbox) != nil {
			return
		}
		x.Refuse(sessions.Lost(name, causeSandbox))
	}
	h.commit(x)
}

// commit stores a turn's next step. If it fails, either the turn has moved on or there will be a reminder.
func (h *SessionManager) commit(x *pipeline.Execution) {
	x.Actor = h.config.Name
	_ = h.config.Store.Journal.Commit(context.WithoutCancel(h.work), x)
}
