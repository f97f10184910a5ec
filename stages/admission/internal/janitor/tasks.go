package janitor

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"runtime/debug"
	"sync"
	"time"
)

const (
	// taskWait is how long a task may hold up the next. After that it goes on in the background.
	taskWait = 250 * time.Millisecond
	// maxTasks bounds the tasks in the background that have not failed before, and again those that have.
	maxTasks = 64
	// longestPause is the longest that a task that keeps failing is left alone.
	longestPause = time.Minute
)

// tasks does the janitor's work on executions, so that one that fails, panics or hangs holds up no other.
type tasks struct {
	log     *slog.Logger
	running sync.WaitGroup

	mu sync.Mutex
	// unsettled holds the tasks that are running, or that failed at their last try.
	unsettled map[place]*task
	// first and again count the running tasks that are at their first try, and at a later one.
	first, again int
}

type task struct {
	running bool
	// pause is the time from the last failure to due, and zero if there was none.
	pause time.Duration
	due   time.Time
}

// do runs work on an execution, unless that is being done, or failed a short while ago.
func (t *tasks) do(ctx context.Context, at place, work func(context.Context) error) {
	state, count := t.begin(at)
	if state == nil {
		return
	}
	done := make(chan struct{})
	t.running.Go(func() {
		defer close(done)
		err := safely(ctx, work)
		if err != nil && ctx.Err() == nil {
			t.log.Warn("housekeeping failed; it will be tried again", "tenant", at.tenant, "id", at.id, "error", err)
		}
		t.end(at, state, count, err)
	})
	if count == &t.first {
		select {
		case <-done:
		case <-time.After(taskWait):
		}
	}
}

// begin returns a task that may start and the count that it has joined, or nil.
func (t *tasks) begin(at place) (state *task, count *int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	state, count = t.unsettled[at], &t.again
	if state == nil {
		state, count = new(task), &t.first
	}
	if state.running || time.Now().Before(state.due) || *count == maxTasks {
		return nil, nil
	}
	if t.unsettled == nil {
		t.unsettled = map[place]*task{}
	}
	t.unsettled[at], state.running = state, true
	*count++
	return state, count
}

func (t *tasks) end(at place, state *task, count *int, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	*count--
	if err == nil {
		delete(t.unsettled, at)
		return
	}
	state.running = false
	state.pause = min(max(2*state.pause, time.Second), longestPause)
	state.due = time.Now().Add(state.pause)
}

// forget drops the failures of tasks that have not been asked for since they were due.
func (t *tasks) forget() {
	t.mu.Lock()
	defer t.mu.Unlock()
	maps.DeleteFunc(t.unsettled, func(_ place, state *task) bool { return !state.running && time.Since(state.due) > 5*longestPause })
}

func safely(ctx context.Context, work func(context.Context) error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	return work(ctx)
}
