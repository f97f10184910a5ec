package audit

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/errgroup"

	"github.com/sluice-run/sluice/internal/store"
)

// A hashKey makes the hashes that stand for text where the text must not be kept.
type hashKey []byte

var aliasPattern = regexp.MustCompile(`^masked:[0-9a-f]{24}$`)

// alias returns the hash by which a user is looked up. It is also what is shown for a name that policy masks, such
// as a card number, so budgets, searches and purges still find that user.
func (key hashKey) alias(user string) string {
	if user == "" || aliasPattern.MatchString(user) {
		return user
	}
	hash := hmac.New(sha256.New, key)
	hash.Write([]byte("audit user\x00" + user))
	return fmt.Sprintf("masked:%.12x", hash.Sum(nil))
}

// number hashes a list of strings. A tenant cannot make two collide, since it sees neither the key nor a result.
func (key hashKey) number(parts ...string) int64 {
	text := append(make([]byte, 0, 256), key...)
	for _, part := range parts {
		text = append(binary.AppendUvarint(text, uint64(len(part))), part...)
	}
	sum := sha256.Sum256(text)
	return int64(binary.BigEndian.Uint64(sum[:]))
}

// A person is one tenant's user. The name and the alias are empty once the person has been forgotten.
type person struct {
	pseudonym, name, alias string
	// row is the person's number in the index.
	row int64
}

func (p person) shown() string { return cmp.Or(p.name, p.pseudonym) }

// A userKey is a tenant with a user's name or pseudonym.
type userKey struct{ tenant, user string }

// people gives each user a random pseudonym, which the log holds in place of the name. Only two erasable values
// tie the one to the other.
type people struct {
	values     store.Erasable
	hashKey    hashKey
	pseudonyms *lru.Cache[userKey, string]
	names      *lru.Cache[string, string]
}

func newPeople(s *store.Store, key hashKey) *people {
	const cached = 20_000
	return &people{s.Erasable(), key, newCache[userKey, string](cached), newCache[string, string](cached)}
}

const pseudonymPrefix = "anon-"

func newPseudonym() string { return pseudonymPrefix + strings.ToLower(rand.Text()[:20]) }

func (p *people) pseudonymKey(user userKey) string {
	hash := hmac.New(sha256.New, p.hashKey)
	hash.Write([]byte("audit pseudonym\x00" + user.tenant + "\x00" + user.user))
	return fmt.Sprintf("audit.pseudonym.%.16x", hash.Sum(nil))
}

func nameKey(pseudonym string) string { return "audit.name." + pseudonym }

// get returns a value, or "" if there is none.
func (p *people) get(ctx context.Context, key string) (string, error) {
	value, err := p.values.Get(ctx, key)
	if errors.Is(err, store.ErrNotFound) {
		return "", nil
	}
	return string(value), err
}

// pseudonym returns a user's pseudonym, and makes one if there is none. Before it stores anything it calls allowed,
// which can refuse.
func (p *people) pseudonym(ctx context.Context, user userKey, allowed func() error) (string, error) {
	if pseudonym, ok := p.pseudonyms.Get(user); ok {
		return pseudonym, nil
	}
	ensure := func(key, value string) (string, error) {
		if found, err := p.get(ctx, key); err != nil || found != "" {
			return found, err
		}
		if err := allowed(); err != nil {
			return "", err
		}
		stored, err := p.values.Create(ctx, key, []byte(value))
		return string(stored), err
	}
	// In this order, a crash leaves no name that a purge cannot find.
	pseudonym, err := ensure(p.pseudonymKey(user), newPseudonym())
	if err == nil {
		_, err = ensure(nameKey(pseudonym), user.user)
	}
	if err != nil {
		return "", err
	}
	p.pseudonyms.Add(user, pseudonym)
	p.names.Add(pseudonym, user.user)
	return pseudonym, nil
}

// name returns what a pseudonym stands for, or "" if that has been destroyed.
func (p *people) name(ctx context.Context, pseudonym string) (string, error) {
	if name, ok := p.names.Get(pseudonym); ok {
		return name, nil
	}
	name, err := p.get(ctx, nameKey(pseudonym))
	if err == nil && name != "" {
		p.names.Add(pseudonym, name)
	}
	return name, err
}

// identify sets the person of each record that has a user. It looks up no name for the pseudonyms in skip.
//
// A page of format 1 holds names themselves. Its records are changed to look like newer ones, with the alias as the
// pseudonym.
func (p *people) identify(ctx context.Context, page *page, skip map[string]bool) error {
	wanted := map[string]bool{}
	for i := range page.records {
		if pseudonym := page.records[i].Pseudonym; pseudonym != "" && !skip[pseudonym] {
			wanted[pseudonym] = true
		}
	}
	names, err := lookUp(wanted, func(pseudonym string) (string, error) { return p.name(ctx, pseudonym) })
	if err != nil {
		return err
	}
	aliases := map[string]string{}
	for i := range page.records {
		record := &page.records[i]
		name := cmp.Or(record.User, names[record.Pseudonym])
		if aliases[name] == "" {
			aliases[name] = p.hashKey.alias(name)
		}
		if record.User != "" {
			record.conceal(name, aliases[name])
			page.lines[i] = nil
		}
		record.person = person{pseudonym: record.Pseudonym, name: name, alias: aliases[name]}
	}
	return nil
}

// lookUp calls find for each key, several at a time.
func lookUp[K comparable](keys map[K]bool, find func(K) (string, error)) (map[K]string, error) {
	const atOnce = 16
	var group errgroup.Group
	var mu sync.Mutex
	group.SetLimit(atOnce)
	found := make(map[K]string, len(keys))
	for key := range keys {
		group.Go(func() error {
			value, err := find(key)
			mu.Lock()
			defer mu.Unlock()
			found[key] = value
			return err
		})
	}
	return found, group.Wait()
}

// destroy removes what ties a person's name to the pseudonym.
func (p *people) destroy(ctx context.Context, tenant string, who person) error {
	if !strings.HasPrefix(who.pseudonym, pseudonymPrefix) { // A page of format 1 has the name, and nothing was stored.
		return nil
	}
	if err := p.values.Delete(ctx, nameKey(who.pseudonym)); err != nil {
		return err
	}
	key := p.pseudonymKey(userKey{tenant, who.name})
	if current, err := p.get(ctx, key); err != nil || current != who.pseudonym {
		return err
	}
	return p.values.Delete(ctx, key)
}

func (p *people) dropCached() {
	p.pseudonyms.Purge()
	p.names.Purge()
}
