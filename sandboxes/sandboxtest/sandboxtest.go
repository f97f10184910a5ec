// Package sandboxtest is the conformance suite that every back end passes. It
// needs python3, node, bash and coreutils in the template.
package sandboxtest

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice-run/sluice/sandboxes"
)

// An Option changes how the suite runs.
type Option func(*suite)

// TimeScale multiplies every deadline, for a back end that is being emulated.
// Above 1 it also runs the cases one at a time.
func TimeScale(factor float64) Option { return func(s *suite) { s.scale = factor } }

// Warm prepares each sandbox as a pool would, with its interpreter waiting and
// its limits assigned late, and adds the cases that compare warm with cold.
// It adds those of the kernels, of named shells and of saved trees too, which one run is enough for.
func Warm() Option { return func(s *suite) { s.warm = true } }

// Only runs the groups of these names, such as "streams" and "files", and no others.
func Only(groups ...string) Option { return func(s *suite) { s.only = groups } }

type suite struct {
	only    []string
	backend sandboxes.Backend
	scale   float64
	warm    bool
}

func newSuite(backend sandboxes.Backend, opts []Option) suite {
	s := suite{backend: backend, scale: 1}
	for _, opt := range opts {
		opt(&s)
	}
	return s
}

// cases maps names to what they check.
type cases map[string]func(c check)

// Run runs the suite, and returns when every case has ended. It leaves the back end open.
func Run(t *testing.T, backend sandboxes.Backend, opts ...Option) {
	s := newSuite(backend, opts)
	groups := map[string]cases{
		"streams": streamCases, "languages": languageCases, "limits": limitCases,
		"files": fileCases, "isolation": isolationCases, "egress": egressCases, "lifecycle": lifecycleCases,
		"sessions": sessionCases, "processes": processCases, "operations": operationCases,
		"root":    rootCases,
		"volumes": volumeCases,
	}
	if s.warm {
		groups["warm"], groups["kernels"], groups["trees"] = warmCases, kernelCases, treeCases
		groups["residents"] = residentCases
	}
	for _, name := range s.only {
		if groups[name] == nil {
			t.Fatalf("there is no group %q", name)
		}
	}
	for group, cases := range groups {
		if s.only != nil && !slices.Contains(s.only, group) {
			continue
		}
		t.Run(group, func(t *testing.T) {
			for name, run := range cases {
				t.Run(name, func(t *testing.T) {
					if s.scale <= 1 {
						t.Parallel()
					}
					run(s.check(t))
				})
			}
		})
	}
}

// A check is one case in progress.
type check struct {
	*testing.T
	suite
	// ctx ends only if something hangs.
	ctx context.Context
}

func (s suite) check(t *testing.T) check {
	c := check{T: t, suite: s}
	var cancel context.CancelFunc
	c.ctx, cancel = context.WithTimeout(t.Context(), c.scaled(3*time.Minute))
	t.Cleanup(cancel)
	return c
}

func (s suite) scaled(d time.Duration) time.Duration { return time.Duration(float64(d) * s.scale) }

func (s suite) spec(language string) sandboxes.Spec {
	return sandboxes.Spec{
		Language: language,
		Limits:   sandboxes.Limits{MemoryMB: 512, CPUs: 1, Processes: 128, DiskMB: 64, AllowSoft: true},
	}
}

// A box is a sandbox that fails the test on an error, and is closed with it.
type box struct {
	sandboxes.Sandbox
	c check
}

func (c check) start(language string, changes ...func(*sandboxes.Spec)) box {
	c.Helper()
	spec := c.spec(language)
	for _, change := range changes {
		change(&spec)
	}
	if !c.warm {
		return c.open(spec)
	}
	early := spec
	early.Egress, early.Limits.MemoryMB, early.Limits.CPUs = nil, 700, 1.5
	b := c.open(early)
	standby, ok := b.Sandbox.(sandboxes.Standby)
	if !ok {
		c.Fatalf("a %T cannot wait", b.Sandbox)
	}
	if errors.Is(standby.Assign(c.spec("").Limits, nil), sandboxes.ErrUnsupported) && spec.Limits != early.Limits {
		// These limits are fixed at the start.
		c.must(b.Close())
		early.Limits = spec.Limits
		b = c.open(early)
		standby = b.Sandbox.(sandboxes.Standby)
	}
	c.must(standby.Warm(c.ctx, language))
	c.must(standby.Assign(spec.Limits, spec.Egress))
	return b
}

func (c check) open(spec sandboxes.Spec) box {
	c.Helper()
	s, err := c.backend.Start(c.ctx, spec)
	c.must(err)
	c.Cleanup(func() {
		if err := s.Close(); err != nil {
			c.Errorf("Close: %v", err)
		}
	})
	return box{s, c}
}

// An outcome is how a command ended, and what it wrote.
type outcome struct {
	sandboxes.Exit
	stdout, stderr string
}

func (b box) run(cmd sandboxes.Command) outcome {
	b.c.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	exit, err := b.Run(b.c.ctx, cmd)
	if err != nil {
		b.c.Fatalf("Run: %v\nstdout: %.2000s\nstderr: %.2000s", err, &stdout, &stderr)
	}
	return outcome{exit, stdout.String(), stderr.String()}
}

// prints checks that a command succeeds with exactly this output.
func (b box) prints(cmd sandboxes.Command, want string) outcome {
	b.c.Helper()
	got := b.run(cmd)
	if got.Code != 0 || got.stdout != want {
		b.c.Fatalf("got %+v\nstdout: %.2000q\n  want: %.2000q\nstderr: %.2000s", got.Exit, got.stdout, want, got.stderr)
	}
	return got
}

// prints is [box.prints] in a sandbox of its own.
func (c check) prints(cmd sandboxes.Command, want string) outcome {
	c.Helper()
	return c.start(cmd.Language).prints(cmd, want)
}

func (b box) write(path, content string) {
	b.c.Helper()
	b.c.must(b.WriteFile(b.c.ctx, path, 0o644, strings.NewReader(content)))
}

// isEmpty checks that nothing of an earlier command is still running.
func (b box) isEmpty() {
	b.c.Helper()
	b.prints(bash(`for p in /proc/[0-9]*; do
		[[ $p != /proc/1 && $p != /proc/$$ && -e $p/exe ]] && echo "$p"
	done; true`), "")
}

func (c check) must(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

func (c check) wantError(what string, err, want error) {
	c.Helper()
	if !errors.Is(err, want) {
		c.Errorf("%s: got error %v, want %v", what, err, want)
	}
}

func code(language, source string) sandboxes.Command {
	return sandboxes.Command{Language: language, Code: []byte(source)}
}

func python(source string) sandboxes.Command     { return code("python", source) }
func javascript(source string) sandboxes.Command { return code("javascript", source) }
func bash(source string) sandboxes.Command       { return code("bash", source) }

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

// onOutput returns a writer that calls f at each write.
func onOutput(f func()) io.Writer {
	return writerFunc(func(p []byte) (int, error) { f(); return len(p), nil })
}

// zeros is an endless reader.
type zeros struct{}

func (zeros) Read(p []byte) (int, error) { clear(p); return len(p), nil }
