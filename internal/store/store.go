// Package store is everything that Sluice keeps in JetStream besides the journal: events, objects, blobs,
// sessions, workers and the registry.
package store

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	innerv1 "github.com/sluice-run/sluice/internal/proto/sluice/inner/v1"
	"github.com/sluice-run/sluice/pipeline"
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
	Blobs     *Chunks
	Registry  *Registry
	Workers   *Workers
	Sessions  Table[*innerv1.SessionRecord]
	Snapshots Table[*innerv1.SnapshotRecord]
	// Images holds saved sandboxes, each tenant's in a space of its own.
	Images *Chunks
	// Volumes holds their records, and VolumeFiles their objects, each tenant's in a space of its own.
	Volumes     Table[*innerv1.VolumeRecord]
	VolumeFiles *Chunks
	// Space says whether a tenant may store more.
	Space  *Space
	Losses Losses
}

// Open opens what [Create] has made. Close the result before the connection.
func Open(ctx context.Context, conn *nats.Conn) (*Store, error) {
	js, err := newRetrying(conn)
	if err != nil {
		return nil, err
	}
	s := &Store{Conn: conn, JS: js, Space: newSpace(conn, js.writes)}
	if s.Journal, err = pipeline.OpenJournal(ctx, js); err != nil {
		return nil, err
	}
	s.Events = &Events{lazy(js, EventStream)}
	s.Objects = &Chunks{Stream: lazy(js, ObjectStream), prefix: "sluice.object", room: s.Space, purpose: ForWork}
	s.Blobs = &Chunks{Stream: lazy(js, BlobStream), prefix: "sluice.blob"}
	s.openSessions()
	s.openVolumes()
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
	s.Workers = &Workers{mirror: workers}
	js.established.Store(true)
	return s, nil
}

// Close stops following the registry.
func (s *Store) Close() {
	s.Registry.close()
	s.Workers.close()
	s.Sessions.bucket.close()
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

// Headroom is what a message needs besides its body.
const Headroom = 4 << 10
