package sessions

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice-run/sluice/internal/audit"
	innerv1 "github.com/sluice-run/sluice/internal/proto/sluice/inner/v1"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/internal/volumes"
	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// A Reconciler records a crash of each session whose worker's heartbeat stops, redelivers the turns that a
// worker missed, and removes what has expired. It runs the [volumes.Reconciler] too. Any number may run at once.
type Reconciler struct {
	*Manager
	Ledger *audit.Ledger
	// Lease is how long a silent worker keeps its sessions.
	Lease time.Duration
	Name  string
	Log   *slog.Logger

	mu sync.Mutex
	// lastHeartbeat holds the time of each worker's latest heartbeat. Silence is counted only from
	// listeningSince, so that a restart of this process or an outage of NATS is not taken for a worker's
	// death.
	lastHeartbeat  map[string]time.Time
	listeningSince time.Time
	reconnects     uint64
	// lastBackup is when a backup last said that it is under way.
	lastBackup time.Time
	// unused is when each image was first seen with no record that names it.
	unused map[string]time.Time
}

const (
	// remindEvery is how often a worker is reminded of a turn that it may have missed.
	remindEvery = 5 * time.Second
	// unopenedRecordTTL is how long the record of a session stays if all its turns were refused.
	unopenedRecordTTL = time.Minute
)

// Run works until ctx ends.
func (r *Reconciler) Run(ctx context.Context) {
	r.lastHeartbeat, r.listeningSince = map[string]time.Time{}, time.Now()
	beats, err := r.Store.Conn.Subscribe(BeatSubject("*"), func(msg *nats.Msg) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.lastHeartbeat[strings.TrimPrefix(msg.Subject, BeatSubject(""))] = time.Now()
	})
	if err != nil {
		r.Log.Error("cannot hear from the holders of sessions", "error", err)
		return
	}
	defer beats.Unsubscribe() //nolint:errcheck // The connection may have closed first.
	backups, err := r.Store.Conn.Subscribe(store.BackupSubject, func(*nats.Msg) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.lastBackup = time.Now()
	})
	if err != nil {
		r.Log.Error("cannot hear of backups", "error", err)
		return
	}
	defer backups.Unsubscribe() //nolint:errcheck // As above.
	ofVolumes := volumes.Reconciler{Store: r.Store, Name: r.Name}
	reconcile := time.Tick(time.Second)
	reminders := time.Tick(remindEvery)
	sweep := time.Tick(min(max(r.Keep/4, time.Second), 15*time.Second))
	compact := time.Tick(time.Hour)
	for {
		select {
		case <-reconcile:
			err = errors.Join(r.reconcile(ctx), ofVolumes.FreeLeases(ctx, r.dead))
		case <-reminders:
			err = r.remind()
		case <-sweep:
			err = errors.Join(r.sweep(ctx), ofVolumes.Sweep(ctx, r.backupIsRunning))
		case <-compact:
			err = errors.Join(r.Store.Sessions.Compact(ctx), r.removeRemnants(ctx))
		case <-ctx.Done():
			return
		}
		if err != nil && ctx.Err() == nil {
			r.Log.Warn("looking after sessions failed; it will be tried again", "error", err)
		}
	}
}

// dead returns a function that reports whether a worker has sent no heartbeat for a whole lease.
func (r *Reconciler) dead() func(holder string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now()
	if reconnects := r.Store.Conn.Stats().Reconnects; reconnects != r.reconnects {
		r.listeningSince, r.reconnects = now, reconnects
	}
	maps.DeleteFunc(r.lastHeartbeat, func(_ string, at time.Time) bool { return now.Sub(at) > r.Lease })
	alive := maps.Clone(r.lastHeartbeat)
	listenedForALease := min(now.Sub(r.listeningSince), r.Store.Workers.InTouch()) > r.Lease
	return func(holder string) bool { return listenedForALease && holder != "" && alive[holder].IsZero() }
}

func (r *Reconciler) reconcile(ctx context.Context) error {
	// Runs and sessions are read before the heartbeats. A worker sends its first heartbeat before it takes
	// any work, so a new worker cannot be mistaken for a dead one.
	runs := r.Ledger.Unfinished()
	all, err := r.Store.Sessions.List(ctx, "")
	if err != nil {
		return err
	}
	dead := r.dead()
	var faults []error
	for _, s := range all {
		switch session := s.Record.Session; {
		case dead(s.Record.Holder):
			err = r.crash(ctx, s)
		case session.State == sluicev1.State_STATE_PAUSED && time.Now().After(session.ExpiresAt.AsTime()):
			err = r.expire(ctx, s, CauseLifetime)
		case session.State == sluicev1.State_STATE_PAUSED && PastDeadline(session) && !sluicev1.Pauses(session.OnDeadline):
			err = r.expire(ctx, s, CauseDeadline)
		default:
			continue
		}
		if !errors.Is(err, ErrEnded) {
			faults = append(faults, err)
		}
	}
	for _, run := range runs {
		if dead(run.Holder) {
			faults = append(faults, r.rescue(ctx, run))
		}
	}
	return errors.Join(faults...)
}

// expire ends a session that is paused.
func (r *Reconciler) expire(ctx context.Context, s store.Row[*innerv1.SessionRecord], cause string) error {
	if err := End(ctx, r.Store, s.Tenant, s.Name, s.Record.Generation, "", sluicev1.State_STATE_EXPIRED, cause); err != nil {
		return err
	}
	return r.Store.Journal.Note(ctx, Note(s.Tenant, s.Name, r.Name, "expired", cause))
}

// crash takes a session from a silent worker, and tells the worker in case that is still connected.
func (r *Reconciler) crash(ctx context.Context, s store.Row[*innerv1.SessionRecord]) error {
	generation, holder := s.Record.Generation, s.Record.Holder
	crash := Crash{Tenant: s.Tenant, Name: s.Name, Generation: generation, Holder: holder, Actor: r.Name, Cause: CauseWorker}
	if _, err := crash.Record(ctx, r.Store); err != nil {
		return err
	}
	return r.Store.Conn.Publish(EndSubject(holder), []byte(generation))
}

// rescue ends a turn that was running on a dead holder. One that had not started is queued again, if its session goes on.
func (r *Reconciler) rescue(ctx context.Context, run audit.Run) error {
	x, err := r.Store.Journal.Head(ctx, run.Tenant, run.ID)
	if err != nil || x.Done() || x.Turn.GetHolder() != run.Holder {
		return err
	}
	name := x.Result.Session
	record, _, err := r.Store.Sessions.Get(ctx, x.Tenant, name)
	if err != nil {
		return err
	}
	x.Actor = r.Name
	gone := Gone(record, name, x.Turn.Generation, run.Holder)
	switch over := Over(record, name, x.Turn.Generation); {
	case gone == nil: // The crash has not been recorded yet.
		return nil
	case x.Attempt > 0:
		if over != nil {
			gone = Lost(name, CauseWorker)
		}
		// Nobody may be watching a concurrent turn, so another reports the crash. Others have paid for its time, too.
		if !x.Turn.Concurrent {
			if _, err := Report(ctx, r.Store, x, record); err != nil {
				return err
			}
			r.Store.Workers.Price(x.Result.Backend).ChargeLost(x)
		}
		x.Refuse(gone)
		err = r.Store.Events.FillOutput(ctx, x.Tenant, x.Attempt, x.Result)
	case over != nil:
		x.Refuse(over)
	default:
		Requeue(x)
	}
	if err == nil {
		err = r.Store.Journal.Commit(ctx, x)
	}
	if errors.Is(err, pipeline.ErrConflict) {
		return nil
	}
	return err
}

// remind tells workers of their unfinished turns, which they miss if their connection is down when a turn
// is stored.
func (r *Reconciler) remind() (err error) {
	for _, run := range r.Ledger.Unfinished() {
		if run.Holder != "" && time.Since(run.Since) > remindEvery && err == nil {
			err = r.Store.Conn.Publish(TurnSubject(run.Holder), []byte(run.Tenant+"."+run.ID))
		}
	}
	return err
}
