package store

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"google.golang.org/protobuf/proto"

	innerv1 "github.com/sluice-run/sluice/internal/proto/sluice/inner/v1"
)

// Where sessions and snapshots are kept.
const (
	SessionBucket = "SLUICE_SESSIONS"
	// ImageStream holds saved sandboxes, encrypted. No client's operation reads it.
	ImageStream = "SLUICE_IMAGES"
	ImagePrefix = "sluice.image"
)

// BackupSubject is where a backup says, every [BackupBeat], that it is under way. Sessions replace their images all
// the time, and one whose record has been copied must stay until it has been copied too.
const (
	BackupSubject = "sluice.backup.running"
	BackupBeat    = 5 * time.Second
)

// A Table holds one kind of record of the session bucket, by tenant and name.
type Table[R proto.Message] struct {
	bucket *sessionBucket
	kind   string
}

// A Row is a record and its key.
type Row[R proto.Message] struct {
	Tenant, Name string
	Record       R
}

// sessionBucket is mirrored only by a process that lists it, since each turn changes it.
type sessionBucket struct {
	*Stream
	following sync.Mutex
	mirror    *mirror
}

func (s *Store) openSessions() {
	bucket := &sessionBucket{Stream: s.Stream("KV_" + SessionBucket)}
	s.Sessions = Table[*innerv1.SessionRecord]{bucket, "session."}
	s.Snapshots = Table[*innerv1.SnapshotRecord]{bucket, "snapshot."}
	s.Images = &Chunks{Stream: s.Stream(ImageStream), prefix: ImagePrefix, room: s.Space, purpose: ForPause}
}

func (b *sessionBucket) follow(ctx context.Context) (_ *mirror, err error) {
	b.following.Lock()
	defer b.following.Unlock()
	if b.mirror == nil {
		b.mirror, err = openMirror(ctx, b.js, SessionBucket)
	}
	return b.mirror, err
}

func (b *sessionBucket) close() {
	b.following.Lock()
	defer b.following.Unlock()
	if b.mirror != nil {
		b.mirror.close()
	}
}

func (s Table[R]) subject(tenant, name string) string {
	return keyPrefix(SessionBucket) + s.kind + tenant + "." + name
}

// Get returns a record, which is nil if there is none, and its revision.
func (s Table[R]) Get(ctx context.Context, tenant, name string) (record R, revision uint64, err error) {
	record, msg, err := s.read(ctx, tenant, name)
	return record, msg.Sequence, err
}

// read also returns the message that holds the record, or an empty one.
func (s Table[R]) read(ctx context.Context, tenant, name string) (record R, _ *jetstream.RawStreamMsg, err error) {
	msg, err := s.bucket.Last(ctx, s.subject(tenant, name))
	switch {
	case errors.Is(err, ErrNotFound):
		return record, new(jetstream.RawStreamMsg), nil
	case err != nil:
		return record, new(jetstream.RawStreamMsg), fmt.Errorf("reading bucket %s: %w", SessionBucket, err)
	case len(msg.Data) == 0:
		return record, msg, nil
	}
	record, err = s.decode(msg.Data)
	return record, msg, err
}

func (Table[R]) decode(data []byte) (record R, err error) {
	record, _ = record.ProtoReflect().New().Interface().(R)
	return record, proto.Unmarshal(data, record)
}

// writeHeader holds a random id, by which an update knows its own write after a lost acknowledgement.
const writeHeader = "Sluice-Write"

// Update stores what change makes of a record, and starts again if another writer
// comes between. Nil stands for no record, both ways. An error from change is
// returned, and nothing is written.
//
// If an acknowledgement is lost and another writer then builds on the write, change
// is called with a record that already has its effect. It must not apply it twice.
func (s Table[R]) Update(ctx context.Context, tenant, name string, change func(R) (R, error)) (revision uint64, err error) {
	writeID := rand.Text()
	for {
		record, stored, err := s.read(ctx, tenant, name)
		if err != nil {
			return 0, err
		}
		if stored.Header.Get(writeHeader) == writeID {
			return stored.Sequence, nil
		}
		if record, err = change(record); err != nil {
			return 0, err
		}
		msg := nats.NewMsg(s.subject(tenant, name))
		if msg.Data, err = proto.Marshal(record); err != nil {
			return 0, err
		}
		msg.Header.Set(writeHeader, writeID)
		if len(msg.Data) == 0 {
			msg.Header.Set("KV-Operation", "DEL")
		}
		ack, err := s.bucket.js.PublishMsg(ctx, msg, jetstream.WithExpectLastSequencePerSubject(stored.Sequence))
		if err == nil {
			return ack.Sequence, nil
		}
		if !IsConflict(err) {
			return 0, fmt.Errorf("writing to bucket %s: %w", SessionBucket, err)
		}
	}
}

// List returns a tenant's records, or with "" every tenant's, in no order. It
// shows every write that was acknowledged before the call.
func (s Table[R]) List(ctx context.Context, tenant string) (all []Row[R], err error) {
	mirror, err := s.bucket.follow(ctx)
	if err != nil {
		return nil, err
	}
	last, err := s.bucket.Last(ctx, keyPrefix(SessionBucket)+">")
	if err == nil {
		err = mirror.await(ctx, last.Sequence)
	}
	if err != nil && !errors.Is(err, ErrNotFound) {
		return nil, err
	}
	if tenant != "" {
		tenant += "."
	}
	for key, value := range mirror.under(s.kind + tenant) {
		var item Row[R]
		item.Tenant, item.Name, _ = strings.Cut(tenant+key, ".")
		if item.Record, err = s.decode(value.data); err != nil {
			return nil, err
		}
		all = append(all, item)
	}
	return all, nil
}

// Compact forgets the records that were deleted more than half an hour ago.
func (s Table[R]) Compact(ctx context.Context) error {
	for seq := uint64(1); ; seq++ {
		msg, err := s.bucket.Next(ctx, ">", seq)
		if errors.Is(err, ErrNotFound) || (err == nil && time.Since(msg.Time) < 30*time.Minute) {
			return nil
		}
		if err == nil && len(msg.Data) == 0 {
			err = s.bucket.Purge(ctx, msg.Subject, msg.Sequence+1)
		}
		if err != nil {
			return err
		}
		seq = msg.Sequence
	}
}

// For returns the same chunks, whose writes count as being for another purpose.
func (c *Chunks) For(purpose Purpose) *Chunks {
	other := *c
	other.purpose = purpose
	return &other
}

// Names lists the objects that have been begun, complete or not, by space.
func (c *Chunks) Names(ctx context.Context) (map[string][]string, error) {
	return c.namesWith(ctx, c.chunkSubject("*", "*", 0))
}

// Remnants lists, by space, the objects that were removed while they were being written, and so lack their start.
// It reads the subject of every chunk.
func (c *Chunks) Remnants(ctx context.Context) (map[string][]string, error) {
	all, err := c.namesWith(ctx, c.subject("*", "*", "*"))
	if err != nil {
		return nil, err
	}
	whole, err := c.Names(ctx)
	if err != nil {
		return nil, err
	}
	for space, names := range all {
		all[space] = slices.DeleteFunc(names, func(name string) bool {
			_, isWhole := slices.BinarySearch(whole[space], name)
			return isWhole
		})
	}
	return all, nil
}

// namesWith returns the sorted names of the objects that have a subject which matches a filter.
func (c *Chunks) namesWith(ctx context.Context, filter string) (map[string][]string, error) {
	stream, err := c.js.Stream(ctx, c.name)
	if err != nil {
		return nil, err
	}
	info, err := stream.Info(ctx, jetstream.WithSubjectFilter(filter))
	if err != nil {
		return nil, err
	}
	names := map[string][]string{}
	for subject := range info.State.Subjects {
		parts := strings.Split(strings.TrimPrefix(subject, c.prefix+"."), ".")
		names[parts[0]] = append(names[parts[0]], parts[1])
	}
	for space := range names {
		slices.Sort(names[space])
		names[space] = slices.Compact(names[space])
	}
	return names, nil
}
