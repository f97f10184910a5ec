package sandboxtest

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice-run/sluice/sandboxes"
)

// Leaks performs many runs, most of which end badly, and checks that nothing is
// left. Leftovers lists the processes, mounts, cgroups, containers and files
// that sandboxes hold on the host. Nothing else may use the back end meanwhile.
// The variable SLUICE_TEST_LEAK_RUNS overrides the number of runs.
func Leaks(t *testing.T, backend sandboxes.Backend, runs int, leftovers func() []string, opts ...Option) {
	if text := os.Getenv("SLUICE_TEST_LEAK_RUNS"); text != "" {
		var err error
		if runs, err = strconv.Atoi(text); err != nil || runs < 1 {
			t.Fatalf("SLUICE_TEST_LEAK_RUNS is %q, and not a count", text)
		}
	}
	c := newSuite(backend, opts).check(t)
	first := c.open(c.spec("bash"))
	if len(leftovers()) == 0 {
		t.Fatal("leftovers sees nothing of a live sandbox, so it would miss a leak")
	}
	c.must(first.Close())
	goroutines, descriptors := runtime.NumGoroutine(), openFiles()

	var next atomic.Int64
	var workers sync.WaitGroup
	for range 3 {
		workers.Go(func() {
			for n := int(next.Add(1)); n <= runs && !t.Failed(); n = int(next.Add(1)) {
				if err := c.roughRun(n); err != nil {
					t.Errorf("run %d: %v", n, err)
				}
			}
		})
	}
	workers.Wait()

	c.becomesEmpty(func() []string {
		left := leftovers()
		// A client library may keep a few idle connections.
		if n := runtime.NumGoroutine() - goroutines; n > 8 {
			left = append(left, fmt.Sprint(n, " goroutines"))
		}
		if n := openFiles() - descriptors; n > 4 {
			left = append(left, fmt.Sprint(n, " descriptors"))
		}
		return left
	})
}

// roughRun ends a sandbox in the nth way.
func (c check) roughRun(n int) (err error) {
	ctx, cancel := context.WithTimeout(c.Context(), c.scaled(3*time.Minute))
	defer cancel()
	const ways = 7
	if n%ways == 0 { // at some point of its start
		defer time.AfterFunc(c.scaled(time.Duration(1<<(n/ways%9))*time.Millisecond/2), cancel).Stop()
	}
	spec := c.spec("bash")
	serving(echo)(&spec)
	s, err := c.backend.Start(ctx, spec)
	if err != nil {
		return except(err, context.Canceled)
	}
	defer func() { err = errors.Join(err, s.Close()) }()

	cmd := bash("exec 3<>/dev/tcp/127.0.0.1/3128; sleep 9999 & echo data >file; echo started; wait")
	var want error
	switch n % ways {
	case 0:
		return nil
	case 1:
		cmd = bash("sleep 9999 & echo done")
	case 2:
		cmd.Timeout = 20 * time.Millisecond
	case 3:
		cmd.Stdout, want = onOutput(cancel), context.Canceled
	case 4:
		cmd.Stdout, want = onOutput(func() { go s.Close() }), sandboxes.ErrLost
	case 5:
		cmd.Stdout, want = limited(0), errFull
	case 6:
		cmd = bash("sleep 9999 & kill -KILL -1 1 $$")
	}
	if _, err := s.Run(ctx, cmd); !errors.Is(err, want) {
		return fmt.Errorf("got error %v, want %v", err, want) //nolint:errorlint // either may be nil
	}
	return nil
}

func except(err, expected error) error {
	if errors.Is(err, expected) {
		return nil
	}
	return err
}

// crashVariable tells a copy of the test that it is the worker, and where.
const crashVariable = "SLUICE_TEST_DOOMED_WORKER"

// Crash kills a worker in the middle of a run, and checks that the next one's
// sweep leaves nothing. The worker is a copy of the calling test, which must do
// nothing costly first. Open returns a back end that keeps its state in dir, and
// leftovers lists what is on the host of the back ends that have used dir.
func Crash(t *testing.T, open func(dir string) sandboxes.Backend, leftovers func(dir string) []string, opts ...Option) {
	if dir := os.Getenv(crashVariable); dir != "" {
		c := newSuite(open(dir), opts).check(t)
		c.start("python") // one that only waits
		cmd := bash("sleep 9999 & echo started; wait")
		cmd.Stdout = os.Stdout
		_, err := c.start("bash").Run(c.ctx, cmd)
		t.Fatalf("the worker was not killed: %v", err)
	}

	dir := t.TempDir()
	// Opening comes first, so that a test that open skips starts no worker.
	c := newSuite(open(dir), opts).check(t)
	only := "^" + strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^") + "$"
	worker := exec.CommandContext(c.ctx, os.Args[0], "-test.run="+only)
	worker.Env = append(os.Environ(), crashVariable+"="+dir)
	out, err := worker.StdoutPipe()
	if err = errors.Join(err, worker.Start()); err != nil {
		t.Fatal(err)
	}
	kill := sync.OnceFunc(func() { _, _ = worker.Process.Kill(), worker.Wait() })
	defer kill()
	var said []string
	for lines := bufio.NewScanner(out); ; said = append(said, lines.Text()) {
		if !lines.Scan() {
			t.Fatalf("the worker ended, or hung, before its program started:\n%s", strings.Join(said, "\n"))
		} else if lines.Text() == "started" {
			break
		}
	}

	c.must(c.backend.Sweep(c.ctx))
	if len(leftovers(dir)) == 0 {
		t.Fatal("nothing is left of a worker that is still alive")
	}
	kill()
	c.must(errors.Join(c.backend.Sweep(c.ctx), c.backend.Close()))
	c.becomesEmpty(func() []string { return leftovers(dir) })
}

func (c check) becomesEmpty(list func() []string) {
	c.Helper()
	deadline := time.Now().Add(c.scaled(30 * time.Second))
	for left := list(); len(left) > 0; left = list() {
		if time.Now().After(deadline) {
			c.Fatalf("left behind:\n%s", strings.Join(left, "\n"))
		}
		time.Sleep(50 * time.Millisecond)
	}
}

// openFiles counts this process's descriptors, where the system lists them.
func openFiles() int {
	entries, _ := os.ReadDir("/dev/fd")
	return len(entries)
}
