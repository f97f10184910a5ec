package scrub_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	mathrand "math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice-run/sluice/internal/config"
	"github.com/sluice-run/sluice/internal/nats/broker"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/internal/store/scrub"
	"github.com/sluice-run/sluice/internal/testutil/disktest"
	"github.com/sluice-run/sluice/internal/testutil/natstest"
	"github.com/sluice-run/sluice/internal/testutil/storetest"
)

const patience = 5 * time.Minute

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// embed starts the embedded server on a folder, and opens the store as admission.
func embed(tb testing.TB, dir string) (st *store.Store, stop func()) {
	server, err := broker.Start(broker.Options{Config: config.Default(), DataDir: dir, Log: storetest.Log(tb)})
	check(tb, err)
	tb.Cleanup(server.Close)
	conn, err := server.Connect(broker.Admission, nats.NoReconnect())
	check(tb, err)
	check(tb, store.Create(tb.Context(), conn, store.Layout{}))
	st, err = store.Open(tb.Context(), conn)
	check(tb, err)
	return st, func() {
		st.Close()
		conn.Close()
		server.Close()
	}
}

func scrubNow(ctx context.Context, queue *scrub.Queue) error {
	ticket, err := queue.Ask(ctx)
	if err != nil {
		return err
	}
	done, err := queue.Wait(ctx, ticket, patience)
	if err == nil && !done {
		return errors.New("the scrub has not ended")
	}
	return err
}

// contents returns what a stream has, by subject.
func contents(tb testing.TB, st *store.Store, stream string) map[string]string {
	all := map[string]string{}
	for seq := uint64(1); ; seq++ {
		msg, err := st.Stream(stream).Next(tb.Context(), ">", seq)
		if errors.Is(err, store.ErrNotFound) {
			return all
		}
		check(tb, err)
		all[msg.Subject], seq = string(msg.Data), msg.Sequence
	}
}

// Messages are deleted in each way that NATS has, and others are written while the scrub runs.
func TestAScrubLeavesExactlyTheMessagesThatExist(t *testing.T) {
	ctx, dir, random := t.Context(), t.TempDir(), mathrand.New(mathrand.NewPCG(1, 2))
	st, stop := embed(t, dir)
	const quotas = "KV_" + store.QuotaBucket
	want := map[string]map[string]string{store.ObjectStream: {}, quotas: {}}
	var deleted []string
	forget := func(stream, subject string) {
		if old, ok := want[stream][subject]; ok {
			deleted = append(deleted, old[:26])
			delete(want[stream], subject)
		}
	}
	put := func(stream, subject string, size int) error {
		value := rand.Text() + strings.Repeat(".", size)
		msg := &nats.Msg{Subject: subject, Data: []byte(value)}
		if size%2 == 0 {
			msg.Header = nats.Header{"Some": {"header"}}
		}
		forget(stream, subject)
		want[stream][subject] = value
		_, err := st.JS.PublishMsg(ctx, msg)
		return err
	}
	for round := range 3 {
		for i := range 24 {
			size := random.IntN(300)
			if round == 0 && i%2 == 0 {
				size += 800 << 10 // These fill more than a block.
			}
			check(t, put(store.ObjectStream, fmt.Sprintf("sluice.object.acme.%d-%d.0", round, i), size))
			check(t, put(quotas, fmt.Sprintf("$KV.%s.%d", store.QuotaBucket, random.IntN(12)), size%300))
		}
		subjects := slices.Sorted(maps.Keys(want[store.ObjectStream]))
		for i, subject := range subjects {
			if i == 0 || i == len(subjects)-1 || random.IntN(5) == 0 {
				check(t, st.Objects.Erase(ctx, subject, 0))
				forget(store.ObjectStream, subject)
			}
		}
		if found := disktest.Search(t, dir, deleted...); len(found) < len(deleted)/2 {
			t.Fatalf("before the scrub, only %d of %d deleted messages are on the disk", len(found), len(deleted))
		}

		queue := scrub.Start(st, storetest.Log(t))
		var scrubbing sync.WaitGroup
		scrubbing.Go(func() {
			if err := scrubNow(ctx, queue); err != nil {
				t.Error(err)
			}
		})
		for i := range 8 {
			check(t, put(store.ObjectStream, fmt.Sprintf("sluice.object.acme.%d-during-%d.0", round, i), i))
		}
		scrubbing.Wait()
		queue.Close()
		if found := disktest.Search(t, dir, deleted...); len(found) > 0 {
			t.Fatalf("still on the disk: %v", found)
		}
		deleted = nil

		// The server goes on, starts again from its index, or checks every block as it does after a crash.
		if round > 0 {
			stop()
			for stream := range want {
				if round == 2 {
					check(t, os.Remove(filepath.Join(dir, "jetstream", scrub.Account, "streams", stream, "msgs", "index.db")))
				}
			}
			st, stop = embed(t, dir)
		}
		for stream, messages := range want {
			if got := contents(t, st, stream); !maps.Equal(got, messages) {
				t.Fatalf("round %d: %s has %q, want %q", round, stream, slices.Sorted(maps.Keys(got)), slices.Sorted(maps.Keys(messages)))
			}
		}
	}
	stop()
}

// The server would drop every message that follows a torn one.
func TestAnOverwriteThatWasCutShortIsFinishedAtTheNextStart(t *testing.T) {
	ctx, dir := t.Context(), t.TempDir()
	st, stop := embed(t, dir)
	secret := rand.Text()
	for _, name := range []string{"before", "gone", "after"} {
		content := name
		if name == "gone" {
			content = secret + strings.Repeat(".", 1000)
		}
		check(t, st.Objects.Put(ctx, "acme", name, 0, []byte(content)))
	}
	check(t, st.Objects.Discard(ctx, "acme", "gone"))
	stop()
	check(t, scrub.NewFolder(dir).Tear(store.ObjectStream, 2))
	check(t, os.Remove(filepath.Join(dir, "jetstream", scrub.Account, "streams", store.ObjectStream, "msgs", "index.db")))

	st, stop = embed(t, dir)
	defer stop()
	if got := slices.Sorted(maps.Values(contents(t, st, store.ObjectStream))); !slices.Equal(got, []string{"after", "before"}) {
		t.Errorf("the stream has %q", got)
	}
	if found := disktest.Search(t, dir, secret); len(found) > 0 {
		t.Errorf("still on the disk: %v", found)
	}
}

func TestBothWaysOfAskingFindTheDeletedMessages(t *testing.T) {
	natstest.Run(t, func(t *testing.T) {
		ctx, st := t.Context(), storetest.New(t)
		const last = 12
		gone := []uint64{1, 2, 5, 7, 8, 9, 11, 12}
		for seq := uint64(1); seq <= last; seq++ {
			check(t, st.Objects.Put(ctx, "acme", fmt.Sprint(seq), 0, []byte("x")))
		}
		for _, seq := range gone {
			check(t, st.Objects.Discard(ctx, "acme", fmt.Sprint(seq)))
		}
		for _, mostListed := range []int{0, 100} {
			folder := scrub.NewFolder("")
			folder.ListAtMost(mostListed)
			deleted, err := scrub.DeletedFrom(folder, ctx, st.Conn, store.ObjectStream)
			check(t, err)
			for seq := uint64(1); seq <= last+2; seq++ {
				if got, err := deleted(seq); err != nil || got != slices.Contains(gone, seq) {
					t.Errorf("listing at most %d, message %d: %v, %v", mostListed, seq, got, err)
				}
			}
		}
	})
}

func TestAnotherProcessTakesOverFromASilentOne(t *testing.T) {
	natstest.Run(t, func(t *testing.T) {
		ctx, st := t.Context(), storetest.New(t)
		_, err := st.JS.Publish(ctx, "$KV."+store.KeyBucket+".scrub", []byte(`{"asked":1,"runner":"dead","beat":7}`))
		check(t, err)
		queue := scrub.Start(st.Store, storetest.Log(t))
		defer queue.Close()
		if done, err := queue.Wait(ctx, 1, 25*time.Second); done || err != nil {
			t.Fatalf("within the other's lease: %v, %v", done, err)
		}
		if done, err := queue.Wait(ctx, 1, 25*time.Second); !done || err != nil {
			t.Fatalf("after the other's lease: %v, %v", done, err)
		}
		if _, err := queue.Wait(ctx, 2, 0); err == nil {
			t.Error("a ticket that was never given is accepted")
		}
	})
}

func TestASingleServerOfAnotherOwnerIsOutOfReach(t *testing.T) {
	ctx := t.Context()
	conn, err := nats.Connect("", nats.InProcessServer(natstest.Start(t)))
	check(t, err)
	defer conn.Close()
	check(t, store.Create(ctx, conn, store.Layout{}))
	st, err := store.Open(ctx, conn)
	check(t, err)
	defer st.Close()
	check(t, st.Objects.Put(ctx, "acme", "gone", 0, []byte("x")))
	check(t, st.Objects.Remove(ctx, "acme", "gone"))
	queue := scrub.Start(st, storetest.Log(t))
	defer queue.Close()
	if err := scrubNow(ctx, queue); !errors.Is(err, scrub.ErrOutOfReach) {
		t.Errorf("got %v", err)
	}
}
