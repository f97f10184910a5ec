package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/cmd/sluice/internal/cli/interactive"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

func processCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "process", Short: "List running turns, attach to one, and send it input or a signal",
		Example: "  sluice run --session work --detach --id web -- python3 -m http.server\n  sluice process list work",
	}
	cmd.AddCommand(
		forClient(&cobra.Command{
			Use: "list SESSION", Short: "List the turns that are running in a session",
			Example: "  sluice process list work", Args: cobra.ExactArgs(1),
		}, listProcesses),
		attachCommand(), inputCommand(),
		forClient(&cobra.Command{
			Use: "signal ID SIGNAL", Short: "Send a signal to a running program's process group",
			Example: "  sluice process signal web TERM", Args: cobra.ExactArgs(2),
		}, func(ctx context.Context, client *sluice.Client, out *printer, args []string) error {
			return reportSent(out, client.Signal(ctx, args[0], args[1]))
		}),
	)
	return cmd
}

func reportSent(out *printer, err error) error {
	if err != nil {
		return err
	}
	return out.report(new(sluicev1.ControlResponse), func() {})
}

func listProcesses(ctx context.Context, client *sluice.Client, out *printer, args []string) error {
	all, err := client.Processes(ctx, args[0])
	if err != nil {
		return err
	}
	return out.report(&sluicev1.ProcessesResponse{Processes: all}, func() {
		rows := [][]string{{"ID", "TURN", "PID", "INPUT", "CALLER", "STARTED", "RUNS"}}
		for _, p := range all {
			input := "closed"
			if p.Terminal != nil {
				input = "terminal"
			} else if p.StdinOpen {
				input = "open"
			}
			runs := cmp.Or(strings.Join(p.Command, " "), p.Language+" code")
			if p.Shell != "" {
				runs += " in shell " + p.Shell
			}
			rows = append(rows, []string{
				p.Id, strconv.FormatUint(p.Turn, 10), strconv.Itoa(int(p.Pid)), input, p.Caller, whenSet(p.StartedAt), runs,
			})
		}
		out.table(rows)
	})
}

func inputCommand() *cobra.Command {
	var end bool
	cmd := &cobra.Command{
		Use: "input ID [TEXT]", Short: "Write to a running program's standard input",
		Long: `Send TEXT and a newline. With neither TEXT nor --close, send this command's own standard
input, exactly. The program must have been started with --stdin-open or --tty.`,
		Example: "  sluice process input installer yes\n  sluice process input sorter <names.txt\n  sluice process input sorter --close",
		Args:    cobra.RangeArgs(1, 2),
	}
	cmd.Flags().BoolVar(&end, "close", false, "end the program's input, after TEXT or what is piped in")
	return forClient(cmd, func(ctx context.Context, client *sluice.Client, out *printer, args []string) (err error) {
		if len(args) == 2 {
			err = client.Input(ctx, args[0], []byte(args[1]+"\n"))
		} else if !end || hasStdin() {
			err = copyInput(ctx, interactive.Input(ctx, client, args[0]), cmd.InOrStdin())
		}
		if err == nil && end {
			err = client.CloseInput(ctx, args[0])
		}
		return reportSent(out, err)
	})
}

// copyInput leaves a read behind when ctx ends, since it cannot be interrupted.
func copyInput(ctx context.Context, to io.Writer, from io.Reader) error {
	copied := make(chan error, 1)
	go func() {
		_, err := io.Copy(to, from)
		copied <- err
	}()
	select {
	case err := <-copied:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func attachCommand() *cobra.Command {
	var noStdin bool
	cmd := &cobra.Command{
		Use: "attach ID", Short: "Show a program's output from its start, and pass input on to it",
		Long: `Follow an execution to its end, and exit as "sluice run" would. If it is a turn with open
input, standard input is passed on, but not its end. Leaving does not stop the program:
press Ctrl-C, or if it has a terminal type Enter ~ .`,
		Example: "  sluice process attach web",
		Args:    cobra.ExactArgs(1),
	}
	cmd.Flags().BoolVarP(&noStdin, "no-stdin", "n", false, "do not read standard input")
	return forClient(cmd, func(ctx context.Context, client *sluice.Client, out *printer, args []string) error {
		result, err := attachTo(ctx, client, out, args[0], noStdin)
		if errors.Is(err, errLeft) {
			out.remark("it goes on: `sluice cancel %s` ends it", args[0])
			return nil
		} else if err != nil {
			return err
		}
		return (&runner{out: out}).conclude(result)
	})
}

func attachTo(ctx context.Context, client *sluice.Client, out *printer, id string, noStdin bool) (*sluice.Result, error) {
	known, err := client.Get(ctx, id)
	if err != nil || known.AcceptedAt == nil {
		return known, err
	}
	past, err := client.LastEvent(ctx, id)
	if err != nil {
		return nil, err
	}
	ctx, leave := context.WithCancelCause(ctx)
	defer leave(nil)
	// Until it is known to have no terminal, its output is filtered as if it had.
	link := &interactive.Link{Client: client, ID: id, Stdout: out.stdout(), Terminal: known.Grant.GetLiveInput(), Leave: func(cause error) {
		if cause != nil {
			leave(fmt.Errorf("sending input: %w", cause))
		}
		leave(errLeft)
	}}
	defer link.Close()
	result, err := client.Follow(ctx, id, func(event *sluice.Event) error {
		if event.Type == "start" && known.Session != "" {
			return join(ctx, link, known.Session, noStdin)
		} else if out.json {
			return nil
		}
		return showOutput(link, out, event, event.Seq <= past)
	})
	if cause := context.Cause(ctx); err != nil && errors.Is(cause, context.Canceled) {
		return nil, errLeft
	} else if err != nil {
		return nil, cmp.Or(cause, err)
	}
	return result, nil
}

// join starts a link, if its program is still running.
func join(ctx context.Context, link *interactive.Link, session string, noStdin bool) error {
	running, err := link.Client.Processes(ctx, session)
	if refused, ok := errors.AsType[*sluice.Refusal](err); ok && refused.Status == sluicev1.Status_STATUS_NOT_FOUND {
		return nil // The session is closed, and its turns' output is still there.
	}
	for _, p := range running {
		if p.Id == link.ID {
			link.Input, link.Terminal = p.StdinOpen && !noStdin, p.Terminal != nil
			return link.Start(ctx)
		}
	}
	return err
}
