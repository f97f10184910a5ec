package store_test

import (
	"errors"
	"maps"
	"testing"

	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/internal/testutil/natstest"
	"github.com/sluice-run/sluice/internal/testutil/storetest"
)

func TestAnErasableValueIsWrittenOnceUntilItIsDeleted(t *testing.T) {
	natstest.Run(t, func(t *testing.T) {
		ctx, values := t.Context(), storetest.New(t).Erasable()
		create := func(key, value, want string) {
			t.Helper()
			if got, err := values.Create(ctx, key, []byte(value)); err != nil || string(got) != want {
				t.Fatalf("creating %s gave %q, %v; want %q", key, got, err, want)
			}
		}
		create("user.a", "Ann", "Ann")
		create("user.a", "Other", "Ann")
		create("user.b", "Bob", "Bob")
		create("else.c", "Cy", "Cy")
		if err := values.Delete(ctx, "user.a"); err != nil {
			t.Fatal(err)
		}
		if _, err := values.Get(ctx, "user.a"); !errors.Is(err, store.ErrNotFound) {
			t.Fatalf("a deleted key gives %v", err)
		}
		create("user.a", "New", "New")
		got := map[string]string{}
		err := values.Each(ctx, "user.*", func(key string, value []byte) error {
			got[key] = string(value)
			return nil
		})
		if want := map[string]string{"user.a": "New", "user.b": "Bob"}; err != nil || !maps.Equal(got, want) {
			t.Errorf("got %v, %v", got, err)
		}
	})
}
