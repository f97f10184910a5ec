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
	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// A Reconciler does for sessions what no holder will: it tells of those whose worker
// has died, and removes what has expired. Any number may run at once.
type Reconciler struct {
	*Manager
	Ledger *audit.Ledger
	// Lease is how long a silent worker keeps its sessions.
	Lease time.Duration
	Name  string
	Log   *slog.Logger

	mu sync.Mutex
	// heard is when each worker last spoke. Silence counts only from listening,
	// so that a restart or an outage of NATS is not taken for a death.
	heard      map[string]time.Time
	listening  time.Time
	reconnects uint64
	// unused is when each image was first seen with no record that names it.
	unused map[string]time.Time
}

const (
	// remind is how often a holder is told of a turn that it may have missed.
	remind = 5 * time.Second
	// unopened is how long the record of a session stays when every turn was refused.
	unopened = time.Minute
)

// Run works until ctx ends.
func (k *Reconciler) Run(ctx context.Context) {
	k.heard, k.listening = map[string]time.Time{}, time.Now()
	beats, err := k.Store.Conn.Subscribe(BeatSubject("*"), func(msg *nats.Msg) {
		k.mu.Lock()
		defer k.mu.Unlock()
		k.heard[strings.TrimPrefix(msg.Subject, BeatSubject(""))] = time.Now()
	})
	if err != nil {
		k.Log.Error("cannot hear from the holders of sessions", "error", err)
		return
	}
	defer beats.Unsubscribe() //nolint:errcheck // The connection may have closed first.
	settle, reminders, sweep, compact := time.Tick(time.Second), time.Tick(remind), time.Tick(min(max(k.Keep/4, time.Second), 15*time.Second)), time.Tick(time.Hour)
	for {
		select {
		case <-settle:
			err = k.settle(ctx)
		case <-reminders:
			err = k.remind()
		case <-sweep:
			err = k.sweep(ctx)
		case <-compact:
			err = k.Store.Sessions.Compact(ctx)
		case <-ctx.Done():
			return
		}
		if err != nil && ctx.Err() == nil {
			k.Log.Warn("looking after sessions failed; it will be tried again", "error", err)
		}
	}
}

// dead returns a test of whether a worker has been silent for a whole lease.
func (k *Reconciler) dead() func(holder string) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	now, conn := time.Now(), k.Store.Conn
	if reconnects := conn.Stats().Reconnects; reconnects != k.reconnects {
		k.listening, k.reconnects = now, reconnects
	}
	maps.DeleteFunc(k.heard, func(_ string, heard time.Time) bool { return now.Sub(heard) > k.Lease })
	alive, sure := maps.Clone(k.heard), min(now.Sub(k.listening), k.Store.Workers.InTouch()) > k.Lease
	return func(holder string) bool { return sure && holder != "" && alive[holder].IsZero() }
}

func (k *Reconciler) settle(ctx context.Context) error {
	// Both are read first, so that any holder in them has already spoken.
	runs := k.Ledger.Unfinished()
	all, err := k.Store.Sessions.List(ctx, "")
	if err != nil {
		return err
	}
	dead := k.dead()
	var faults []error
	for _, s := range all {
		switch session := s.Record.Session; {
		case dead(s.Record.Holder):
			err = k.lose(ctx, s, k.Name, CauseWorker)
		case session.State == sluicev1.State_STATE_PAUSED && time.Now().After(session.ExpiresAt.AsTime()):
			if err = End(ctx, k.Store, s.Tenant, s.Name, s.Record.Generation, "", sluicev1.State_STATE_EXPIRED, CauseLifetime); err == nil {
				err = k.Store.Journal.Note(ctx, Note(s.Tenant, s.Name, k.Name, "expired", CauseLifetime))
			}
		default:
			continue
		}
		if !errors.Is(err, ErrEnded) {
			faults = append(faults, err)
		}
	}
	for _, run := range runs {
		if dead(run.Holder) {
			faults = append(faults, k.rescue(ctx, run))
		}
	}
	return errors.Join(faults...)
}

// rescue ends a turn whose holder is dead, or queues it again if the session was paused in time.
func (k *Reconciler) rescue(ctx context.Context, run audit.Run) error {
	x, err := k.Store.Journal.Head(ctx, run.Tenant, run.ID)
	if err != nil || x.Done() || x.Turn.GetHolder() != run.Holder {
		return err
	}
	name := x.Result.Session
	record, _, err := k.Store.Sessions.Get(ctx, x.Tenant, name)
	if err != nil {
		return err
	}
	x.Actor = k.Name
	switch over := Over(record, name, x.Turn.Generation); {
	case x.Attempt > 0:
		x.Refuse(Lost(name, CauseWorker))
		k.Store.Workers.Price(x.Result.Backend).ChargeLost(x)
		err = k.Store.Events.FillOutput(ctx, x.Tenant, x.Attempt, x.Result)
	case over != nil:
		x.Refuse(over)
	default:
		Requeue(x)
	}
	if err == nil {
		err = k.Store.Journal.Commit(ctx, x)
	}
	if errors.Is(err, pipeline.ErrConflict) {
		return nil
	}
	return err
}

// remind makes up for the news that a holder missed while its connection was down.
func (k *Reconciler) remind() (err error) {
	for _, run := range k.Ledger.Unfinished() {
		if run.Holder != "" && time.Since(run.Since) > remind && err == nil {
			err = k.Store.Conn.Publish(TurnSubject(run.Holder), []byte(run.Tenant+"."+run.ID))
		}
	}
	return err
}
