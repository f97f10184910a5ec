package audit

import (
	"context"
	"errors"
	"fmt"

	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// KindForget is the record that a user's name was erased.
const KindForget = "forget"

// ErrUserActive means that a user cannot be forgotten yet. Nothing was changed.
var ErrUserActive = errors.New("the user has an execution that has not ended")

// Forget takes a user's name out of a tenant's executions and usage. Call it after the user's executions have been
// erased: afterwards they cannot be found by that name. It does nothing for a name that is not known, and after a
// failure it can be called again.
func (l *Ledger) Forget(ctx context.Context, tenant, user, actor string) error {
	if tenant == "" || user == "" {
		return errors.New("forgetting a user needs a tenant and a name")
	}
	if err := l.Sync(ctx); err != nil {
		return err
	}
	runs := l.Runs(Filter{Tenant: tenant, User: user}, 0, -1)
	if len(runs) == 0 {
		return nil
	}
	for _, run := range runs {
		if l.IsOpen(tenant, run.ID) {
			return fmt.Errorf("%w: %s", ErrUserActive, run.ID)
		}
	}
	note := &sluicev1.Note{Kind: KindForget, Tenant: tenant, Actor: actor, Details: map[string]string{"pseudonyms": l.aliases.of(user)}}
	if err := l.store.Journal.Note(ctx, note); err != nil {
		return err
	}
	return l.Sync(ctx)
}

func (x *Index) dropName(tenant, alias string) {
	for _, run := range x.runs {
		if run.Tenant == tenant && (run.User == alias || x.aliases.of(run.User) == alias) {
			run.User = "erased"
		}
	}
}
