package policy

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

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
	mu      sync.Mutex
	recent  []*Policy
}

// NewCache returns an empty cache.
func NewCache(s *store.Store) *Cache { return &Cache{store: s} }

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
	c.mu.Lock()
	if i := slices.IndexFunc(c.recent, func(p *Policy) bool { return p.Revision == digest }); i >= 0 {
		defer c.mu.Unlock()
		policy := c.recent[i]
		c.recent = append(slices.Delete(c.recent, i, i+1), policy)
		return policy, nil
	}
	c.mu.Unlock()
	loaded, err, _ := c.loading.Do(digest, func() (any, error) {
		ctx := context.WithoutCancel(ctx) // Others may be waiting for the same load.
		bundle, err := c.Bundle(ctx, digest)
		if err != nil {
			return nil, err
		}
		policy, err := Compile(ctx, bundle)
		if err == nil {
			c.keep(policy)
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
	c.keep(policy)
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

func (c *Cache) keep(policy *Policy) {
	const kept = 16
	c.mu.Lock()
	defer c.mu.Unlock()
	c.recent = append(c.recent[max(len(c.recent)-kept+1, 0):], policy)
}
