package audit

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice-run/sluice/internal/audit/internal/database"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// KindForget is the record that the names behind some pseudonyms were destroyed.
const KindForget = "forget"

// ErrUserActive means that a user cannot be forgotten yet. Nothing was changed.
var ErrUserActive = errors.New("the user has an execution that has not ended")

// Forget destroys the name of a tenant's user. The user's records and usage stay, under a pseudonym. Call it after
// the user's executions have been erased: afterwards they cannot be found by that name. It does nothing for a name
// that is not known, and after a failure it can be called again.
//
// When it returns, the name has left this process's index. Other processes follow as they read the log.
func (l *Ledger) Forget(ctx context.Context, tenant, user, actor string) error {
	if tenant == "" || user == "" {
		return errors.New("forgetting a user needs a tenant and a name")
	}
	if err := l.Sync(ctx); err != nil {
		return err
	}
	alias := l.hashKey.alias(user)
	for _, run := range l.Unfinished() {
		if run.Tenant == tenant && (run.person.alias == alias || run.person.pseudonym == user) {
			return fmt.Errorf("%w: %s", ErrUserActive, run.ID)
		}
	}
	var known []person
	err := l.query(ctx, func(v view) error {
		return v.Read(ctx, func(c *database.Conn) { known = l.peopleNamed(c, tenant, user)[tenant] })
	})
	if err != nil {
		return err
	}
	known = slices.DeleteFunc(known, func(who person) bool { return who.name == "" })
	for _, name := range []string{user, alias} { // A pseudonym is stored before any record has it.
		pseudonym, err := l.people.get(ctx, l.people.pseudonymKey(userKey{tenant, name}))
		if err != nil {
			return err
		}
		if pseudonym != "" && !slices.ContainsFunc(known, func(who person) bool { return who.pseudonym == pseudonym }) {
			known = append(known, person{pseudonym: pseudonym, name: name})
		}
	}
	if err := l.forget(ctx, tenant, known, actor); err != nil {
		return err
	}
	return l.query(ctx, func(view) error { return nil })
}

func (l *Ledger) forget(ctx context.Context, tenant string, known []person, actor string) error {
	if len(known) == 0 {
		return nil
	}
	// The record comes last, since it tells every process to drop what it has cached.
	var pseudonyms []string
	for _, who := range known {
		if err := l.people.destroy(ctx, tenant, who); err != nil {
			return err
		}
		pseudonyms = append(pseudonyms, who.pseudonym)
	}
	details := map[string]string{"pseudonyms": strings.Join(pseudonyms, " ")}
	if err := l.store.Journal.Note(ctx, &sluicev1.Note{Kind: KindForget, Tenant: tenant, Actor: actor, Details: details}); err != nil {
		return err
	}
	return l.Sync(ctx)
}
