package store

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// This file has the names by which a purge finds what belongs to an execution or a user.

// ObjectMark is part of the name of every object that an execution stores, in any attempt. An id can be used again
// after retention, and the place of its first journal entry cannot.
func ObjectMark(id string, requestSeq uint64) string {
	return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Appendf(nil, "%s %d", id, requestSeq)))
}

// NewObjectName returns a name for an object that an execution stores. The kind is a word, such as "artifact".
func NewObjectName(kind, id string, requestSeq uint64) string {
	return kind + "-" + ObjectMark(id, requestSeq) + "-" + rand.Text()
}

var generatedName = regexp.MustCompile(`^[a-z]+(-[0-9a-f]{16})?-[A-Z2-7]{26}$`)

// IsGeneratedName reports whether text has the form of an object's name. A request may name any text as an object.
func IsGeneratedName(text string) bool { return len(text) <= 64 && generatedName.MatchString(text) }

// MarkOf returns the [ObjectMark] in an object's name, or "" if it has none.
func MarkOf(object string) string {
	if parts := strings.Split(object, "-"); len(parts) >= 3 {
		return parts[len(parts)-2]
	}
	return ""
}

// Traces lists the objects of a space of which any part is stored.
func (c *Chunks) Traces(ctx context.Context, space string) ([]string, error) {
	subjects, err := c.Subjects(ctx, c.Of(space))
	names := make([]string, len(subjects))
	for i, subject := range subjects {
		names[i], _, _ = strings.Cut(strings.TrimPrefix(subject, c.prefix+"."+space+"."), ".")
	}
	slices.Sort(names)
	return slices.Compact(names), err
}

// QuotaKey returns the key of the counts of one tenant, caller or user. It hashes the name, since a user's may be any text.
func QuotaKey(tenant, per, name string) string {
	return fmt.Sprintf("%s.%s.%.16x", tenant, per, sha256.Sum256([]byte(name)))
}

// RemoveUserCounts deletes a user's quota counts, whose key would confirm a guess at the name.
func (s *Store) RemoveUserCounts(ctx context.Context, tenant, user string) error {
	quotas, subject := s.Stream("KV_"+QuotaBucket), keyPrefix(QuotaBucket)+QuotaKey(tenant, "user", user)
	// A request to delete nothing would put the key in the Raft log, and give a scrub no reason to replace that.
	if _, err := quotas.Last(ctx, subject); errors.Is(err, ErrNotFound) {
		return nil
	}
	return quotas.Purge(ctx, subject, 0)
}
