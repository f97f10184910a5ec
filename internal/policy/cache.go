package policy

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/singleflight"

	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/policies"
)

// ErrNoPolicy means that no revision has been made live yet.
var ErrNoPolicy = errors.New("no policy is live")

// A Cache loads revisions from the store by digest, and keeps the recent ones compiled.
type Cache struct {
	store   *store.Store
	loading singleflight.Group
	recent  *lru.Cache[string, *Policy]
}

// NewCache returns an empty cache.
func NewCache(s *store.Store) *Cache {
	const revisions = 16
	recent, _ := lru.New[string, *Policy](revisions) // It fails only for a size below 1.
	return &Cache{store: s, recent: recent}
}

// Live returns the revision that governs new executions.
func (c *Cache) Live(ctx context.Context) (*Policy, error) {
	revision, ok := c.store.Registry.History(store.KindPolicy, store.PolicyLive).Current()
	if !ok {
		return nil, ErrNoPolicy
	}
	return c.Get(ctx, revision.Digest)
}

// Get returns a revision.
func (c *Cache) Get(ctx context.Context, digest string) (*Policy, error) {
	if policy, ok := c.recent.Get(digest); ok {
		return policy, nil
	}
	loaded, err, _ := c.loading.Do(digest, func() (any, error) {
		ctx := context.WithoutCancel(ctx) // Others may be waiting for the same load.
		bundle, err := c.Bundle(ctx, digest)
		if err != nil {
			return nil, err
		}
		policy, err := Compile(ctx, bundle)
		if err == nil {
			c.recent.Add(policy.Revision, policy)
		}
		return policy, err
	})
	if err != nil {
		return nil, fmt.Errorf("loading policy %s: %w", digest, err)
	}
	return loaded.(*Policy), nil
}

// Bundle returns the files of a revision, after checking them against its digest.
func (c *Cache) Bundle(ctx context.Context, digest string) (policies.Bundle, error) {
	archive, err := c.store.Blobs.Read(ctx, store.KindPolicy, store.BlobName(digest))
	if err != nil {
		return nil, err
	}
	bundle, err := policies.Unpack(archive)
	if err == nil && bundle.Digest() != digest {
		err = errors.New("the stored files do not have that digest")
	}
	return bundle, err
}

// Add stores a revision, so that every process can load it. It does not make it live.
func (c *Cache) Add(ctx context.Context, bundle policies.Bundle, policy *Policy) error {
	c.recent.Add(policy.Revision, policy)
	name := store.BlobName(policy.Revision)
	if _, err := c.store.Blobs.Stat(ctx, store.KindPolicy, name); !errors.Is(err, store.ErrNotFound) {
		return err
	}
	archive, err := bundle.Pack()
	if err == nil {
		_, err = c.store.Blobs.Write(ctx, store.KindPolicy, name, bytes.NewReader(archive))
	}
	return err
}
