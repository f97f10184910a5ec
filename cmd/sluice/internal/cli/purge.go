package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/sluice-run/sluice/internal/server/adminapi"
	"github.com/sluice-run/sluice/internal/suggest"
	adminv1 "github.com/sluice-run/sluice/proto/sluice/admin/v1"
)

func purgeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "purge [ID]", Short: "Erase an execution, or all of a user's, from the disks", Args: cobra.MaximumNArgs(1),
		Long: `Erase the code, input and output of an execution, or of all a user's, and with --user the
name too. Sessions and snapshots that hold any of it end as well, even if other users share
them, so try --dry-run first. It succeeds only once every node has erased its copy.`,
		Example: "  sluice purge nightly-42 --tenant acme\n  sluice purge --user u-1093 --tenant acme --dry-run",
	}
	request := new(adminv1.PurgeRequest)
	cmd.Flags().StringVar(&request.Tenant, "tenant", "", "the tenant of the execution or user (required)")
	cmd.Flags().StringVar(&request.User, "user", "", "erase every execution that names this user, and the name")
	cmd.Flags().BoolVar(&request.DryRun, "dry-run", false, "say what would be erased and ended, and change nothing")
	return forOperator(cmd, func(ctx context.Context, conn *nats.Conn, out *printer, args []string) error {
		request.Id = append(args, "")[0]
		if (request.Id == "") == (request.User == "") {
			return errors.New("give either an ID or --user")
		}
		if request.Tenant == "" {
			return errors.New(`give --tenant, since others may use the same id or name; with no logins it is "default"`)
		}
		total, failure := purgeAll(ctx, adminapi.New(conn), request, out)
		if total == nil {
			return failure
		}
		if err := errors.Join(failure, out.report(total, func() { printPurged(out, request, total) })); err != nil {
			return err
		}
		if total.Unfinished > 0 && !request.DryRun {
			return errors.New(counted(int(total.Unfinished), "execution") +
				" had not ended, so the user's name stays too: cancel them or wait, then purge again")
		}
		return nil
	})
}

// purgeAll calls until the purge is finished, and adds the replies up. The sum is nil if there was no reply.
func purgeAll(ctx context.Context, admin adminapi.Client, request *adminv1.PurgeRequest, out *printer) (total *adminv1.Purged, _ error) {
	for {
		part, err := admin.Purge(ctx, request)
		if err != nil {
			return total, err
		}
		if total == nil {
			total = new(adminv1.Purged)
		}
		total.Executions += part.Executions
		total.Objects += part.Objects
		total.Sessions = append(total.Sessions, part.Sessions...)
		total.Snapshots = append(total.Snapshots, part.Snapshots...)
		total.Volumes = append(total.Volumes, part.Volumes...)
		total.More = part.More
		if request.Scrub == 0 {
			total.Unfinished, total.Forgotten = part.Unfinished, total.Forgotten || part.Forgotten
		}
		if !part.More {
			return total, nil
		}
		if request.Scrub == 0 && part.Scrub != 0 {
			out.remark("waiting for the nodes to erase their disks; they go on if this command is stopped")
		}
		request.Scrub = part.Scrub
	}
}

func printPurged(out *printer, request *adminv1.PurgeRequest, purged *adminv1.Purged) {
	say := func(did, would, what string) {
		if request.DryRun {
			did = "would " + would
		}
		out.line("%s %s", did, what)
	}
	erased := "erased"
	if purged.More {
		erased = "deleted"
	}
	what := counted(int(purged.Executions), "execution")
	if purged.Objects > 0 {
		what += " and " + counted(int(purged.Objects), "object")
	}
	say(erased, "erase", what)
	for _, session := range purged.Sessions {
		what := "session " + session.Name
		if len(session.SharedWith) > 0 {
			what += ", shared with " + quoteAll(session.SharedWith)
		}
		say("ended", "end", what)
		for _, turn := range session.Interrupted {
			what := "turn " + turn.Id
			if turn.User != "" {
				what += " of " + quoteAll([]string{turn.User})
			}
			say("interrupted", "interrupt", what)
		}
	}
	for _, snapshot := range purged.Snapshots {
		say("discarded", "discard", "snapshot "+snapshot)
	}
	for _, volume := range purged.Volumes {
		say("deleted", "delete", "volume "+volume)
	}
	switch {
	case purged.Forgotten:
		say("removed", "remove", "the user's name from usage, search and quotas")
	case request.DryRun && purged.Unfinished > 0:
		out.line("would leave %s, and so the user's name", counted(int(purged.Unfinished), "unfinished execution"))
	case request.User != "" && purged.Unfinished == 0:
		out.remark("tenant %s has no user of that name, or no longer: if you expected one, check both", suggest.Quote(request.Tenant))
	}
}

// quoteAll quotes users' names, which may be any text.
func quoteAll(names []string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = fmt.Sprintf("%q", name)
	}
	return strings.Join(quoted, ", ")
}
