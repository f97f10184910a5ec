package store

import (
	"context"
	"strings"

	innerv1 "github.com/sluice-run/sluice/internal/proto/sluice/inner/v1"
)

// VolumeStream holds the files of volumes, encrypted. No client's operation reads it. Their records are in [SessionBucket].
const (
	VolumeStream = "SLUICE_VOLUMES"
	VolumePrefix = "sluice.volume"
)

func (s *Store) openVolumes() {
	s.Volumes = Table[*innerv1.VolumeRecord]{s.Sessions.bucket, "volume."}
	s.VolumeFiles = &Chunks{Stream: s.Stream(VolumeStream), prefix: VolumePrefix, room: s.Space, purpose: ForWork}
}

// Count returns how many records a tenant has, or any number below limit if it has fewer than that. Unlike
// [Table.List], it needs no right but to read.
func (s Table[R]) Count(ctx context.Context, tenant string, limit int) (int, error) {
	subjects, err := s.bucket.Subjects(ctx, s.subject(tenant, "*"))
	count := len(subjects)
	for _, subject := range subjects { // A record that was deleted keeps its subject for a while.
		if count < limit {
			break
		}
		_, msg, err := s.read(ctx, tenant, strings.TrimPrefix(subject, s.subject(tenant, "")))
		if err != nil {
			return 0, err
		}
		if len(msg.Data) == 0 {
			count--
		}
	}
	return count, err
}

const tagPart = "tag-"

// Tag adds words to an object that holds nothing else. [Chunks.Names] lists it, and it is removed as any other is.
func (c *Chunks) Tag(ctx context.Context, space, name string, tags []string) error {
	err := c.Put(ctx, space, name, 0, []byte(tagPart))
	for _, tag := range tags {
		if err == nil {
			err = c.writeOnce(ctx, c.subject(space, name, tagPart+tag), nil)
		}
	}
	return err
}

// Tags returns the words that [Chunks.Tag] has added to an object.
func (c *Chunks) Tags(ctx context.Context, space, name string) (tags []string, err error) {
	subjects, err := c.Subjects(ctx, c.subject(space, name, "*"))
	for _, subject := range subjects {
		if tag, ok := strings.CutPrefix(subject, c.subject(space, name, tagPart)); ok {
			tags = append(tags, tag)
		}
	}
	return tags, err
}
