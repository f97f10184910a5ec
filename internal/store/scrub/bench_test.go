package scrub_test

import (
	"crypto/rand"
	"fmt"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/sluice-run/sluice/internal/nats/broker"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/internal/store/scrub"
	"github.com/sluice-run/sluice/internal/testutil/clustertest"
	"github.com/sluice-run/sluice/internal/testutil/storetest"
	"github.com/sluice-run/sluice/internal/testutil/testenv"
)

// BenchmarkScrub times the scrub of one deleted message among 256 MB of others.
func BenchmarkScrub(b *testing.B) {
	b.Run("embedded", func(b *testing.B) {
		st, stop := embed(b, b.TempDir())
		defer stop()
		timeScrub(b, st)
	})
	b.Run("cluster", func(b *testing.B) {
		conn, err := clustertest.Start(b).Remote.Connect(broker.Admission, nats.MaxReconnects(-1))
		check(b, err)
		defer conn.Close()
		testenv.Await(b, patience, "the streams", func() bool { return store.Create(b.Context(), conn, store.Layout{}) == nil })
		st, err := store.Open(b.Context(), conn)
		check(b, err)
		defer st.Close()
		timeScrub(b, st)
	})
}

func timeScrub(b *testing.B, st *store.Store) {
	const chunks = 256 << 20 / store.ChunkSize
	chunk := make([]byte, store.ChunkSize)
	rand.Read(chunk)
	for i := range chunks {
		check(b, st.Objects.Put(b.Context(), "acme", fmt.Sprint(i), 0, chunk))
	}
	queue := scrub.Start(st, storetest.Log(b))
	defer queue.Close()
	for i := 0; b.Loop(); i++ {
		check(b, st.Objects.Remove(b.Context(), "acme", fmt.Sprint(1+2*i%(chunks-2))))
		check(b, scrubNow(b.Context(), queue))
	}
}
