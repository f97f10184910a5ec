package admin

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/nats-io/nats.go"
	"golang.org/x/time/rate"

	"github.com/sluice-run/sluice/internal/audit"
	"github.com/sluice-run/sluice/internal/policy"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/pipeline"
	"github.com/sluice-run/sluice/policies"
	adminv1 "github.com/sluice-run/sluice/proto/sluice/admin/v1"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

func candidate(ctx context.Context, archive []byte) (policies.Bundle, *policy.Policy, error) {
	bundle, err := policies.Unpack(bytes.NewReader(archive))
	if err != nil {
		return nil, nil, fmt.Errorf("reading the bundle: %w", err)
	}
	policy, err := policy.Check(ctx, bundle, false)
	if err != nil {
		return nil, nil, fmt.Errorf("the policy was refused, and the live one stays:\n%w", err)
	}
	return bundle, policy, nil
}

func (s *Server) pushPolicy(ctx context.Context, actor string, push *adminv1.PolicyPush) (*adminv1.Revision, error) {
	bundle, policy, err := candidate(ctx, push.Bundle)
	if err != nil {
		return nil, err
	}
	name := store.PolicyShadow
	if !push.Shadow { // A shadow decides nothing, so it needs no signature.
		name = store.PolicyLive
		if live := s.Store.Registry.Current(store.KindPolicy)[name]; push.Replaces != "" && push.Replaces != live.Digest {
			return nil, fmt.Errorf("%s has changed the live policy meanwhile: review the changes again", live.Actor)
		}
		if err := s.PolicyKeys.Verify(store.KindPolicy, policy.Revision, push.Signature); err != nil {
			return nil, err
		}
	}
	revision, err := s.Publish(ctx, name, bundle, policy, store.Revision{Actor: actor, Comment: push.Comment, Signature: push.Signature})
	return revisionOf(revision), err
}

// Publish makes a checked bundle the live or the shadow policy, unless it is that already.
func (s *Server) Publish(
	ctx context.Context, name string, bundle policies.Bundle, policy *policy.Policy, revision store.Revision,
) (store.Revision, error) {
	if err := s.Policies.Add(ctx, bundle, policy); err != nil {
		return revision, err
	}
	current := s.Store.Registry.Current(store.KindPolicy)
	revision.Digest = policy.Revision
	if was := current[name]; was.Digest == revision.Digest && was.Builtin == revision.Builtin && revision.Signature == "" {
		return current[name], nil
	}
	revision, err := s.change(ctx, store.KindPolicy, name, "pushed", revision)
	if err == nil && name == store.PolicyLive && current[store.PolicyShadow].Digest == revision.Digest {
		_, err = s.change(ctx, store.KindPolicy, store.PolicyShadow, "removed", store.Revision{Actor: revision.Actor, Comment: "now live"})
	}
	return revision, err
}

func (s *Server) getPolicy(ctx context.Context, _ string, ref *adminv1.Ref) (_ *adminv1.PolicyFiles, err error) {
	registry := s.Store.Registry
	revision, named := registry.Current(store.KindPolicy)[cmp.Or(ref.Digest, store.PolicyLive)]
	if !named {
		revision, err = find(slices.Concat(registry.History(store.KindPolicy, store.PolicyLive),
			registry.History(store.KindPolicy, store.PolicyShadow)), ref.Digest)
	}
	if digestPattern.MatchString(ref.Digest) { // The audit log may name a revision that is too old to be in the history.
		revision.Digest, err = ref.Digest, nil
	}
	if err != nil {
		return nil, err
	}
	bundle, err := s.Store.Blobs.ReadAll(ctx, store.KindPolicy, store.BlobName(revision.Digest))
	return &adminv1.PolicyFiles{Digest: revision.Digest, Bundle: bundle}, err
}

func (s *Server) replay(ctx context.Context, _ string, replay *adminv1.Replay) (*adminv1.Replayed, error) {
	const page, mostChanges = 2000, 200
	_, compiled, err := candidate(ctx, replay.Bundle)
	if err == nil {
		err = s.Ledger.Sync(ctx)
	}
	if err != nil {
		return nil, err
	}
	replayed := new(adminv1.Replayed)
	limit := int(min(cmp.Or(max(replay.Limit, 0), page), page))
	runs, err := s.Ledger.Runs(ctx, filterOf(replay.Filter), replay.Before, limit)
	if err != nil {
		return nil, err
	}
	for _, run := range runs {
		var differences []policy.Difference
		x, err := s.Store.Journal.Head(ctx, run.Tenant, run.ID)
		if err == nil {
			differences, err = s.compare(ctx, compiled, x)
		}
		replayed.Next = run.Journal
		switch {
		case errors.Is(err, store.ErrNotFound):
			replayed.Skipped++
			continue
		case err != nil:
			return replayed, err
		case len(differences) > 0:
			change := &adminv1.Change{Tenant: run.Tenant, Id: run.ID, Accepted: timestampOf(run.Accepted)}
			for _, d := range differences {
				change.Differences = append(change.Differences, &adminv1.Difference{Gate: d.Gate, Was: d.Was, Now: d.Now})
			}
			replayed.Changes = append(replayed.Changes, change)
		}
		replayed.Compared++
		if len(replayed.Changes) == mostChanges {
			break
		}
	}
	return replayed, nil
}

// compare returns where a candidate policy differs from the revision that governed an execution.
func (s *Server) compare(ctx context.Context, candidate *policy.Policy, x *pipeline.Execution) ([]policy.Difference, error) {
	if x.Facts == nil {
		return nil, store.ErrNotFound
	}
	request, err := s.Store.Journal.Request(ctx, x)
	if err != nil {
		return nil, err
	}
	governing, err := s.Policies.Get(ctx, x.Result.PolicyRevision)
	if err != nil {
		return nil, err
	}
	return policy.Compare(ctx, governing, candidate, x.Entry, request)
}

// shadows is the queue of executions that wait for the shadow policy.
type shadows struct {
	turn     sync.Mutex
	waiting  atomic.Int32
	stopped  atomic.Bool
	complain rate.Sometimes
}

// shadow records where the shadow policy differs on an execution that has just
// ended. It comes after the result, and one at a time, so that a slow or broken
// candidate harms nobody.
//
// It shares its code with replay. Neither analyses the program again, so a candidate's new analyzers and
// detectors show only once it is live.
func (s *Server) shadow(msg *nats.Msg) {
	revision, ok := s.Store.Registry.History(store.KindPolicy, store.PolicyShadow).Current()
	if !ok {
		return
	}
	x, err := pipeline.DecodeSeen(msg)
	if err != nil || x.Decision == audit.KindPurge {
		return
	}
	const mostWaiting = 1000
	defer s.shadows.waiting.Add(-1)
	if s.shadows.waiting.Add(1) > mostWaiting {
		s.shadows.complain.Do(func() { s.Log.Warn("the shadow policy cannot keep up, so some executions are not compared") })
		return
	}
	s.shadows.turn.Lock()
	defer s.shadows.turn.Unlock()
	if s.shadows.stopped.Load() {
		return
	}
	ctx := context.Background()
	var differences []policy.Difference
	policy, err := s.Policies.Get(ctx, revision.Digest)
	if err == nil {
		differences, err = s.compare(ctx, policy, x)
	}
	for _, difference := range differences {
		err = errors.Join(err, s.Store.Journal.Note(ctx, &sluicev1.Note{
			Kind: "shadow", Tenant: x.Tenant, Id: x.ID(), Outcome: difference.Gate,
			Details: map[string]string{"candidate": revision.Digest, "was": difference.Was, "now": difference.Now},
		}))
	}
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		s.Log.Warn("cannot try the shadow policy", "tenant", x.Tenant, "id", x.ID(), "error", err)
	}
}
