package volumes_test

import (
	"errors"
	"testing"

	innerv1 "github.com/sluice-run/sluice/internal/proto/sluice/inner/v1"
	"github.com/sluice-run/sluice/internal/refusal"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/internal/testutil/natstest"
	"github.com/sluice-run/sluice/internal/testutil/storetest"
	"github.com/sluice-run/sluice/internal/volumes"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/sandboxes"
)

func content(listing string) *innerv1.VolumeContent {
	return &innerv1.VolumeContent{Listing: &innerv1.ImagePart{Name: listing}}
}

func acquire(t *testing.T, st *store.Store, worker string) *volumes.Lease {
	t.Helper()
	lease := volumes.NewLease(st, "acme", "v", worker, worker)
	if _, err := lease.Acquire(t.Context(), new(sluicev1.VolumeWriter), "ann", 1); err != nil {
		t.Fatal(err)
	}
	return lease
}

func TestACommitIsFencedByItsLease(t *testing.T) {
	natstest.Run(t, func(t *testing.T) {
		st := storetest.New(t).Store
		ctx, old := t.Context(), acquire(t, st, "old")
		for range 2 { // The second stands for a try after a lost acknowledgement.
			if volume, err := old.Commit(ctx, nil, content("first"), sandboxes.Extent{}); err != nil || volume.Version != 1 {
				t.Fatalf("got %v, %v", volume, err)
			}
		}
		reconciler := volumes.Reconciler{Store: st}
		deaths := func() func(string) bool { return func(worker string) bool { return worker == "old" } }
		if err := reconciler.FreeLeases(ctx, deaths); err != nil {
			t.Fatal(err)
		}
		isFenced := func() {
			t.Helper()
			_, err := old.Commit(ctx, content("first"), content("stale"), sandboxes.Extent{})
			if refused, ok := errors.AsType[*refusal.Error](err); !ok || refused.Rule != volumes.RuleLease {
				t.Errorf("the old writer's commit: %v", err)
			}
		}
		isFenced()
		next := acquire(t, st, "next")
		isFenced()
		if err := errors.Join(old.Release(ctx), reconciler.FreeLeases(ctx, deaths)); err != nil {
			t.Fatal(err)
		}
		if volume, err := next.Commit(ctx, content("first"), content("second"), sandboxes.Extent{}); err != nil || volume.Version != 2 {
			t.Errorf("the next writer's commit: %v, %v", volume, err)
		}
	})
}
