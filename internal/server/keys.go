package server

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice-run/sluice/internal/store"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// auditKeys records how the keys that this process uses for a purpose differ from those last recorded. It must be
// given nothing secret.
func (s *Server) auditKeys(ctx context.Context, st *store.Store, purpose string, keys ...string) {
	s.recordSoon(ctx, "the "+purpose+" keys", func(ctx context.Context) error {
		bucket, err := st.JS.KeyValue(ctx, store.KeyBucket)
		if err != nil {
			return err
		}
		var before []string
		entry, err := bucket.Get(ctx, store.RecordedKeys(purpose))
		if err == nil {
			err = json.Unmarshal(entry.Value(), &before)
		}
		if err != nil && !errors.Is(err, jetstream.ErrKeyNotFound) {
			return err
		}
		added, removed := without(keys, before), without(before, keys)
		if len(added)+len(removed) == 0 {
			return nil
		}
		for outcome, changed := range map[string][]string{"added": added, "removed": removed} {
			// A record's details are cut at 2,000 bytes.
			for some := range slices.Chunk(changed, 20) {
				details := map[string]string{"purpose": purpose, "keys": strings.Join(some, " ")}
				note := &sluicev1.Note{Kind: "key", Actor: s.Config.Dispatch.Name, Outcome: outcome, Details: details}
				if err := st.Journal.Note(ctx, note); err != nil {
					return err
				}
			}
		}
		now, _ := json.Marshal(keys) // Strings cannot fail.
		_, err = bucket.Put(ctx, store.RecordedKeys(purpose), now)
		return err
	})
}

func without(all, some []string) []string {
	return slices.DeleteFunc(slices.Clone(all), func(key string) bool { return slices.Contains(some, key) })
}

// secretID names a secret key of at least 32 random bytes without revealing it.
func secretID(secret []byte) string {
	sum := sha256.Sum256(append([]byte("sluice key id\n"), secret...))
	return fmt.Sprintf("id:%x", sum[:8])
}

// logins lists the embedded server's logins, each with its tenant or role.
func (s *Server) logins() (all []string) {
	for name, tenant := range s.Config.Tenants {
		for _, user := range tenant.Users {
			all = append(all, user.Name+"(tenant:"+name+")")
		}
	}
	for _, operator := range s.Config.Operators {
		all = append(all, operator.Name+"("+operator.Role+")")
	}
	slices.Sort(all)
	return all
}
