// Package scrub removes deleted messages from the NATS servers' disks.
//
// A delete only marks a message. Its bytes stay in a block file, and on a cluster in each node's Raft log as well. A
// scrub covers all that was deleted before it began, by anyone and for any reason. On the embedded server it
// overwrites those messages (folder.go). On a cluster it replaces every replica (replicas.go).
package scrub

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/pipeline"
)

// Account is the NATS account that has the streams.
const Account = "SLUICE"

// ErrOutOfReach means that this NATS server cannot be scrubbed, now or later.
var ErrOutOfReach = errors.New("a single NATS server that Sluice does not embed cannot be made to rewrite its files: " +
	"back it up, restore into an empty store, and remove the old one")

// streams lists the streams that can hold a tenant's content or a user's name. A new stream counts unless it is named here.
func streams() (names []string) {
	impersonal := []string{
		store.AuditStream, store.BlobStream, pipeline.MarkStream,
		"KV_" + store.RegistryBucket, "KV_" + store.WorkerBucket, "KV_" + store.KeyBucket,
	}
	for _, config := range store.Streams() {
		if !slices.Contains(impersonal, config.Name) {
			names = append(names, config.Name)
		}
	}
	return names
}

// A tally changes whenever a message of its stream is deleted.
type tally struct {
	Created int64  `json:"created"`
	Deleted uint64 `json:"deleted"`
}

// scrubStream scrubs a stream, unless nothing has been deleted from it since it had the tally last.
func scrubStream(ctx context.Context, js jetstream.JetStream, name string, last tally, nodes []string) (tally, error) {
	stream, err := js.Stream(ctx, name)
	if err != nil {
		return last, err
	}
	info := stream.CachedInfo()
	now := tally{info.Created.UnixNano(), info.State.LastSeq - info.State.Msgs}
	switch {
	case now == last || now.Deleted == 0 || info.Config.Storage == jetstream.MemoryStorage:
		return last, nil
	case nodes != nil:
		err = rebuild{js, name, nodes}.run(ctx)
	case store.Embedded(js.Conn()):
		err = scrubFolder(ctx, js.Conn(), name)
	default:
		return last, ErrOutOfReach
	}
	if err != nil {
		return last, fmt.Errorf("scrubbing %s: %w", name, err)
	}
	return now, nil
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(d):
		return nil
	}
}
