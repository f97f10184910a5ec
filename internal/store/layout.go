package store

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/sluice-run/sluice/pipeline"
	"github.com/sluice-run/sluice/proto/wire"
)

// Streams describes every stream and bucket, except for storage and replicas. Each comes before those that
// it refers to, so that a backup taken in this order has no dangling reference.
func Streams() []jetstream.StreamConfig {
	journal := pipeline.JournalConfig()
	journal.MaxConsumers = 100_000 // An active tenant has a queue for each step, and the server's default is 1,000.
	return []jetstream.StreamConfig{
		{Name: AuditStream, Subjects: []string{AuditSubject}, DenyDelete: true},
		bucket(ErasableBucket, 0),
		bucket(QuotaBucket, 32*24*time.Hour),
		pipeline.MarkConfig(),
		journal,
		{Name: EventStream, Subjects: []string{eventSubject("*", "*")}, RePublish: &jetstream.RePublish{
			Source: eventSubject("*", "*"), Destination: wire.EventSubject("{{wildcard(1)}}", "{{wildcard(2)}}"),
		}},
		{Name: ObjectStream, Subjects: []string{"sluice.object.>"}},
		mirroredBucket(SessionBucket, 0),
		{Name: ImageStream, Subjects: []string{ImagePrefix + ".>"}},
		{Name: VolumeStream, Subjects: []string{VolumePrefix + ".>"}},
		mirroredBucket(RegistryBucket, 0),
		{Name: BlobStream, Subjects: []string{"sluice.blob.>"}},
		mirroredBucket(WorkerBucket, workerMemory),
		bucket(KeyBucket, 0),
	}
}

// bucket is a key-value bucket as the client library makes one, but without direct
// reads: any replica answers those, and may be behind.
func bucket(name string, ttl time.Duration) jetstream.StreamConfig {
	return jetstream.StreamConfig{
		Name: "KV_" + name, Subjects: []string{keyPrefix(name) + ">"}, MaxMsgsPerSubject: 1, MaxAge: ttl,
		AllowRollup: true, DenyDelete: true, Discard: jetstream.DiscardNew,
	}
}

func mirroredBucket(name string, ttl time.Duration) jetstream.StreamConfig {
	config := bucket(name, ttl)
	config.RePublish = &jetstream.RePublish{Source: config.Subjects[0], Destination: ChangeSubject(name)}
	return config
}

// Layout says how the streams are kept.
type Layout struct {
	// Replicas is, if zero, three on a cluster and otherwise one.
	Replicas int
	// Memory keeps nothing on disk, for a single run with no server.
	Memory bool
}

// Copies returns how many copies of each stream there are to be on a connection's servers.
func (l Layout) Copies(conn *nats.Conn) int {
	if l.Replicas == 0 && Clustered(conn) {
		return 3
	}
	return max(l.Replicas, 1)
}

const formatKey = "sluice_format"

// Create makes the streams and buckets that are missing, and adds the replicas that
// are. It refuses data that a newer Sluice has written.
func Create(ctx context.Context, conn *nats.Conn, layout Layout) error {
	js, err := JetStream(conn)
	if err != nil {
		return err
	}
	if err := CreateStreams(ctx, js, layout, Streams()); err != nil {
		return err
	}
	return createFingerprintKey(ctx, js)
}

// CreateStreams is the part of [Create] that makes some of the [Streams].
func CreateStreams(ctx context.Context, js jetstream.JetStream, layout Layout, streams []jetstream.StreamConfig) error {
	var group errgroup.Group
	for _, config := range streams {
		config.Replicas, config.Metadata = layout.Copies(js.Conn()), map[string]string{formatKey: strconv.Itoa(pipeline.Format)}
		if layout.Memory {
			config.Storage = jetstream.MemoryStorage
		}
		group.Go(func() error { return createStream(ctx, js, config) })
	}
	return group.Wait()
}

func createStream(ctx context.Context, js jetstream.JetStream, config jetstream.StreamConfig) error {
	stream, err := js.Stream(ctx, config.Name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		stream, err = js.CreateStream(ctx, config)
	}
	if err != nil {
		return fmt.Errorf("creating stream %s: %w", config.Name, err)
	}
	stored := stream.CachedInfo().Config
	if err := CheckFormat(stored); err != nil {
		return err
	}
	if stored.Replicas >= config.Replicas && stored.Metadata[formatKey] == config.Metadata[formatKey] {
		return nil
	}
	// With the format raised, an earlier release refuses what this one is about to write.
	stored.Replicas, stored.Metadata = max(stored.Replicas, config.Replicas), config.Metadata
	if _, err := js.UpdateStream(ctx, stored); err != nil {
		return fmt.Errorf("giving stream %s format %d and %d replicas: %w", config.Name, pipeline.Format, stored.Replicas, err)
	}
	return nil
}

// CheckFormat refuses a stream that a newer Sluice has written.
func CheckFormat(config jetstream.StreamConfig) error {
	if format, _ := strconv.Atoi(config.Metadata[formatKey]); format > pipeline.Format {
		return fmt.Errorf("stream %s has format %d, and this Sluice reads up to %d: upgrade it", config.Name, format, pipeline.Format)
	}
	return nil
}

// CheckServer refuses a NATS server that cannot carry Sluice's messages, or that would
// ignore the condition on which a journal entry is written.
func CheckServer(version string, maxPayload int64) error {
	const leastPayload = 1 << 20
	var major, minor int
	if _, err := fmt.Sscanf(version, "%d.%d", &major, &minor); err != nil || major < 2 || (major == 2 && minor < 12) {
		return fmt.Errorf("its version is %s, and Sluice needs 2.12 or later", version)
	}
	if maxPayload < leastPayload {
		return fmt.Errorf("its max_payload is %d bytes, and Sluice needs %d: set `max_payload: 8MB`", maxPayload, leastPayload)
	}
	return nil
}
