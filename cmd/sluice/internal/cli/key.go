package cli

import (
	"context"
	"fmt"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice-run/sluice/internal/apikeys"
	"github.com/sluice-run/sluice/internal/config"
	"github.com/sluice-run/sluice/internal/server/adminapi"
	adminv1 "github.com/sluice-run/sluice/proto/sluice/admin/v1"
)

func keyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "key", Short: "Create, list and revoke API keys", Example: "  sluice key create --tenant acme --caller ci",
	}
	cmd.AddCommand(keyCreateCommand(), keyListCommand(), keyRevokeCommand())
	return cmd
}

func keyCreateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "create", Short: "Make an API key, and print it this once", Args: cobra.NoArgs,
		Example: "  sluice key create --tenant acme --caller ci\n  sluice key create --caller demo --expires 12h",
	}
	request := new(adminv1.NewKey)
	flags := cmd.Flags()
	flags.StringVar(&request.Tenant, "tenant", "", "the tenant's `NAME`, unless there is only one")
	flags.StringVar(&request.Caller, "caller", "", "the `NAME` of who will hold it; policy and the audit log see key:NAME")
	flags.StringVar(&request.Comment, "comment", "", "a `TEXT` that says what it is for")
	expires := flags.String("expires", "90d", "how long it lasts: a `DURATION` such as 12h or 1y, or never")
	_ = cmd.MarkFlagRequired("caller") // The flag exists.
	return forOperator(cmd, func(ctx context.Context, conn *nats.Conn, out *printer, _ []string) error {
		if *expires != "never" {
			lifetime, err := config.ParseDuration(*expires)
			if err != nil {
				return fmt.Errorf(`--expires: %w, or "never"`, err)
			}
			request.Lifetime = durationpb.New(lifetime)
		}
		key, err := adminapi.New(conn).CreateKey(ctx, request)
		if err != nil {
			return err
		}
		return out.report(key, func() {
			out.line("%s", key.Secret)
			out.remark("key %s is for %s of tenant %s, and expires: %s. It cannot be shown again",
				key.Id, key.Caller, key.Tenant, expiry(key))
		})
	})
}

func expiry(key *adminv1.Key) string {
	if key.ExpiresAt == nil {
		return "never"
	}
	return when(key.ExpiresAt.AsTime())
}

func keyListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "list", Short: "List the API keys", Args: cobra.NoArgs, Example: "  sluice key list\n  sluice key list --tenant acme --all",
	}
	query := new(adminv1.KeyQuery)
	cmd.Flags().StringVar(&query.Tenant, "tenant", "", "only the keys of the tenant of this `NAME`")
	cmd.Flags().BoolVar(&query.All, "all", false, "include those that have expired or were revoked")
	return forOperator(cmd, func(ctx context.Context, conn *nats.Conn, out *printer, _ []string) error {
		all := new(adminv1.KeyPage)
		for more := true; more; more = query.Cursor != 0 {
			page, err := adminapi.New(conn).ListKeys(ctx, query)
			if err != nil {
				return err
			}
			all.Keys = append(all.Keys, page.Keys...)
			query.Cursor = page.Cursor
		}
		return out.report(all, func() {
			rows := [][]string{{"ID", "TENANT", "CALLER", "STATE", "CREATED", "EXPIRES", "COMMENT"}}
			for _, key := range all.Keys {
				rows = append(rows, []string{
					key.Id, key.Tenant, key.Caller, keyState(key), when(key.CreatedAt.AsTime()), expiry(key), key.Comment,
				})
			}
			out.table(rows)
		})
	})
}

func keyState(key *adminv1.Key) string {
	switch {
	case apikeys.Active(key):
		return "active"
	case key.RevokedAt != nil:
		return "revoked"
	}
	return "expired"
}

func keyRevokeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "revoke ID", Short: "Revoke an API key, and close its connections", Args: cobra.ExactArgs(1),
		Long: "Revoke an API key, and close its connections. Give its id, or the key itself.\n" +
			"Work that was accepted goes on, unless `sluice halt` stops it.",
		Example: "  sluice key revoke 3f9a1c7e2b4d8a06",
	}
	return forOperator(cmd, func(ctx context.Context, conn *nats.Conn, out *printer, args []string) error {
		key, err := adminapi.New(conn).RevokeKey(ctx, &adminv1.KeyRef{Id: apikeys.ID(args[0])})
		if err != nil {
			return err
		}
		return out.report(key, func() { out.line("revoked key %s of %s, tenant %s", key.Id, key.Caller, key.Tenant) })
	})
}
