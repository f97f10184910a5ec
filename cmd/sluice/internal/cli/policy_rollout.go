package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/nats-io/nats.go"
	"github.com/rogpeppe/go-internal/diff"
	"github.com/spf13/cobra"

	"github.com/sluice-run/sluice/internal/audit"
	"github.com/sluice-run/sluice/internal/policy"
	"github.com/sluice-run/sluice/internal/server/adminapi"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/policies"
	adminv1 "github.com/sluice-run/sluice/proto/sluice/admin/v1"
)

// packed loads and packs a policy. It checks the policy before the server does, so that its mistakes are shown
// with the folder's name.
func packed(ctx context.Context, dir string) (archive []byte, digest string, err error) {
	bundle, _, err := policy.Load(ctx, dir)
	if err != nil {
		return nil, "", err
	}
	archive, err = bundle.Pack()
	return archive, bundle.Digest(), err
}

func policyPush() *cobra.Command {
	push := new(adminv1.PolicyPush)
	cmd := &cobra.Command{
		Use: "push DIR", Short: "Make a policy live on every worker, or try it in shadow mode", Args: cobra.ExactArgs(1),
		Example: "  sluice policy push policy --shadow\n  sluice policy push policy -m 'Hold subprocesses' --key policy.key",
	}
	cmd.Flags().BoolVar(&push.Shadow, "shadow", false, "only record where it would differ from the live policy")
	sign := signingFlags(cmd, store.KindPolicy, &push.Comment)
	return forOperator(cmd, func(ctx context.Context, conn *nats.Conn, out *printer, args []string) (err error) {
		var digest string
		if push.Bundle, digest, err = packed(ctx, args[0]); err != nil {
			return err
		}
		if push.Signature, err = sign(digest); err != nil {
			return err
		}
		revision, err := adminapi.New(conn).PushPolicy(ctx, push)
		if err != nil {
			return err
		}
		return out.report(revision, func() {
			out.line("%s is %s", short(digest), map[bool]string{
				false: "live", true: "in shadow mode; `sluice policy shadow` lists the differences",
			}[push.Shadow])
		})
	})
}

func policyShadow() *cobra.Command {
	var stop bool
	cmd := &cobra.Command{
		Use: "shadow", Short: "List where the shadow policy has differed from the live one", Args: cobra.NoArgs,
		Example: "  sluice policy shadow\n  sluice policy shadow --stop",
	}
	cmd.Flags().BoolVar(&stop, "stop", false, "end shadow mode")
	return forOperator(cmd, func(ctx context.Context, conn *nats.Conn, out *printer, _ []string) error {
		ref := &adminv1.Ref{Kind: store.KindPolicy, Name: store.PolicyShadow}
		histories, err := adminapi.New(conn).ListRevisions(ctx, ref)
		if err != nil {
			return err
		}
		shadow := histories.ByName[ref.Name].Current()
		if shadow == nil {
			return errors.New("no policy is in shadow mode: `sluice policy push DIR --shadow` starts one")
		}
		if stop {
			if _, err := adminapi.New(conn).Remove(ctx, ref); err != nil {
				return err
			}
			return out.report(shadow, func() { out.line("%s has left shadow mode", short(shadow.Digest)) })
		}
		return search(ctx, conn, out, &adminv1.Search{
			Filter: &adminv1.Filter{Kind: "shadow", Since: shadow.Time}, Limit: 1000,
		}, func(records []audit.Record) {
			for _, record := range records {
				printChange(out, record.Tenant, record.ID,
					&adminv1.Difference{Gate: record.Outcome, Was: record.Details["was"], Now: record.Details["now"]})
			}
			out.line("%s since %s went into shadow mode at %s",
				counted(len(records), "difference"), short(shadow.Digest), when(shadow.Time.AsTime()))
		})
	})
}

func printChange(out *printer, tenant, id string, d *adminv1.Difference) {
	out.line("%s/%s %s\n  was: %s\n  now: %s", tenant, id, d.Gate, oneLine(d.Was), oneLine(d.Now))
}

func policyReplay() *cobra.Command {
	var limit int64
	cmd := &cobra.Command{
		Use: "replay DIR", Short: "Run a policy over past decisions, and list what would change", Args: cobra.ExactArgs(1),
		Example: "  sluice policy replay policy --since 7d --tenant acme",
	}
	filter := filterFlags(cmd)
	cmd.Flags().Int64Var(&limit, "limit", 10_000, "how many executions to go back at most")
	return forOperator(cmd, func(ctx context.Context, conn *nats.Conn, out *printer, args []string) (err error) {
		replay := &adminv1.Replay{Filter: filter}
		if replay.Bundle, _, err = packed(ctx, args[0]); err != nil {
			return err
		}
		all := new(adminv1.Replayed)
		for replay.Limit = limit; replay.Limit > 0; replay.Limit = limit - all.Compared - all.Skipped {
			page, err := adminapi.New(conn).ReplayPolicy(ctx, replay)
			if err != nil {
				return err
			}
			all.Compared += page.Compared
			all.Skipped += page.Skipped
			all.Changes = append(all.Changes, page.Changes...)
			if page.Next == 0 {
				break
			}
			replay.Before = page.Next
		}
		return out.report(all, func() {
			for _, change := range all.Changes {
				for _, difference := range change.Differences {
					printChange(out, change.Tenant, change.Id, difference)
				}
			}
			out.line("%d of %s would change", len(all.Changes), counted(int(all.Compared), "execution"))
			if all.Skipped > 0 {
				out.line("%d more could not be replayed: they were never judged, or their request is gone", all.Skipped)
			}
		})
	})
}

func policyList() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List the revisions, newest first", Example: "  sluice policy list", Args: cobra.NoArgs}
	return forOperator(cmd, func(ctx context.Context, conn *nats.Conn, out *printer, _ []string) error {
		return listRevisions(ctx, conn, out, &adminv1.Ref{Kind: store.KindPolicy}, true)
	})
}

// revisionOf returns the bundle in a folder, or the revision of that name on the server.
func revisionOf(ctx context.Context, conn *nats.Conn, name string) (policies.Bundle, error) {
	if _, err := os.Stat(name); err == nil {
		return policies.Load(name)
	}
	return stored(ctx, conn, name)
}

func stored(ctx context.Context, conn *nats.Conn, name string) (policies.Bundle, error) {
	files, err := adminapi.New(conn).GetPolicy(ctx, &adminv1.Ref{Digest: name})
	if err != nil {
		return nil, err
	}
	return policies.Unpack(bytes.NewReader(files.Bundle))
}

func policyDiff() *cobra.Command {
	cmd := &cobra.Command{
		Use: "diff [OLD] NEW", Short: "Compare two policies: folders, revisions, live or shadow", Args: cobra.RangeArgs(1, 2),
		Example: "  sluice policy diff policy\n  sluice policy diff 3f9a1c live",
	}
	return forOperator(cmd, func(ctx context.Context, conn *nats.Conn, out *printer, args []string) error {
		older := revisionOf
		if len(args) == 1 {
			args, older = []string{store.PolicyLive, args[0]}, stored
		}
		was, wasErr := older(ctx, conn, args[0])
		now, nowErr := revisionOf(ctx, conn, args[1])
		if err := cmp.Or(wasErr, nowErr); err != nil {
			return err
		}
		patches := map[string]string{}
		for _, name := range slices.Concat(was.Paths(), now.Paths()) {
			if patch := diff.Diff(args[0]+"/"+name, was[name], args[1]+"/"+name, now[name]); patch != nil {
				patches[name] = string(patch)
			}
		}
		return out.report(patches, func() {
			for _, name := range sortedKeys(patches) {
				fmt.Fprint(out.stdout(), printable(patches[name]))
			}
		})
	})
}

func policyPull() *cobra.Command {
	cmd := &cobra.Command{
		Use: "pull DIR [REVISION]", Short: "Write the live policy, or another revision, to a folder", Args: cobra.RangeArgs(1, 2),
		Example: "  sluice policy pull policy",
	}
	return forOperator(cmd, func(ctx context.Context, conn *nats.Conn, out *printer, args []string) error {
		bundle, err := stored(ctx, conn, append(args, store.PolicyLive)[1])
		if err == nil {
			err = writeBundle(args[0], bundle)
		}
		if err != nil {
			return err
		}
		return out.report(map[string]string{"digest": bundle.Digest()}, func() {
			out.line("wrote %s to %s", short(bundle.Digest()), args[0])
		})
	})
}
