package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/pflag"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/cmd/sluice/internal/cli/interactive"
	"github.com/sluice-run/sluice/internal/client/foreground"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// errLeft means that the user has left a program that goes on.
var errLeft = errors.New("left running")

// addProcessFlags adds the flags of `sluice run` that say where and how the program runs.
func (r *runner) addProcessFlags(flags *pflag.FlagSet) {
	fields := &r.fields
	flags.StringVar(&fields.Cwd, "cwd", "", "the working directory in the sandbox: a `NAME` in the workspace, or an absolute one")
	flags.StringVar(&fields.Shell, "shell", "", "run Bash in the session's shell of this `NAME`, which keeps its directory and variables")
	flags.BoolVar(&fields.Concurrent, "concurrent", false, "let the session's later turns run beside this one")
	flags.BoolVarP(&fields.StdinOpen, "stdin-open", "i", false, "pass standard input on as it comes, while the program runs")
	flags.BoolVarP(&r.tty, "tty", "t", false, "run on a terminal; Enter ~ . leaves it")
	flags.BoolVarP(&r.detach, "detach", "d", false, "print the id once the program is running, and leave it; implies --concurrent")
}

// completeProcess turns those flags into fields.
func (r *runner) completeProcess() error {
	if r.tty {
		r.fields.Terminal = interactive.Size()
	}
	if r.detach && r.fields.Session == "" {
		return errors.New("--detach needs a --session, where the program can go on")
	}
	if r.detach && r.outDir != "" {
		return errors.New("--detach does not wait for files: fetch them with `sluice get ID --wait --out DIR`")
	}
	r.fields.Concurrent = r.fields.Concurrent || r.detach
	return nil
}

// stream follows the execution to its end. A signal, or output that can no longer be written, cancels it.
// If the user leaves a concurrent turn, that goes on, and the error is errLeft.
func (r *runner) stream(ctx context.Context, client *sluice.Client, request *sluice.Request) (*sluice.Result, error) {
	ctx, giveUp := context.WithCancel(ctx)
	request.Id = cmp.Or(request.Id, foreground.NewName())
	// Otherwise a closed pipe would end this process, and leave the run going.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	left := make(chan error, 1)
	leave := func(cause error) {
		select {
		case left <- cause:
		default:
		}
	}
	link := &interactive.Link{
		Client: client, ID: request.Id, Stdout: r.out.stdout(), Leave: leave,
		Input: hasOpenInput(request) && !r.noStdin, EndInput: true, Terminal: request.Terminal != nil,
	}
	defer link.Close()
	begin := func() error {
		if r.detach {
			leave(nil)
			return nil
		}
		return link.Start(ctx)
	}
	caller := foreground.Caller{Client: client, Held: announceHold(r.out, r.hasServer())}
	var result *sluice.Result
	ended := make(chan error, 1)
	go func() {
		defer giveUp()
		var err error
		result, err = caller.Do(ctx, request, r.eventHandler(link, begin, giveUp))
		ended <- err
	}()

	select {
	case err := <-ended:
		return result, err
	case cause := <-left:
		if cause != nil {
			cause = fmt.Errorf("sending input: %w", cause)
		}
		if request.Concurrent && r.hasServer() && !r.passing {
			return &sluice.Result{Id: request.Id, Session: request.Session, Status: sluicev1.Status_STATUS_RUNNING}, cmp.Or(cause, errLeft)
		}
		link.Close()
		giveUp()
		err := <-ended
		return result, cmp.Or(cause, err)
	}
}

func hasOpenInput(request *sluice.Request) bool { return request.StdinOpen || request.Terminal != nil }

// eventHandler shows an execution's output, and calls begin once its program can be reached.
func (r *runner) eventHandler(link *interactive.Link, begin func() error, giveUp func()) func(*sluice.Event) error {
	attempt := uint32(0)
	return func(event *sluice.Event) error {
		if event.Type == "start" {
			return begin()
		}
		if event.Stream == "" || r.out.json || r.detach {
			return nil
		}
		if attempt != 0 && event.Attempt != attempt {
			r.out.remark("the run was lost, and started again")
		}
		attempt = event.Attempt
		if showOutput(link, r.out, event, false) != nil {
			giveUp()
		}
		return nil
	}
}

func showOutput(link *interactive.Link, out *printer, event *sluice.Event, past bool) (err error) {
	switch {
	case event.Stream == "stdout" || event.Stream == "stderr" && link.Terminal:
		err = link.Show(event.Data, past)
	case event.Stream == "stderr":
		_, err = out.cmd.ErrOrStderr().Write(event.Data)
	}
	return err
}

// unfinished passes on an error of stream, or says how to find a program that was left running.
func (r *runner) unfinished(running *sluice.Result, err error) error {
	if !errors.Is(err, errLeft) {
		return err
	}
	return r.out.report(running, func() {
		if r.detach {
			r.out.line("%s", running.Id)
		} else {
			r.out.remark("it goes on: `sluice process attach %s` returns to it", running.Id)
		}
	})
}
