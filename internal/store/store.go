// Package store is everything that Sluice keeps in JetStream besides the
// journal: events, objects, blobs and the registry. It may import the contract
// and pipeline, and knows no stage.
package store

import (
	"context"
	"crypto/rand"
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

// The names of streams and buckets.
const (
	EventStream    = "SLUICE_EVENTS"
	ObjectStream   = "SLUICE_OBJECTS"
	BlobStream     = "SLUICE_BLOBS"
	AuditStream    = "SLUICE_AUDIT"
	RegistryBucket = "SLUICE_REGISTRY"
	WorkerBucket   = "SLUICE_WORKERS"
	QuotaBucket    = "SLUICE_QUOTAS"
	KeyBucket      = "SLUICE_KEYS"
)

// AuditSubject is where pages of the audit log are stored.
const AuditSubject = "sluice.audit"

// ErrNotFound means that the thing is not stored, or no longer.
var ErrNotFound = pipeline.ErrNotFound

// A Store is one connection's view of what is stored.
type Store struct {
	Conn    *nats.Conn
	JS      jetstream.JetStream
	Journal *pipeline.Journal
	Events  *Events
	// Objects holds tenants' uploads and artifacts, each tenant in a space of its own.
	Objects *Chunks
	// Blobs holds policy bundles, plugins and templates by digest.
	Blobs    *Chunks
	Registry *Registry
	Workers  *Workers
}

// Open opens what [Create] has made. Close the result before the connection.
func Open(ctx context.Context, conn *nats.Conn) (*Store, error) {
	js, err := jetstream.New(conn)
	if err != nil {
		return nil, err
	}
	s := &Store{Conn: conn, JS: js}
	if s.Journal, err = pipeline.OpenJournal(ctx, js); err != nil {
		return nil, err
	}
	s.Events = &Events{lazy(js, EventStream)}
	s.Objects = &Chunks{lazy(js, ObjectStream), "sluice.object"}
	s.Blobs = &Chunks{lazy(js, BlobStream), "sluice.blob"}
	registry, err := openMirror(ctx, js, RegistryBucket)
	if err != nil {
		return nil, err
	}
	s.Registry = &Registry{registry}
	workers, err := openMirror(ctx, js, WorkerBucket)
	if err != nil {
		registry.close()
		return nil, err
	}
	s.Workers = &Workers{workers}
	return s, nil
}

// Close stops following the registry.
func (s *Store) Close() {
	s.Registry.close()
	s.Workers.close()
}

// Layout says how the streams are kept.
type Layout struct {
	Replicas int
	// Memory keeps nothing on disk, for a single run with no server.
	Memory bool
}

const formatKey = "sluice_format"

// Create makes the streams and buckets that are missing. It refuses data that a
// newer Sluice has written.
func Create(ctx context.Context, conn *nats.Conn, layout Layout) error {
	js, err := jetstream.New(conn)
	if err != nil {
		return err
	}
	storage := jetstream.FileStorage
	if layout.Memory {
		storage = jetstream.MemoryStorage
	}
	metadata := map[string]string{formatKey: strconv.Itoa(pipeline.Format)}
	var group errgroup.Group
	for _, config := range []jetstream.StreamConfig{
		pipeline.JournalConfig(),
		{Name: EventStream, Subjects: []string{eventSubject("*", "*")}, RePublish: &jetstream.RePublish{
			Source: eventSubject("*", "*"), Destination: wire.EventSubject("{{wildcard(1)}}", "{{wildcard(2)}}"),
		}},
		{Name: ObjectStream, Subjects: []string{"sluice.object.>"}},
		{Name: BlobStream, Subjects: []string{"sluice.blob.>"}},
		{Name: AuditStream, Subjects: []string{AuditSubject}, DenyDelete: true},
	} {
		config.Storage, config.Replicas, config.Metadata = storage, layout.Replicas, metadata
		group.Go(func() error { return createStream(ctx, js, config) })
	}
	for _, config := range []jetstream.KeyValueConfig{
		{Bucket: RegistryBucket},
		{Bucket: WorkerBucket, TTL: workerMemory},
		{Bucket: QuotaBucket, TTL: 32 * 24 * time.Hour},
		{Bucket: KeyBucket},
	} {
		config.Storage, config.Replicas = storage, layout.Replicas
		group.Go(func() error {
			if _, err := js.CreateKeyValue(ctx, config); err != nil && !errors.Is(err, jetstream.ErrBucketExists) {
				return fmt.Errorf("creating bucket %s: %w", config.Bucket, err)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return createFingerprintKey(ctx, js)
}

func createStream(ctx context.Context, js jetstream.JetStream, config jetstream.StreamConfig) error {
	stream, err := js.Stream(ctx, config.Name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		stream, err = js.CreateStream(ctx, config)
	}
	if err != nil {
		return fmt.Errorf("creating stream %s: %w", config.Name, err)
	}
	if format, _ := strconv.Atoi(stream.CachedInfo().Config.Metadata[formatKey]); format > pipeline.Format {
		return fmt.Errorf("stream %s has format %d, and this Sluice reads up to %d: upgrade it", config.Name, format, pipeline.Format)
	}
	return nil
}

const fingerprintKey = "fingerprint"

func createFingerprintKey(ctx context.Context, js jetstream.JetStream) error {
	keys, err := js.KeyValue(ctx, KeyBucket)
	if err != nil {
		return err
	}
	if _, err := keys.Create(ctx, fingerprintKey, []byte(rand.Text()+rand.Text())); err != nil && !IsConflict(err) {
		return fmt.Errorf("creating the fingerprint key: %w", err)
	}
	return nil
}

// FingerprintKey returns the key under which DLP fingerprints a value.
func (s *Store) FingerprintKey(ctx context.Context) ([]byte, error) {
	keys, err := s.JS.KeyValue(ctx, KeyBucket)
	if err != nil {
		return nil, fmt.Errorf("opening bucket %s: %w", KeyBucket, err)
	}
	entry, err := keys.Get(ctx, fingerprintKey)
	if err != nil {
		return nil, fmt.Errorf("reading the fingerprint key: %w", err)
	}
	return entry.Value(), nil
}

// IsConflict reports whether a compare-and-set lost.
func IsConflict(err error) bool {
	var api *jetstream.APIError
	return errors.As(err, &api) && (api.ErrorCode == jetstream.JSErrCodeStreamWrongLastSequence ||
		api.ErrorCode == jetstream.JSErrCodeStreamWrongLastSequenceConstant)
}
