package store_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	innerv1 "github.com/sluice-run/sluice/internal/proto/sluice/inner/v1"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/internal/testutil/natstest"
	"github.com/sluice-run/sluice/internal/testutil/storetest"
)

func increment(record *innerv1.SessionRecord) (*innerv1.SessionRecord, error) {
	return &innerv1.SessionRecord{Started: record.GetStarted() + 1}, nil
}

func remove(*innerv1.SessionRecord) (*innerv1.SessionRecord, error) { return nil, nil }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAnUpdateRecognisesItsOwnWriteAfterALostAcknowledgement(t *testing.T) {
	natstest.Run(t, func(t *testing.T) {
		st := storetest.New(t)
		st.Link.DropNextAck("$KV.")
		written, err := st.Sessions.Update(t.Context(), "acme", "s", increment)
		check(t, err)
		record, revision, err := st.Sessions.Get(t.Context(), "acme", "s")
		if err != nil || record.Started != 1 || revision != written {
			t.Errorf("wrote revision %d, and read %v at %d, %v", written, record, revision, err)
		}
	})
}

func TestAnUpdateDoesNotTakeAnEqualWriteForItsOwn(t *testing.T) {
	natstest.Run(t, func(t *testing.T) {
		st := storetest.New(t)
		rival := st.Join()
		_, err := st.Sessions.Update(t.Context(), "acme", "s", func(record *innerv1.SessionRecord) (*innerv1.SessionRecord, error) {
			if record == nil {
				_, err := rival.Sessions.Update(t.Context(), "acme", "s", increment)
				check(t, err)
				st.Link.DropNextAck("$KV.") // The answer that is lost is a conflict.
			}
			return increment(record)
		})
		check(t, err)
		if record, _, err := st.Sessions.Get(t.Context(), "acme", "s"); err != nil || record.Started != 2 {
			t.Errorf("after two increments: %v, %v", record, err)
		}
	})
}

func TestCompactForgetsOnlyOldDeletions(t *testing.T) {
	natstest.Run(t, func(t *testing.T) {
		st := storetest.New(t)
		update := func(name string, change func(*innerv1.SessionRecord) (*innerv1.SessionRecord, error)) {
			_, err := st.Sessions.Update(t.Context(), "acme", name, change)
			check(t, err)
		}
		update("live", increment)
		update("old", remove)
		natstest.Advance(2 * time.Minute)
		update("recent", remove)
		natstest.Advance(29 * time.Minute)
		check(t, st.Sessions.Compact(t.Context()))
		for name, kept := range map[string]bool{"live": true, "old": false, "recent": true} {
			if _, revision, err := st.Sessions.Get(t.Context(), "acme", name); err != nil || (revision != 0) != kept {
				t.Errorf("%s has revision %d, %v", name, revision, err)
			}
		}
	})
}

func TestAnObjectIsWholeWhicheverAcknowledgementIsLost(t *testing.T) {
	natstest.Run(t, func(t *testing.T) {
		st := storetest.New(t)
		content := strings.Repeat("x", store.ChunkSize+1)
		for i, name := range []string{"first-chunk", "second-chunk", "seal"} {
			dropped := st.Link.DropNthAck(i+1, "sluice.object.")
			_, err := st.Objects.Write(t.Context(), "acme", name, strings.NewReader(content))
			read, readErr := st.Objects.ReadAll(t.Context(), "acme", name)
			if err := errors.Join(err, readErr); err != nil || string(read) != content || dropped() == "" {
				t.Errorf("%s: read %d bytes after losing %q: %v", name, len(read), dropped(), err)
			}
		}
	})
}

func TestARevisionIsSetOnceThoughItsAcknowledgementIsLost(t *testing.T) {
	natstest.Run(t, func(t *testing.T) {
		st := storetest.New(t)
		st.Link.DropNextAck("$KV.")
		check(t, st.Registry.Set(t.Context(), store.KindPolicy, store.PolicyLive, store.Revision{Digest: "sha256:1", Time: time.Now()}))
		if history := st.Registry.History(store.KindPolicy, store.PolicyLive); len(history) != 1 {
			t.Errorf("got %v", history)
		}
	})
}

func TestASilentWorkerIsDownAfterFourHeartbeats(t *testing.T) {
	natstest.Run(t, func(t *testing.T) {
		st := storetest.New(t)
		check(t, st.Workers.Announce(t.Context(), store.Worker{ID: "1", Backends: []store.Backend{{Name: "gvisor", Up: true}}}))
		natstest.Advance(4*store.Heartbeat - time.Millisecond)
		if !st.Workers.Alive("gvisor") {
			t.Error("it is down too soon")
		}
		natstest.Advance(time.Millisecond)
		if backends := st.Workers.Backends(); st.Workers.Alive("gvisor") || len(backends) != 1 || backends[0].Up {
			t.Errorf("its back end should be listed, and down: %v", backends)
		}
	})
}

func TestAMirrorCatchesUpAfterAnOutage(t *testing.T) {
	natstest.Run(t, func(t *testing.T) {
		st := storetest.New(t)
		other := st.Join()
		other.Link.Cut()
		check(t, st.Workers.Announce(t.Context(), store.Worker{ID: "1"}))
		natstest.Advance(time.Minute)
		if other.Workers.InTouch() != 0 {
			t.Error("a mirror that is cut off claims to be current")
		}
		other.Link.Restore()
		natstest.Advance(10 * time.Second)
		if inTouch := other.Workers.InTouch(); len(other.Workers.All()) != 1 || inTouch == 0 || inTouch > 10*time.Second {
			t.Errorf("it has %v, and has been in touch for %s", other.Workers.All(), inTouch)
		}
	})
}
