package cli

import (
	"bytes"
	"context"
	"fmt"
	"os"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/sluice-run/sluice/cmd/sluice/internal/cli/plugin"
	"github.com/sluice-run/sluice/internal/server/adminapi"
	"github.com/sluice-run/sluice/internal/signing"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/plugins"
	adminv1 "github.com/sluice-run/sluice/proto/sluice/admin/v1"
)

func keygenCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "keygen FILE", Short: "Make a key for signing policy, plugins or the audit log", Args: cobra.ExactArgs(1),
		Long:    "Write a private key to FILE, and print the public key that goes in the configuration.",
		Example: "  sluice keygen policy.key",
	}
	out := newPrinter(cmd)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		key, err := signing.CreateKey(args[0])
		if err != nil {
			return err
		}
		return out.report(map[string]string{"public_key": signing.Public(key)}, func() { out.line("%s", signing.Public(key)) })
	}
	return cmd
}

// signingFlags adds the flags of a push, and returns a function that signs a digest if a key was given.
func signingFlags(cmd *cobra.Command, kind string, comment *string) func(digest string) (string, error) {
	cmd.Flags().StringVarP(comment, "message", "m", "", "why, for the list of revisions and the audit log")
	path := cmd.Flags().String("key", "", "sign it with the key in `FILE`")
	return func(digest string) (string, error) {
		if *path == "" {
			return "", nil
		}
		key, err := signing.ReadKey(*path)
		if err != nil {
			return "", err
		}
		return signing.Sign(key, kind, digest), nil
	}
}

func listRevisions(ctx context.Context, conn *nats.Conn, out *printer, ref *adminv1.Ref, past bool) error {
	histories, err := adminapi.New(conn).ListRevisions(ctx, ref)
	if err != nil {
		return err
	}
	type listed struct {
		Name string `json:"name"`
		store.Revision
		Current bool `json:"current"`
	}
	all := []listed{}
	for _, name := range sortedKeys(histories.ByName) {
		for i, r := range histories.ByName[name].Revisions {
			if r.Digest == "" || (i > 0 && !past) {
				continue
			}
			revision := store.Revision{
				Digest: r.Digest, Time: r.Time.AsTime(), Actor: r.Actor, Comment: r.Comment,
				Signature: r.Signature, Builtin: r.Builtin, Manifest: r.Manifest,
			}
			all = append(all, listed{name, revision, i == 0})
		}
	}
	return out.report(all, func() {
		rows := [][]string{{"NAME", "REVISION", "STATE", "SIGNED", "TIME", "BY", "MESSAGE"}}
		for _, r := range all {
			state := map[bool]string{true: "current", false: "past"}[r.Current]
			signed := map[bool]string{true: "yes", false: "no"}[r.Signature != ""]
			rows = append(rows, []string{r.Name, short(r.Digest), state, signed, when(r.Time), r.Actor, r.Comment})
		}
		out.table(rows)
	})
}

func rollbackCommand(kind string) *cobra.Command {
	cmd := &cobra.Command{
		Use: "rollback NAME [REVISION]", Short: "Go back to the revision before, or to a given one", Args: cobra.RangeArgs(1, 2),
		Example: "  sluice plugin rollback house-rules\n  sluice plugin rollback house-rules 3f9a1c",
	}
	if kind == store.KindPolicy {
		cmd.Use = "rollback [REVISION]"
		cmd.Args = cobra.MaximumNArgs(1)
		cmd.Example = "  sluice policy rollback\n  sluice policy rollback 3f9a1c"
	}
	return forOperator(cmd, func(ctx context.Context, conn *nats.Conn, out *printer, args []string) error {
		if kind == store.KindPolicy {
			args = append([]string{store.PolicyLive}, args...)
		}
		revision, err := adminapi.New(conn).Rollback(ctx, &adminv1.Ref{Kind: kind, Name: args[0], Digest: append(args, "")[1]})
		if err != nil {
			return err
		}
		return out.report(revision, func() { out.line("%s is live", short(revision.Digest)) })
	})
}

func pluginCommand() *cobra.Command {
	cmd := plugin.Command()
	list := forOperator(&cobra.Command{
		Use:     "list [NAME]",
		Short:   "List the pushed plugins, or one plugin's revisions",
		Example: "  sluice plugin list",
		Args:    cobra.MaximumNArgs(1),
	}, func(ctx context.Context, conn *nats.Conn, out *printer, args []string) error {
		return listRevisions(ctx, conn, out, &adminv1.Ref{Kind: store.KindPlugin, Name: append(args, "")[0]}, len(args) == 1)
	})
	remove := forOperator(&cobra.Command{
		Use:     "rm NAME",
		Short:   "Stop using a plugin; a rollback brings it back",
		Example: "  sluice plugin rm house-rules",
		Args:    cobra.ExactArgs(1),
	}, func(ctx context.Context, conn *nats.Conn, out *printer, args []string) error {
		if _, err := adminapi.New(conn).Remove(ctx, &adminv1.Ref{Kind: store.KindPlugin, Name: args[0]}); err != nil {
			return err
		}
		return out.report(map[string]string{"removed": args[0]}, func() { out.line("removed %s", args[0]) })
	})
	cmd.AddCommand(pluginPush(), list, remove, rollbackCommand(store.KindPlugin))
	return cmd
}

func pluginPush() *cobra.Command {
	push := new(adminv1.PluginPush)
	cmd := &cobra.Command{
		Use: "push FILE", Short: "Give a plugin to every analysis worker", Args: cobra.ExactArgs(1),
		Example: "  sluice plugin push plugin.wasm -m 'Ban os.system' --key plugins.key",
	}
	sign := signingFlags(cmd, store.KindPlugin, &push.Comment)
	return forOperator(cmd, func(ctx context.Context, conn *nats.Conn, out *printer, args []string) error {
		if info, err := os.Stat(args[0]); err == nil && (info.IsDir() || info.Size() > plugins.MaxModuleSize) {
			return fmt.Errorf("%s is not a module of at most %d bytes: `sluice plugin build` makes plugin.wasm",
				args[0], plugins.MaxModuleSize)
		}
		module, err := os.ReadFile(args[0])
		if err != nil {
			return err
		}
		push.Digest = plugins.Digest(module)
		if push.Signature, err = sign(push.Digest); err != nil {
			return err
		}
		if err := uploadBlob(ctx, adminapi.New(conn), store.KindPlugin, push.Digest, bytes.NewReader(module)); err != nil {
			return err
		}
		pushed, err := adminapi.New(conn).PushPlugin(ctx, push)
		if err != nil {
			return fmt.Errorf("%s was refused: %w", args[0], err)
		}
		return out.report(pushed, func() { out.line("%s is live as %s", pushed.Name, pushed.Revision.GetDigest()) })
	})
}
