package store

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// The kinds of thing that are kept by digest and named in the registry.
const (
	KindPolicy   = "policy"
	KindPlugin   = "plugin"
	KindTemplate = "template"
)

// The names of the policy kind.
const (
	PolicyLive   = "live"
	PolicyShadow = "shadow"
)

// BlobName returns the name under which content with a "sha256:…" digest is stored.
func BlobName(digest string) string { return strings.TrimPrefix(digest, "sha256:") }

// The Registry names the revisions of policy, plugins and
// templates. Every process follows it, and sees a change within milliseconds.
type Registry struct{ *mirror }

// A Revision is one thing that a name has stood for.
type Revision struct {
	Digest  string    `json:"digest"`
	Time    time.Time `json:"time"`
	Actor   string    `json:"actor"`
	Comment string    `json:"comment,omitempty"`
	// Signature is over the kind and digest.
	Signature string `json:"signature,omitempty"`
	// Builtin marks the default policy, which follows the installed Sluice.
	Builtin bool `json:"builtin,omitempty"`
	// Manifest describes a template.
	Manifest json.RawMessage `json:"manifest,omitempty"`
}

func (r Revision) same(other Revision) bool {
	return r.Digest == other.Digest && r.Actor == other.Actor && r.Time.Equal(other.Time)
}

// A History holds the revisions of one name, newest first. A revision with no
// digest records that the name was removed.
type History []Revision

// maxHistory keeps a history within one message. The audit log has every change.
const maxHistory = 100

// Current returns the revision in force, if there is one.
func (h History) Current() (Revision, bool) {
	if len(h) == 0 || h[0].Digest == "" {
		return Revision{}, false
	}
	return h[0], true
}

// History returns what a name has stood for.
func (r *Registry) History(kind, name string) History {
	value, _ := r.get(kind + "." + name)
	return decodeHistory(value.data)
}

// Histories returns the history of each name of one kind.
func (r *Registry) Histories(kind string) map[string]History {
	histories := map[string]History{}
	for name, value := range r.under(kind + ".") {
		histories[name] = decodeHistory(value.data)
	}
	return histories
}

// Current returns the revisions in force of one kind, by name.
func (r *Registry) Current(kind string) map[string]Revision {
	current := map[string]Revision{}
	for name, history := range r.Histories(kind) {
		if revision, ok := history.Current(); ok {
			current[name] = revision
		}
	}
	return current
}

func decodeHistory(data []byte) History {
	var history History
	if json.Unmarshal(data, &history) != nil {
		return nil
	}
	return history
}

// Set makes a revision the one in force, and returns once this process sees it.
func (r *Registry) Set(ctx context.Context, kind, name string, revision Revision) error {
	key := kind + "." + name
	for retried := false; ; retried = true {
		var earlier History
		var last uint64
		entry, err := r.bucket.Get(ctx, key)
		if err == nil {
			earlier, last = decodeHistory(entry.Value()), entry.Revision()
		} else if !errors.Is(err, jetstream.ErrKeyNotFound) {
			return fmt.Errorf("reading %s: %w", key, err)
		}
		// After a lost acknowledgement, the conflict was with this call's own write.
		if retried && slices.ContainsFunc(earlier, revision.same) {
			return r.await(ctx, last)
		}
		history := append(History{revision}, earlier...)
		if kind == KindTemplate {
			history = history[:1] // Manifests are large, and a replaced template's content is deleted.
		}
		data, err := json.Marshal(history[:min(len(history), maxHistory)])
		if err != nil {
			return err
		}
		written, err := r.bucket.Update(ctx, key, data, last)
		if err == nil {
			return r.await(ctx, written)
		}
		if !IsConflict(err) {
			return fmt.Errorf("writing %s: %w", key, err)
		}
	}
}

// Find returns the newest revision of a name that has a digest, or [ErrNotFound].
// It asks the server, since this process may not have heard of it yet.
func (r *Registry) Find(ctx context.Context, kind, name, digest string) (Revision, error) {
	entry, err := r.bucket.Get(ctx, kind+"."+name)
	if errors.Is(err, jetstream.ErrKeyNotFound) || errors.Is(err, jetstream.ErrInvalidKey) {
		return Revision{}, ErrNotFound
	}
	if err != nil {
		return Revision{}, err
	}
	for _, revision := range decodeHistory(entry.Value()) {
		if revision.Digest == digest {
			return revision, nil
		}
	}
	return Revision{}, ErrNotFound
}
