package sandboxtest

import (
	"context"
	"io"
	"strings"
	"sync"

	"github.com/sluice-run/sluice/sandboxes"
)

func concurrent(cmd sandboxes.Command) sandboxes.Command {
	cmd.Concurrent = true
	return cmd
}

func in(dir string, cmd sandboxes.Command) sandboxes.Command {
	cmd.Dir = dir
	return cmd
}

func inShell(name, source string) sandboxes.Command {
	cmd := bash(source)
	cmd.Shell = name
	return cmd
}

// A transcript is output that can be waited for.
type transcript struct {
	mu   sync.Mutex
	text strings.Builder
	// grown has a token after each write.
	grown chan struct{}
}

func (t *transcript) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	select {
	case t.grown <- struct{}{}:
	default:
	}
	return t.text.Write(p)
}

func (t *transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}

// A running is a command in progress, with open input.
type running struct {
	sandboxes.Process
	c              check
	input          *io.PipeWriter
	stdout, stderr transcript
	// seen is how much of stdout [running.awaits] has passed.
	seen   int
	cancel context.CancelCauseFunc

	// done guards outcome and err.
	done    chan struct{}
	outcome sandboxes.Outcome
	err     error
}

// begin starts a turn, and returns once it is running.
func (b box) begin(cmd sandboxes.Command) *running {
	b.c.Helper()
	return b.beginWith(as[sandboxes.Session](b).Turn, cmd)
}

func (b box) beginWith(call func(context.Context, sandboxes.Command) (sandboxes.Outcome, error), cmd sandboxes.Command) *running {
	b.c.Helper()
	r := &running{c: b.c, done: make(chan struct{})}
	r.stdout.grown = make(chan struct{}, 1)
	ctx, cancel := context.WithCancelCause(b.c.ctx)
	started := make(chan sandboxes.Process, 1)
	cmd.Stdin, r.input = io.Pipe()
	cmd.Stderr, r.cancel = &r.stderr, cancel
	if cmd.Stdout == nil {
		cmd.Stdout = &r.stdout
	}
	cmd.Started = func(p sandboxes.Process) {
		if r.stdout.String()+r.stderr.String() != "" {
			b.c.Error("output came before Started")
		}
		started <- p
	}
	go func() {
		defer close(r.done)
		defer r.input.Close()
		r.outcome, r.err = call(ctx, cmd)
	}()
	b.c.Cleanup(func() {
		cancel(nil)
		<-r.done
	})
	select {
	case r.Process = <-started:
	case <-r.done:
		if len(started) == 0 {
			b.c.Fatalf("%s\ndid not start: %v, %v", cmd.Code, r.err, r.turned())
		}
		r.Process = <-started
	}
	return r
}

func (r *running) turned() turned { return turned{r.outcome, r.stdout.String(), r.stderr.String()} }

func (r *running) types(text string) {
	r.c.Helper()
	_, err := io.WriteString(r.input, text)
	r.c.must(err)
}

// awaits waits until the text has been printed, after all that was awaited before.
func (r *running) awaits(text string) {
	r.c.Helper()
	for ended := false; ; {
		if i := strings.Index(r.stdout.String()[r.seen:], text); i >= 0 {
			r.seen += i + len(text)
			return
		}
		if ended {
			r.c.Fatalf("it ended before it printed %q: %v, %v", text, r.err, r.turned())
		}
		select {
		case <-r.stdout.grown:
		case <-r.done:
			ended = true
		}
	}
}

// ends waits for the end, and checks the exit status.
func (r *running) ends(code int) turned {
	r.c.Helper()
	<-r.done
	if r.err != nil || r.outcome.Code != code {
		r.c.Fatalf("want status %d, got %v, %v", code, r.err, r.turned())
	}
	return r.turned()
}

// gives is [box.gives] for the end of the turn.
func (r *running) gives(want string) turned {
	r.c.Helper()
	got := r.ends(0)
	if got.StateLost || got.stdout+got.value() != want || got.stderr != "" {
		r.c.Fatalf("got %v\nwant %q", got, want)
	}
	return got
}

// stop ends the turn's context, and checks that the turn ends with that cause.
func (r *running) stop(cause error) turned {
	r.c.Helper()
	r.cancel(cause)
	<-r.done
	r.c.wantError("a stopped turn", r.err, cause)
	return r.turned()
}
