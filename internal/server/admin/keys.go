package admin

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice-run/sluice/internal/apikeys"
	"github.com/sluice-run/sluice/internal/suggest"
	adminv1 "github.com/sluice-run/sluice/proto/sluice/admin/v1"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

const maxKeyComment = 500

var keyCallerPattern = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.@-]{0,127}$`)

func (s *Server) createKey(ctx context.Context, actor string, r *adminv1.NewKey) (*adminv1.Key, error) {
	caller := strings.TrimPrefix(r.Caller, apikeys.CallerPrefix)
	switch {
	case !keyCallerPattern.MatchString(caller):
		return nil, fmt.Errorf(`%s cannot be a key's caller: use 1 to 128 letters, digits and "_.@-"`, suggest.Quote(caller))
	case r.Lifetime != nil && r.Lifetime.AsDuration() < time.Second:
		return nil, errors.New("a key's lifetime is at least a second: leave it out for a key that does not expire")
	case len(r.Comment) > maxKeyComment:
		return nil, fmt.Errorf("a key's comment is at most %d bytes", maxKeyComment)
	}
	tenant, err := s.tenantOfKey(ctx, r.Tenant)
	if err != nil {
		return nil, err
	}
	secret, id := apikeys.New()
	key := &adminv1.Key{
		Id: id, Tenant: tenant, Caller: apikeys.CallerPrefix + caller, Comment: r.Comment, CreatedAt: timestamppb.Now(), CreatedBy: actor,
	}
	if r.Lifetime != nil { // NATS counts an expiry in whole seconds.
		key.ExpiresAt = timestamppb.New(time.Now().Add(r.Lifetime.AsDuration()).Round(time.Second))
	}
	if err := s.Keys.Add(ctx, secret, key); err != nil {
		return nil, err
	}
	// If this fails nobody learns the key, so none can be used without a record.
	if err := s.auditKey(ctx, actor, "created", key); err != nil {
		return nil, err
	}
	key.Secret = secret
	return key, nil
}

// tenantOfKey checks that a tenant exists. Where there is only one, it need not be named.
func (s *Server) tenantOfKey(ctx context.Context, named string) (string, error) {
	tenants, err := s.Tokens.Tenants(ctx)
	switch {
	case err != nil:
		return "", err
	case named == "" && len(tenants) == 1:
		return tenants[0], nil
	case named == "":
		return "", fmt.Errorf("name the key's tenant: %s", suggest.Hint(named, tenants))
	case !slices.Contains(tenants, named):
		return "", fmt.Errorf("there is no tenant %s: %s", suggest.Quote(named), suggest.Hint(named, tenants))
	}
	return named, nil
}

func (s *Server) listKeys(ctx context.Context, _ string, query *adminv1.KeyQuery) (*adminv1.KeyPage, error) {
	return s.Keys.List(ctx, query)
}

// revokeKey may be repeated, and then closes what an earlier call could not.
func (s *Server) revokeKey(ctx context.Context, actor string, ref *adminv1.KeyRef) (*adminv1.Key, error) {
	key, err := s.Keys.Update(ctx, ref.Id, func(key *adminv1.Key) {
		if key.RevokedAt == nil {
			key.RevokedAt = timestamppb.Now()
			key.RevokedBy = actor
		}
	})
	if err != nil {
		return nil, err
	}
	audited := s.auditKey(ctx, actor, "revoked", key)
	if err := s.Tokens.Sweep(ctx); err != nil {
		return nil, fmt.Errorf("the key is revoked, but some of its connections may stay open until every server answers: %w", err)
	}
	return key, audited
}

func (s *Server) auditKey(ctx context.Context, actor, outcome string, key *adminv1.Key) error {
	details := map[string]string{"id": key.Id, "caller": key.Caller}
	if key.ExpiresAt != nil {
		details["expires"] = key.ExpiresAt.AsTime().Format(time.RFC3339)
	}
	if key.Comment != "" {
		details["comment"] = key.Comment
	}
	return s.Store.Journal.Note(ctx, &sluicev1.Note{Kind: "api-key", Tenant: key.Tenant, Actor: actor, Outcome: outcome, Details: details})
}
