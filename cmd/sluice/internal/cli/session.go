package cli

import (
	"context"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"google.golang.org/protobuf/types/known/timestamppb"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/cmd/sluice/internal/cli/exit"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/proto/wire"
)

// addSessionFlags adds the flags of `sluice run` that make it a turn.
func addSessionFlags(flags *pflag.FlagSet, r *sluice.Request) {
	flags.StringVar(&r.Session, "session", "",
		"run in the session of this `NAME`, which opens on first use (on the local server, unless --server)")
	flags.StringVar(&r.Resume, "resume", "", "open the session from the snapshot of this `NAME`")
	flags.StringVar(&r.Snapshot, "snapshot", "", "afterwards, save the session as a snapshot of this `NAME`")
	flags.Int32SliceVar(&r.Expose, "expose", nil, "serve a `PORT` of the session as a preview")
	flags.StringVar(&r.Kernel, "kernel", "", "run the cell in the session's kernel of this `NAME`, which has its own variables")
	flags.BoolVar(&r.Restart, "restart", false, "start the kernel or shell afresh first")
	flags.BoolVar(&r.Rich, "rich", false, "run the code as a notebook's cell, as a session does")
}

func sessionCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "session", Short: "List, extend, save and close sessions",
		Example: "  sluice run --session work -c 'x = 6'\n  sluice session list\n  sluice session close work",
	}
	cmd.AddCommand(
		forClient(&cobra.Command{
			Use: "list", Short: "List a tenant's sessions", Example: "  sluice session list", Args: cobra.NoArgs,
		}, listSessions),
		forClient(&cobra.Command{
			Use:     "close SESSION...",
			Short:   "End sessions and free their names",
			Example: "  sluice session close work",
			Args:    cobra.MinimumNArgs(1),
		}, closeSessions),
		forClient(&cobra.Command{
			Use:     "extend SESSION DURATION",
			Short:   "Keep a session for at least this long from now",
			Example: "  sluice session extend work 24h",
			Args:    cobra.ExactArgs(2),
		}, extendSession),
		forClient(&cobra.Command{
			Use:     "deadline SESSION DURATION [expire|close|pause|pause-files]",
			Short:   "Stop a session this long from now",
			Example: "  sluice session deadline work 10m pause",
			Args:    cobra.RangeArgs(2, 3),
		}, setDeadline),
		forClient(&cobra.Command{
			Use:     "pause SESSION...",
			Short:   "Save sessions and give up their sandboxes, until their next turn",
			Example: "  sluice session pause work",
			Args:    cobra.MinimumNArgs(1),
		}, pauseSessions),
		forClient(&cobra.Command{
			Use:     "metrics SESSION",
			Short:   "Show what a session's sandbox is using",
			Example: "  sluice session metrics work",
			Args:    cobra.ExactArgs(1),
		}, showMetrics),
		forClient(&cobra.Command{
			Use:     "snapshot SESSION SNAPSHOT",
			Short:   "Save a session under a name",
			Example: "  sluice session snapshot work loaded",
			Args:    cobra.ExactArgs(2),
		}, saveSession),
		forClient(&cobra.Command{
			Use:     "resume SNAPSHOT SESSION...",
			Short:   "Open new sessions from a snapshot",
			Example: "  sluice session resume loaded try-1 try-2",
			Args:    cobra.MinimumNArgs(2),
		}, resumeSessions),
		forClient(&cobra.Command{
			Use:     "snapshots [SESSION]",
			Short:   "List snapshots",
			Example: "  sluice session snapshots",
			Args:    cobra.MaximumNArgs(1),
		}, listSnapshots),
		forClient(&cobra.Command{
			Use:     "discard SNAPSHOT...",
			Short:   "Delete snapshots",
			Example: "  sluice session discard loaded",
			Args:    cobra.MinimumNArgs(1),
		}, discardSnapshots),
	)
	return cmd
}

func whenSet(timeFlag *timestamppb.Timestamp) string {
	if timeFlag == nil {
		return ""
	}
	return when(timeFlag.AsTime())
}

func listSessions(ctx context.Context, client *sluice.Client, out *printer, _ []string) error {
	all, err := client.Sessions(ctx)
	if err != nil {
		return err
	}
	return out.report(&sluicev1.SessionsResponse{Sessions: all}, func() {
		rows := [][]string{{"SESSION", "STATE", "TURNS", "BACK END", "CALLER", "USED", "EXPIRES", ""}}
		for _, s := range all {
			expires, remark := whenSet(s.ExpiresAt), s.Cause
			switch {
			case s.State == sluicev1.State_STATE_LOST || s.State == sluicev1.State_STATE_EXPIRED:
				expires = ""
			case s.Cause != "":
				remark = fmt.Sprintf("%s; its files are from turn %d", s.Cause, s.SavedTurn)
			case s.SaveError != "":
				remark = fmt.Sprintf("not saved since turn %d: %s", s.SavedTurn, s.SaveError)
			}
			rows = append(rows, []string{
				s.Name, s.State.Name(), strconv.FormatUint(s.Turns, 10), s.Backend, s.Caller, whenSet(s.UsedAt), expires,
				remark,
			})
		}
		out.table(rows)
	})
}

func listSnapshots(ctx context.Context, client *sluice.Client, out *printer, args []string) error {
	all, err := client.Snapshots(ctx, append(args, "")[0])
	if err != nil {
		return err
	}
	return out.report(&sluicev1.SnapshotsResponse{Snapshots: all}, func() {
		rows := [][]string{{"SNAPSHOT", "SESSION", "TURN", "HOLDS", "SIZE", "BACK END", "CREATED", "EXPIRES"}}
		for _, s := range all {
			holds := "files"
			if s.Memory {
				holds = "files and memory"
			}
			rows = append(rows, []string{
				s.Name, s.Session, strconv.FormatUint(s.Turn, 10), holds, fmt.Sprintf("%.1f MB", float64(s.Size)/(1<<20)),
				s.Backend, whenSet(s.CreatedAt), whenSet(s.ExpiresAt),
			})
		}
		out.table(rows)
	})
}

// forEach acts on each name. It continues after a failure, and returns an error at the end.
func forEach(out *printer, names []string, act func(name string) error) (status error) {
	for _, name := range names {
		if err := act(name); err != nil {
			out.remark("%s: %v", name, advised(err))
			status = exit.Status(1)
		}
	}
	return status
}

func closeSessions(ctx context.Context, client *sluice.Client, out *printer, names []string) error {
	return forEach(out, names, func(name string) error {
		session, err := client.CloseSession(ctx, name)
		if err != nil {
			return err
		}
		return out.report(&sluicev1.CloseResponse{Session: session}, func() { out.line("closed %s", name) })
	})
}

func discardSnapshots(ctx context.Context, client *sluice.Client, out *printer, names []string) error {
	return forEach(out, names, func(name string) error {
		snapshot, err := client.Discard(ctx, name)
		if err != nil {
			return err
		}
		return out.report(&sluicev1.DiscardResponse{Snapshot: snapshot}, func() { out.line("discarded %s", name) })
	})
}

func extendSession(ctx context.Context, client *sluice.Client, out *printer, args []string) error {
	r := &sluice.Request{}
	if err := wire.JSON.Unmarshal(fmt.Appendf(nil, `{"session":%q,"extend":%q}`, args[0], args[1]), r); err != nil {
		return err
	}
	return turnOfExisting(ctx, client, out, r, func(result *sluice.Result) {
		out.line("%s lasts until %s", r.Session, whenSet(result.SessionExpiresAt))
	})
}

func saveSession(ctx context.Context, client *sluice.Client, out *printer, args []string) error {
	r := &sluice.Request{Session: args[0], Snapshot: args[1]}
	return turnOfExisting(ctx, client, out, r, func(*sluice.Result) { out.line("saved %s as %s", r.Session, r.Snapshot) })
}

func resumeSessions(ctx context.Context, client *sluice.Client, out *printer, args []string) error {
	return forEach(out, args[1:], func(name string) error {
		return quietTurn(ctx, client, out, &sluice.Request{Session: name, Resume: args[0]}, func(result *sluice.Result) {
			out.line("opened %s from %s", name, args[0])
			if result.StateLost {
				out.remark("%s has the snapshot's files, but no variables or processes", name)
			}
		})
	})
}

// turnOfExisting runs a turn only if its session exists, so that a mistyped name does not open a new one.
func turnOfExisting(ctx context.Context, client *sluice.Client, out *printer, r *sluice.Request, say func(*sluice.Result)) error {
	return forEach(out, []string{r.Session}, func(name string) error {
		if _, err := client.Session(ctx, name); err != nil {
			return err
		}
		return quietTurn(ctx, client, out, r, say)
	})
}

// quietTurn runs a turn that has no code, and fails unless it succeeds.
func quietTurn(ctx context.Context, client *sluice.Client, out *printer, r *sluice.Request, say func(*sluice.Result)) error {
	result, err := client.Run(ctx, r)
	if err == nil && result.Status == sluicev1.Status_STATUS_HELD {
		out.remark("%s waits for approval", result.Id)
		result, err = client.Wait(ctx, result.Id)
	}
	if err != nil {
		return err
	}
	succeeded := result.Status == sluicev1.Status_STATUS_SUCCEEDED
	err = out.report(result, func() {
		if succeeded {
			say(result)
		}
	})
	if err == nil && !succeeded {
		err = &sluice.Refusal{Status: result.Status, Reasons: result.Reasons}
	}
	return err
}
