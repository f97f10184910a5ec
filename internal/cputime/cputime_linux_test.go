package cputime_test

import (
	"context"
	"errors"
	"runtime"
	"testing"
	"time"

	"github.com/sluice-run/sluice/internal/cputime"
)

func TestOnlyTheGoroutinesOwnWorkCountsTowardsItsLimit(t *testing.T) {
	const limit = 40 * time.Millisecond
	spent := errors.New("spent")
	ctx, stop := cputime.WithLimit(t.Context(), limit, spent)

	other := make(chan struct{})
	go func() {
		defer close(other)
		watch := cputime.Start()
		for watch.Used() < 3*limit {
			runtime.Gosched()
		}
		watch.Stop()
	}()
	<-other
	if ctx.Err() != nil {
		t.Error("waiting for another goroutine used up the limit")
	}

	for giveUp := time.Now().Add(time.Minute); ctx.Err() == nil && time.Now().Before(giveUp); {
		runtime.Gosched()
	}
	if used := stop(); used < limit || !errors.Is(context.Cause(ctx), spent) {
		t.Errorf("after %s of work, the context ended with %v", used, context.Cause(ctx))
	}
}
