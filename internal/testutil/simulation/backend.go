package simulation

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/sluice-run/sluice/sandboxes"
)

// A Backend starts sandboxes that only pretend to run code, since a real process cannot
// follow a fake clock. A program is a list of these commands, with semicolons between:
//
//	echo TEXT    print a line
//	sleep N      wait for N seconds
//	exit N       end with that status
//	append TEXT  add a line to the sandbox's one file, which is saved with a session
//	cat          print that file
//	later N TEXT leave a process that appends after N seconds
//	read         print standard input, up to its end
//	crash        lose the sandbox
//	volume append PATH TEXT, volume cat PATH
//	             the same for the one file of a volume
//
// A program that reaches its end has used one second of CPU time. While the last line of the file is "unsavable",
// saving it fails.
type Backend struct {
	// Description is what Info returns. Set it before a worker starts.
	Description sandboxes.Info

	mu      sync.Mutex
	onStart func(context.Context) error
	counts  Counts
	// crashed is closed to lose the sandboxes that exist.
	crashed chan struct{}
}

// Counts says what a [Backend] has done.
type Counts struct {
	// Starts counts the calls of Start, and Runs the programs that began.
	Starts, Runs int
	// Open counts the sandboxes that exist now, and Paused those of them that are paused.
	Open, Paused int
	// Saves counts the calls of SaveTree.
	Saves int
	// Weight adds up the weights of the sandboxes that exist, in hundredths.
	Weight int
}

// NewBackend returns a back end that policy knows by a name, such as "gvisor".
func NewBackend(name string) *Backend {
	info := sandboxes.Info{Name: name, Isolation: "userspace-kernel", Runtime: "simulation"}
	return &Backend{Description: info, crashed: make(chan struct{})}
}

// OnStart has each start call hook first, and fail with its error.
func (b *Backend) OnStart(hook func(context.Context) error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.onStart = hook
}

// Fail makes each start fail with an error. Nil lets them succeed again.
func (b *Backend) Fail(err error) { b.OnStart(func(context.Context) error { return err }) }

// Crash loses each sandbox whose program is in a sleep.
func (b *Backend) Crash() {
	b.mu.Lock()
	defer b.mu.Unlock()
	close(b.crashed)
	b.crashed = make(chan struct{})
}

// Counts returns what the back end has done so far.
func (b *Backend) Counts() Counts {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.counts
}

func (b *Backend) add(count *int, n int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	*count += n
}

// Info implements [sandboxes.Backend].
func (b *Backend) Info() sandboxes.Info { return b.Description }

// Sweep implements [sandboxes.Backend].
func (*Backend) Sweep(context.Context) error { return nil }

// Close implements [sandboxes.Backend].
func (*Backend) Close() error { return nil }

// Start implements [sandboxes.Backend].
func (b *Backend) Start(ctx context.Context, _ sandboxes.Spec) (sandboxes.Sandbox, error) {
	b.mu.Lock()
	b.counts.Starts++
	hook, crashed := b.onStart, b.crashed
	b.mu.Unlock()
	if hook != nil {
		if err := hook(ctx); err != nil {
			return nil, err
		}
	}
	b.add(&b.counts.Open, 1)
	s := &sandbox{backend: b, crashed: crashed}
	_ = s.Weigh(1)
	if b.Description.Pauses {
		return pausable{s}, nil
	}
	return s, nil
}

type sandbox struct {
	// The embedded interface is nil: a test that calls a method not defined here panics.
	sandboxes.Session
	backend *Backend
	crashed <-chan struct{}
	closed  sync.Once
	weight  int

	mu sync.Mutex
	// file is saved as a listing. stored is the one that holds it, or empty.
	file, stored string
	// background counts the processes that turns have left.
	background int
	// volumes holds, by path, a sandbox that stands for each copy of one.
	volumes sync.Map
}

func (s *sandbox) Run(ctx context.Context, cmd sandboxes.Command) (sandboxes.Exit, error) {
	s.backend.add(&s.backend.counts.Runs, 1)
	timeout := time.After(cmd.Timeout)
	signals := make(process, 1)
	if cmd.Started != nil {
		cmd.Started(signals)
	}
	for command := range strings.SplitSeq(string(cmd.Code), ";") {
		verb, text, _ := strings.Cut(strings.TrimSpace(command), " ")
		number, _ := strconv.Atoi(text)
		var err error
		switch verb {
		case "echo":
			_, err = fmt.Fprintln(cmd.Stdout, text)
		case "append":
			s.append(text, 0)
		case "volume":
			err = s.onVolume(text, cmd.Stdout)
		case "later":
			s.appendLater(text)
		case "cat":
			file, _, _ := s.look()
			_, err = io.WriteString(cmd.Stdout, file)
		case "read":
			_, err = io.Copy(cmd.Stdout, cmd.Stdin)
		case "exit":
			return sandboxes.Exit{Code: number}, nil
		case "crash":
			err = sandboxes.ErrLost
		case "sleep":
			select {
			case <-time.After(time.Duration(number) * time.Second):
			case number := <-signals:
				return sandboxes.Exit{Code: 128 + number}, nil
			case <-timeout:
				return sandboxes.Exit{TimedOut: true}, nil
			case <-s.crashed:
				err = sandboxes.ErrLost
			case <-ctx.Done():
				err = context.Cause(ctx)
			}
		default:
			return sandboxes.Exit{Code: 127}, nil
		}
		if err != nil {
			return sandboxes.Exit{}, err
		}
	}
	return sandboxes.Exit{CPUTime: time.Second}, nil
}

// A process is ended by any signal that comes during a sleep.
type process chan int

func (process) PID() int { return 7 }

func (p process) Signal(_ context.Context, number int) error {
	select {
	case p <- number:
	default:
	}
	return nil
}

func (process) Resize(context.Context, sandboxes.WindowSize) error { return nil }

func (s *sandbox) Turn(ctx context.Context, cmd sandboxes.Command) (sandboxes.Outcome, error) {
	exit, err := s.Run(ctx, cmd)
	return sandboxes.Outcome{Exit: exit}, err
}

func (*sandbox) WriteFile(context.Context, string, fs.FileMode, io.Reader) error { return nil }

func (*sandbox) Collect(context.Context, []string, func(sandboxes.File, io.Reader) error) error {
	return nil
}

func (s *sandbox) Weigh(weight float64) error {
	before := s.weight
	s.weight = int(100 * weight)
	s.backend.add(&s.backend.counts.Weight, s.weight-before)
	return nil
}

func (s *sandbox) Close() error {
	s.closed.Do(func() { s.backend.add(&s.backend.counts.Open, -1) })
	return s.Weigh(0)
}

type pausable struct{ *sandbox }

func (p pausable) Pause(context.Context) error {
	p.backend.add(&p.backend.counts.Paused, 1)
	return nil
}

func (p pausable) Unpause(context.Context) error {
	p.backend.add(&p.backend.counts.Paused, -1)
	return nil
}
