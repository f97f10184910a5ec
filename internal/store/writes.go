package store

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// A write that has failed counts for rememberFailure, unless one like it succeeds first.
const rememberFailure = 30 * time.Second

// A writeWatch notices that writes fail on a server that still answers reads, as one does whose disk has filled.
type writeWatch struct {
	mu sync.Mutex
	// failed holds when a write last failed, by the start of its subject, which stands for a stream.
	failed map[string]time.Time
}

// record takes the outcome of one attempt.
func (w *writeWatch) record(subject string, err error) {
	failed := Unavailable(err) || overLimit(err)
	if err != nil && !failed && !IsConflict(err) { // After a lost acknowledgement, a conflict is the write's success.
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case failed && w.failed == nil:
		w.failed = map[string]time.Time{kindOf(subject): time.Now()}
	case failed:
		w.failed[kindOf(subject)] = time.Now()
	case len(w.failed) > 0:
		delete(w.failed, kindOf(subject))
	}
}

func kindOf(subject string) string {
	tokens := strings.SplitN(subject, ".", 3)
	kind := strings.Join(tokens[:min(len(tokens), 2)], ".")
	if kind == "sluice.note" {
		return "sluice.journal"
	}
	return kind
}

// failure says which writes fail, and is empty if none is known to.
func (w *writeWatch) failure() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	for kind, at := range w.failed {
		if time.Since(at) < rememberFailure {
			return "JetStream did not store the last write to " + kind
		}
		delete(w.failed, kind)
	}
	return ""
}

// overLimit reports whether a write would pass the limit of the account.
func overLimit(err error) bool {
	const accountLimit = 10002
	api, ok := errors.AsType[*jetstream.APIError](err)
	return ok && api.ErrorCode == accountLimit
}

// watched records the outcome of each attempt at a write, but not that its caller gave up.
func watched[T any](
	caller context.Context, w *writeWatch, subject string, try func(context.Context) (T, error),
) func(context.Context) (T, error) {
	return func(ctx context.Context) (T, error) {
		value, err := try(ctx)
		if err == nil || caller.Err() == nil {
			w.record(subject, err)
		}
		return value, err
	}
}
