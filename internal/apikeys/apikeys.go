// Package apikeys makes, stores and checks API keys. Only a key's hash is stored.
package apikeys

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"google.golang.org/protobuf/proto"

	"github.com/sluice-run/sluice/internal/nats/callout"
	"github.com/sluice-run/sluice/internal/store"
	adminv1 "github.com/sluice-run/sluice/proto/sluice/admin/v1"
)

const (
	// CallerPrefix begins the name of every key's caller. A configured login's name cannot have a colon.
	CallerPrefix = "key:"
	// secretPrefix is the one that E2B's SDKs ask for, and by which DLP knows a key.
	secretPrefix = "e2b_"
	// A key's id is the start of its hash.
	idLength = 16
	pageSize = 500
)

var idPattern = regexp.MustCompile(`^[0-9a-f]{16}$`)

// Keys are the API keys of a deployment. Each is stored under its hash, and stays there when it has ended.
type Keys struct {
	js     jetstream.JetStream
	bucket *store.Stream
}

// Open returns the keys in a store that the admission role has opened.
func Open(s *store.Store) *Keys { return &Keys{js: s.JS, bucket: s.Stream("KV_" + store.KeyBucket)} }

func subject(id, rest string) string { return "$KV." + store.KeyBucket + ".api." + id + "." + rest }

func hash(secret string) (id, rest string) {
	sum := fmt.Sprintf("%x", sha256.Sum256([]byte(secret)))
	return sum[:idLength], sum[idLength:]
}

// New returns a new key and its id.
func New() (secret, id string) {
	random := make([]byte, 20)
	_, _ = rand.Read(random) // It never fails.
	secret = fmt.Sprintf("%s%x", secretPrefix, random)
	return secret, ID(secret)
}

// ID returns the id of a key that is given as itself, or by its id.
func ID(keyOrID string) string {
	if !strings.HasPrefix(keyOrID, secretPrefix) {
		return keyOrID
	}
	id, _ := hash(keyOrID)
	return id
}

// Active reports whether a key admits its holder.
func Active(key *adminv1.Key) bool {
	return key.RevokedAt == nil && (key.ExpiresAt == nil || time.Now().Before(key.ExpiresAt.AsTime()))
}

// Add stores the description of a new key.
func (k *Keys) Add(ctx context.Context, secret string, key *adminv1.Key) error {
	return k.put(ctx, subject(hash(secret)), key)
}

func (k *Keys) put(ctx context.Context, subject string, key *adminv1.Key) error {
	data, err := proto.Marshal(key)
	if err == nil {
		_, err = k.js.Publish(ctx, subject, data)
	}
	return err
}

func (k *Keys) find(ctx context.Context, filter string) (_ *adminv1.Key, subject string, _ error) {
	msg, err := k.bucket.Last(ctx, filter)
	if err != nil {
		return nil, "", err
	}
	key := new(adminv1.Key)
	return key, msg.Subject, proto.Unmarshal(msg.Data, key)
}

// Update stores what change makes of the key with an id, or returns [store.ErrNotFound].
func (k *Keys) Update(ctx context.Context, id string, change func(*adminv1.Key)) (*adminv1.Key, error) {
	if !idPattern.MatchString(id) {
		return nil, fmt.Errorf("a key's id is %d hexadecimal digits, as `sluice key list` shows it", idLength)
	}
	key, stored, err := k.find(ctx, subject(id, "*"))
	if err != nil {
		return nil, fmt.Errorf("key %s: %w", id, err)
	}
	change(key)
	return key, k.put(ctx, stored, key)
}

// List returns one page of keys.
func (k *Keys) List(ctx context.Context, query *adminv1.KeyQuery) (*adminv1.KeyPage, error) {
	page := &adminv1.KeyPage{Cursor: query.Cursor}
	for range pageSize {
		msg, err := k.bucket.Next(ctx, subject("*", "*"), page.Cursor)
		if errors.Is(err, store.ErrNotFound) {
			page.Cursor = 0
			break
		}
		key := new(adminv1.Key)
		if err == nil {
			err = proto.Unmarshal(msg.Data, key)
		}
		if err != nil {
			return nil, err
		}
		if (query.Tenant == "" || query.Tenant == key.Tenant) && (query.All || Active(key)) {
			page.Keys = append(page.Keys, key)
		}
		page.Cursor = msg.Sequence + 1
	}
	return page, nil
}

// Any reports whether a key has ever been made.
func (k *Keys) Any(ctx context.Context) bool {
	_, err := k.bucket.Last(ctx, subject("*", "*"))
	return err == nil
}

// Verify implements [callout.Verifier].
func (k *Keys) Verify(ctx context.Context, token string) (callout.Identity, error) {
	key, _, err := k.find(ctx, subject(hash(token)))
	switch {
	case errors.Is(err, store.ErrNotFound):
		return callout.Identity{}, callout.ErrUnknown
	case err != nil:
		return callout.Identity{}, err
	case !Active(key):
		return callout.Identity{}, fmt.Errorf("key %s: %w", key.Id, callout.ErrEnded)
	}
	identity := callout.Identity{Tenant: key.Tenant, Login: key.Caller + "+" + key.Id}
	if key.ExpiresAt != nil {
		identity.Expires = key.ExpiresAt.AsTime()
	}
	return identity, nil
}

// Ended implements [callout.Verifier].
func (k *Keys) Ended(ctx context.Context, login string) (bool, error) {
	caller, id, _ := strings.Cut(login, "+")
	if !strings.HasPrefix(caller, CallerPrefix) {
		return false, nil
	}
	key, _, err := k.find(ctx, subject(id, "*"))
	if errors.Is(err, store.ErrNotFound) {
		return true, nil
	}
	return err == nil && !Active(key), err
}
