package judge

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

// A Library loads revisions from the store by digest, and keeps the recent ones compiled.
type Library struct {
	store   *store.Store
	loading singleflight.Group
	mu      sync.Mutex
	recent  []*Policy
}

// NewLibrary returns an empty library.
func NewLibrary(s *store.Store) *Library { return &Library{store: s} }

// Live returns the revision that governs new executions.
func (l *Library) Live(ctx context.Context) (*Policy, error) {
	revision, ok := l.store.Registry.History(store.KindPolicy, store.PolicyLive).Current()
	if !ok {
		return nil, ErrNoPolicy
	}
	return l.Get(ctx, revision.Digest)
}

// Get returns a revision.
func (l *Library) Get(ctx context.Context, digest string) (*Policy, error) {
	l.mu.Lock()
	if i := slices.IndexFunc(l.recent, func(p *Policy) bool { return p.Revision == digest }); i >= 0 {
		defer l.mu.Unlock()
		policy := l.recent[i]
		l.recent = append(slices.Delete(l.recent, i, i+1), policy)
		return policy, nil
	}
	l.mu.Unlock()
	loaded, err, _ := l.loading.Do(digest, func() (any, error) {
		ctx := context.WithoutCancel(ctx) // Others may be waiting for the same load.
		bundle, err := l.Bundle(ctx, digest)
		if err != nil {
			return nil, err
		}
		policy, err := Compile(ctx, bundle)
		if err == nil {
			l.keep(policy)
		}
		return policy, err
	})
	if err != nil {
		return nil, fmt.Errorf("loading policy %s: %w", digest, err)
	}
	return loaded.(*Policy), nil
}

// Bundle returns the files of a revision, after checking them against its digest.
func (l *Library) Bundle(ctx context.Context, digest string) (policies.Bundle, error) {
	archive, err := l.store.Blobs.Read(ctx, store.KindPolicy, store.BlobName(digest))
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
func (l *Library) Add(ctx context.Context, bundle policies.Bundle, policy *Policy) error {
	l.keep(policy)
	name := store.BlobName(policy.Revision)
	if _, err := l.store.Blobs.Stat(ctx, store.KindPolicy, name); !errors.Is(err, store.ErrNotFound) {
		return err
	}
	archive, err := bundle.Pack()
	if err == nil {
		_, err = l.store.Blobs.Write(ctx, store.KindPolicy, name, bytes.NewReader(archive))
	}
	return err
}

func (l *Library) keep(policy *Policy) {
	const kept = 16
	l.mu.Lock()
	defer l.mu.Unlock()
	l.recent = append(l.recent[max(len(l.recent)-kept+1, 0):], policy)
}
