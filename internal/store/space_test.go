package store_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	innerv1 "github.com/sluice-run/sluice/internal/proto/sluice/inner/v1"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/internal/testutil/natstest"
	"github.com/sluice-run/sluice/internal/testutil/storetest"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

const megabyte = 1 << 20

// measured has a store measured as if it were on a disk with some free space, and returns a worker's view of it.
func measured(t *testing.T, st *storetest.Store, free *atomic.Int64) *storetest.Store {
	_, err := st.Conn.Subscribe(store.DiskSubject, func(msg *nats.Msg) {
		data, _ := json.Marshal(store.Report{Size: 100 * megabyte, Stored: 50 * megabyte, Free: free.Load()})
		_ = msg.Respond(data)
	})
	stop, measureErr := st.MeasureSpace()
	if err := errors.Join(err, measureErr); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(stop)
	return st.Join()
}

func TestAllThatATenantStoresIsCounted(t *testing.T) {
	natstest.Run(t, func(t *testing.T) {
		st, ctx, content := storetest.New(t), t.Context(), make([]byte, megabyte)
		write := func(chunks *store.Chunks, tenant string) {
			if _, err := chunks.Write(ctx, tenant, "name", bytes.NewReader(content)); err != nil {
				t.Fatal(err)
			}
		}
		write(st.Objects, storetest.Tenant)
		write(st.Objects, "other")
		var free atomic.Int64
		free.Store(40 * megabyte)
		worker := measured(t, st, &free)
		want := func(megabytes, others int64) {
			t.Helper()
			natstest.Advance(time.Second)
			worker.Space.Refresh(ctx)
			held := worker.Space.Report(ctx).Tenants
			if (held[storetest.Tenant]+megabyte/100)/megabyte != megabytes || held["other"]/megabyte != others || len(held) > 2 {
				t.Fatalf("the tenants hold %v, want %d and %d MB", held, megabytes, others)
			}
		}
		want(1, 1)
		write(st.Images, storetest.Tenant)
		want(2, 1)
		for _, id := range []string{"a", "b"} {
			st.Commit(storetest.Execution(&sluicev1.Request{Id: id, StdinBase64: content[:megabyte/2]}))
			_, err := st.Events.Append(ctx, storetest.Tenant, id, "stdout", new(innerv1.EventPosition), content[:megabyte/8*3])
			if err := errors.Join(err, st.Journal.Note(ctx, &sluicev1.Note{Kind: "test"})); err != nil {
				t.Fatal(err)
			}
		}
		want(4, 1)
		if err := st.Objects.Delete(ctx, "other", "name"); err != nil {
			t.Fatal(err)
		}
		want(4, 0)

		// With half as much room as it holds it may go on, and with a twentieth it may not.
		for room, rule := range map[int64]string{2 * megabyte: "", megabyte / 5: store.RuleShare} {
			free.Store(16*megabyte + room)
			natstest.Advance(5 * time.Second)
			err := worker.Space.Allow(ctx, storetest.Tenant, store.ForRequest, 1000)
			if refused := store.NoRoom(err); (refused == nil) != (rule == "") || refused != nil && refused.Rule != rule {
				t.Errorf("with %d bytes of room: %v", room, err)
			}
			if err := worker.Space.Allow(ctx, "other", store.ForRequest, 1000); err != nil {
				t.Errorf("with %d bytes of room, another tenant: %v", room, err)
			}
		}
	})
}

func TestWorkUnderWayWaitsOutAFullDiskForAWhile(t *testing.T) {
	natstest.Run(t, func(t *testing.T) {
		var free atomic.Int64
		worker := measured(t, storetest.New(t), &free)
		write := func(name string) (time.Duration, error) {
			began := time.Now()
			_, err := worker.Objects.Write(t.Context(), storetest.Tenant, name, bytes.NewReader(make([]byte, megabyte)))
			return time.Since(began), err
		}
		time.AfterFunc(2*time.Second, func() { free.Store(40 * megabyte) })
		if took, err := write("a"); err != nil || took < 2*time.Second {
			t.Errorf("after %v: %v", took, err)
		}
		free.Store(0)
		natstest.Advance(5 * time.Second)
		if took, err := write("b"); store.NoRoom(err) == nil || took > time.Minute {
			t.Errorf("after %v: %v", took, err)
		}
		if took, err := write("c"); store.NoRoom(err) == nil || took > time.Second {
			t.Errorf("the next write waited too, for %v: %v", took, err)
		}
		free.Store(40 * megabyte)
		natstest.Advance(100 * time.Millisecond)
		if err := worker.Space.Check(t.Context(), storetest.Tenant, store.ForWork, 0); err != nil {
			t.Errorf("a moment after room was made: %v", err)
		}
		if _, err := worker.Objects.Describe(t.Context(), storetest.Tenant, "b"); !errors.Is(err, store.ErrNotFound) {
			t.Errorf("a part was left behind: %v", err)
		}
	})
}

func TestAWriteThatCannotFitStopsWaitingWhileOthersFit(t *testing.T) {
	natstest.Run(t, func(t *testing.T) {
		var free atomic.Int64
		free.Store(20 * megabyte)
		worker := measured(t, storetest.New(t), &free)
		for second := 1; second < 60; second += 5 {
			small := time.AfterFunc(time.Duration(second)*time.Second, func() {
				if err := worker.Space.Await(t.Context(), "other", store.ForWork, 0); err != nil {
					t.Errorf("a small write: %v", err)
				}
			})
			defer small.Stop()
		}
		began := time.Now()
		err := worker.Space.Await(t.Context(), storetest.Tenant, store.ForWork, 10*megabyte)
		if took := time.Since(began); store.NoRoom(err) == nil || took > 35*time.Second {
			t.Errorf("after %v: %v", took, err)
		}
	})
}

func TestWritesThatGoUnansweredAreReported(t *testing.T) {
	natstest.Run(t, func(t *testing.T) {
		st, ctx := storetest.New(t), t.Context()
		st.Link.DropAcks(func(subject string) bool { return subject == "sluice.note.test" })
		err := st.Journal.Note(ctx, &sluicev1.Note{Kind: "test"})
		if failure := st.Space.Report(ctx).Failure; err == nil || failure == "" {
			t.Fatalf("the write gave %v, and the report %q", err, failure)
		}
		st.Commit(storetest.Execution(&sluicev1.Request{Id: "a"}))
		if failure := st.Space.Report(ctx).Failure; failure != "" {
			t.Errorf("after a write has succeeded, the report says %q", failure)
		}
	})
}
