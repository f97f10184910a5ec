package audit

import (
	"context"
	"log/slog"
	"strconv"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/sluice-run/sluice/internal/store"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

const (
	// A Recorder writes a burst of notes in full, and after that one a second.
	recorderBurst = 1000
	// omissionDelay is how long omitted notes are counted before the count is written.
	omissionDelay = 10 * time.Second
)

// A Recorder audits one kind of event that an outsider can cause at will, such as a failed login. So that a flood
// cannot fill the store, it counts those past its rate or that cannot be written, and
// records the count with the outcome "omitted".
type Recorder struct {
	store        *store.Store
	kind, tenant string
	log          *slog.Logger
	limiter      *rate.Limiter

	mu      sync.Mutex
	omitted int
	timer   *time.Timer
}

// NewRecorder returns a recorder of one kind of note. The tenant may be empty.
func NewRecorder(s *store.Store, kind, tenant string, log *slog.Logger) *Recorder {
	return &Recorder{store: s, kind: kind, tenant: tenant, log: log, limiter: rate.NewLimiter(1, recorderBurst)}
}

// Record writes a note under the recorder's kind, or counts it.
func (r *Recorder) Record(note *sluicev1.Note) {
	cost := 1
	if r.tenant != "" && r.store.Space.Check(context.Background(), r.tenant, store.ForUpload, store.ChunkSize) != nil {
		cost = 60 // A tenant that has no room must not take the others' with the records of its refusals.
	}
	if !r.limiter.AllowN(time.Now(), cost) || !r.write(note) {
		r.omit(1)
	}
}

func (r *Recorder) omit(count int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.omitted += count
	if r.timer == nil {
		r.timer = time.AfterFunc(omissionDelay, r.Flush)
	}
}

// Flush writes the count of omitted notes now. If that fails, it tries again later.
func (r *Recorder) Flush() {
	r.mu.Lock()
	count := r.omitted
	if r.timer != nil {
		r.timer.Stop()
	}
	r.omitted, r.timer = 0, nil
	r.mu.Unlock()
	note := &sluicev1.Note{Tenant: r.tenant, Outcome: "omitted", Details: map[string]string{"count": strconv.Itoa(count)}}
	if count > 0 && !r.store.Conn.IsClosed() && !r.write(note) {
		r.omit(count)
	}
}

func (r *Recorder) write(note *sluicev1.Note) bool {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	if r.store.Space.Report(ctx).Stopped { // The caller must not wait for a write that will fail.
		return false
	}
	note.Kind = r.kind
	err := r.store.Journal.Note(ctx, note)
	if err != nil {
		r.log.Warn("cannot write an audit record", "kind", r.kind, "error", err)
	}
	return err == nil
}
