package admin

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/sluice-run/sluice/internal/signing"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/internal/templates"
	"github.com/sluice-run/sluice/plugins"
	adminv1 "github.com/sluice-run/sluice/proto/sluice/admin/v1"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

var digestPattern = regexp.MustCompile(`^sha256:[0-9a-f]{64}$`)

// change audits a change of revision and then makes it, so that none goes unrecorded.
func (s *Server) change(ctx context.Context, kind, name, outcome string, revision store.Revision) (store.Revision, error) {
	if kind == store.KindPolicy && name == store.PolicyLive {
		if err := s.CheckRetention(ctx, revision.Digest); err != nil {
			return revision, err
		}
	}
	revision.Time = time.Now().UTC()
	revision.Comment = strings.ToValidUTF8(fmt.Sprintf("%.200s", revision.Comment), "")
	was, _ := s.Store.Registry.History(kind, name).Current()
	details := map[string]string{"name": name}
	for key, value := range map[string]string{
		"digest": revision.Digest, "previous": was.Digest, "comment": revision.Comment, "signature": revision.Signature,
	} {
		if value != "" {
			details[key] = value
		}
	}
	if err := s.Store.Journal.Note(ctx, &sluicev1.Note{Kind: kind, Actor: revision.Actor, Outcome: outcome, Details: details}); err != nil {
		return revision, err
	}
	return revision, s.Store.Registry.Set(ctx, kind, name, revision)
}

func (s *Server) list(_ context.Context, _ string, ref *adminv1.Ref) (*adminv1.Histories, error) {
	byName := map[string]*adminv1.History{}
	for name, history := range s.Store.Registry.Histories(ref.Kind) {
		if ref.Name != "" && name != ref.Name {
			continue
		}
		byName[name] = new(adminv1.History)
		for _, revision := range history {
			byName[name].Revisions = append(byName[name].Revisions, revisionOf(revision))
		}
	}
	return &adminv1.Histories{ByName: byName}, nil
}

func revisionOf(r store.Revision) *adminv1.Revision {
	return &adminv1.Revision{
		Digest: r.Digest, Time: timestampOf(r.Time), Actor: r.Actor, Comment: r.Comment,
		Signature: r.Signature, Builtin: r.Builtin, Manifest: r.Manifest,
	}
}

// find returns the revision in a history whose digest begins with what a person typed.
func find(history store.History, typed string) (found store.Revision, err error) {
	for _, revision := range history {
		if revision.Digest == "" || !strings.HasPrefix(store.BlobName(revision.Digest), store.BlobName(typed)) ||
			revision.Digest == found.Digest {
			continue
		}
		if found.Digest != "" {
			return found, fmt.Errorf("more than one revision begins with %s: give more of the digest", typed)
		}
		found = revision
	}
	if found.Digest == "" {
		return found, fmt.Errorf("revision %s: %w; `list` shows the revisions", typed, store.ErrNotFound)
	}
	return found, nil
}

func (s *Server) rollback(ctx context.Context, actor string, ref *adminv1.Ref) (_ *adminv1.Revision, err error) {
	var target store.Revision
	history := s.Store.Registry.History(ref.Kind, ref.Name)
	if ref.Digest != "" {
		target, err = find(history, ref.Digest)
	} else {
		target, err = previous(history)
	}
	if err != nil {
		return nil, fmt.Errorf("%s %s: %w", ref.Kind, ref.Name, err)
	}
	keys := map[string]signing.Trusted{store.KindPolicy: s.PolicyKeys, store.KindPlugin: s.PluginKeys}[ref.Kind]
	if err := keys.Verify(ref.Kind, target.Digest, target.Signature); err != nil {
		return nil, err
	}
	target.Actor, target.Comment, target.Builtin = actor, rolledBack, false
	target, err = s.change(ctx, ref.Kind, ref.Name, "rolled-back", target)
	return revisionOf(target), err
}

const rolledBack = "rollback"

// previous returns the revision that came before the present one was first
// pushed, so that rolling back twice goes further back and not to and fro.
func previous(history store.History) (store.Revision, error) {
	if len(history) > 0 {
		pushed := slices.IndexFunc(history, func(r store.Revision) bool { return r.Digest == history[0].Digest && r.Comment != rolledBack })
		for _, revision := range history[pushed+1:] {
			if revision.Digest != "" && revision.Digest != history[0].Digest {
				return revision, nil
			}
		}
	}
	return store.Revision{}, errors.New("there is no earlier revision")
}

func (s *Server) remove(ctx context.Context, actor string, ref *adminv1.Ref) (*adminv1.Empty, error) {
	if ref.Kind == store.KindPolicy && ref.Name == store.PolicyLive {
		return nil, errors.New("the live policy cannot be removed, only replaced")
	}
	if _, ok := s.Store.Registry.History(ref.Kind, ref.Name).Current(); !ok {
		return nil, fmt.Errorf("%s %s: %w", ref.Kind, ref.Name, store.ErrNotFound)
	}
	_, err := s.change(ctx, ref.Kind, ref.Name, "removed", store.Revision{Actor: actor})
	return new(adminv1.Empty), err
}

func (s *Server) pushPlugin(ctx context.Context, actor string, push *adminv1.PluginPush) (*adminv1.NamedRevision, error) {
	blob := &adminv1.Chunk{Kind: store.KindPlugin, Digest: push.Digest}
	if err := errors.Join(checkChunk(blob), s.PluginKeys.Verify(store.KindPlugin, push.Digest, push.Signature)); err != nil {
		return nil, err
	}
	module, err := s.Store.Blobs.ReadAll(ctx, blob.Kind, store.BlobName(push.Digest))
	if err != nil {
		return nil, err
	}
	plugin, err := s.Host.Load(ctx, module)
	if err != nil {
		return nil, errors.Join(err, s.Store.Blobs.Remove(ctx, blob.Kind, store.BlobName(push.Digest)))
	}
	defer plugin.Close()
	revision := store.Revision{Digest: push.Digest, Actor: actor, Comment: push.Comment, Signature: push.Signature}
	revision, err = s.change(ctx, store.KindPlugin, plugin.Name(), "pushed", revision)
	return &adminv1.NamedRevision{Name: plugin.Name(), Revision: revisionOf(revision)}, err
}

func (s *Server) pushTemplate(ctx context.Context, actor string, push *adminv1.NamedRevision) (*adminv1.Empty, error) {
	err := templates.CheckName(push.Name)
	if err == nil {
		revision := store.Revision{Digest: push.Revision.GetDigest(), Actor: actor, Manifest: push.Revision.GetManifest()}
		_, err = s.change(ctx, store.KindTemplate, push.Name, "pushed", revision)
	}
	return new(adminv1.Empty), err
}

func checkChunk(c *adminv1.Chunk) error {
	if (c.Kind != store.KindPlugin && c.Kind != store.KindTemplate) || !digestPattern.MatchString(c.Digest) {
		return errors.New(`a blob has the kind "plugin" or "template", and a digest "sha256:…"`)
	}
	if c.Kind == store.KindPlugin && c.Offset > plugins.MaxModuleSize {
		return fmt.Errorf("a plugin is at most %d bytes", plugins.MaxModuleSize)
	}
	return nil
}

func (s *Server) putBlob(ctx context.Context, _ string, c *adminv1.Chunk) (*adminv1.Empty, error) {
	err := checkChunk(c)
	if err == nil {
		err = s.Store.Blobs.Put(ctx, c.Kind, store.BlobName(c.Digest), c.Offset, c.Data)
	}
	if err == nil && c.Last {
		_, err = s.Store.Blobs.Complete(ctx, c.Kind, store.BlobName(c.Digest), c.Offset+int64(len(c.Data)), store.BlobName(c.Digest))
	}
	return new(adminv1.Empty), err
}

func (s *Server) getBlob(ctx context.Context, _ string, c *adminv1.Chunk) (*adminv1.Chunk, error) {
	if err := checkChunk(c); err != nil {
		return c, err
	}
	seal, err := s.Store.Blobs.Stat(ctx, c.Kind, store.BlobName(c.Digest))
	if err == nil {
		c.Data, err = s.Store.Blobs.Get(ctx, c.Kind, store.BlobName(c.Digest), c.Offset)
	}
	c.Last = c.Offset+int64(len(c.Data)) >= seal.Size
	return c, err
}

func (s *Server) deleteBlob(ctx context.Context, _ string, c *adminv1.Chunk) (*adminv1.Empty, error) {
	if err := checkChunk(c); err != nil {
		return nil, err
	}
	return new(adminv1.Empty), s.Store.Blobs.Discard(ctx, c.Kind, store.BlobName(c.Digest))
}
