package janitor

import (
	"context"
	"errors"
	"log/slog"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-run/sluice/internal/testutil/natstest"
	"github.com/sluice-run/sluice/pipeline"
)

func TestAnExecutionThatKeepsFailingHoldsUpNoOther(t *testing.T) {
	run(t, func(t *testing.T, f fixture) {
		// The newest entry of one cannot be read, and no write for another is answered.
		f.place("damaged", pipeline.StepHeld, holdFor(time.Minute))
		if _, err := f.JS.Publish(t.Context(), pipeline.EntrySubject(pipeline.StepHeld, tenant, "damaged"), []byte("damaged")); err != nil {
			t.Fatal(err)
		}
		natstest.Advance(time.Second)
		f.place("slow", pipeline.StepHeld, holdFor(time.Minute))
		f.janitorLink.DropAcks(func(subject string) bool { return strings.HasSuffix(subject, ".slow") })
		natstest.Advance(time.Second)
		f.place("later", pipeline.StepHeld, holdFor(time.Minute))
		natstest.Advance(time.Minute + 2*time.Second)
		f.want("later", "denied")
	})
}

func TestTasksThatFailPanicOrHangLeaveRoomForTheRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		all := &tasks{log: slog.New(slog.DiscardHandler)}
		ctx, stop := context.WithCancel(t.Context())
		var failures, successes atomic.Int64
		const rounds = 600
		for round := range rounds {
			all.do(ctx, place{id: "fails"}, func(context.Context) error {
				failures.Add(1)
				return errors.New("failed")
			})
			all.do(ctx, place{id: "panics"}, func(context.Context) error { panic("failed") })
			all.do(ctx, place{id: "hangs"}, func(ctx context.Context) error {
				<-ctx.Done()
				return ctx.Err()
			})
			all.do(ctx, place{id: strconv.Itoa(round)}, func(context.Context) error {
				successes.Add(1)
				return nil
			})
			all.forget()
			time.Sleep(time.Second)
		}
		stop()
		all.running.Wait()
		// A task that keeps failing is soon tried only once a minute.
		if successes.Load() != rounds || failures.Load() < 10 || failures.Load() > 20 {
			t.Errorf("%d tasks succeeded, and the one that fails was tried %d times", successes.Load(), failures.Load())
		}
	})
}
