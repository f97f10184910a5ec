package pool

import (
	"context"
	"errors"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sluice-run/sluice/internal/testutil/testenv"
	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/local"
)

var defaults = sandboxes.Spec{
	Language: "python",
	Limits:   sandboxes.Limits{MemoryMB: 1024, CPUs: 1, Processes: 256, DiskMB: 512, AllowSoft: true},
}

// wrapped is the local back end, with each sandbox passed through a function.
type wrapped struct {
	sandboxes.Backend
	wrap func(sandboxes.Standby, sandboxes.Spec) sandboxes.Sandbox
}

func (w wrapped) Start(ctx context.Context, spec sandboxes.Spec) (sandboxes.Sandbox, error) {
	s, err := w.Backend.Start(ctx, spec)
	if err != nil || w.wrap == nil {
		return s, err
	}
	return w.wrap(s.(sandboxes.Standby), spec), nil
}

func open(t *testing.T, cfg Config, wrap func(sandboxes.Standby, sandboxes.Spec) sandboxes.Sandbox) *Pool {
	t.Helper()
	backend, err := local.New(local.Config{StateDir: t.TempDir(), Agent: testenv.Agent(t)})
	if err != nil {
		t.Fatal(err)
	}
	p, err := New(wrapped{backend, wrap}, cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := p.Close(); err != nil {
			t.Error(err)
		}
	})
	return p
}

func await(t *testing.T, p *Pool, holds func(Stats) bool) {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !holds(p.Stats()); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("the pool stays at %+v", p.Stats())
		}
	}
}

func ready(n int) func(Stats) bool { return func(s Stats) bool { return s.Ready == n } }

func run(t *testing.T, p *Pool, spec sandboxes.Spec, code string) sandboxes.Exit {
	t.Helper()
	s, err := p.Start(t.Context(), spec)
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	exit, err := s.Run(t.Context(), sandboxes.Command{Language: spec.Language, Code: []byte(code)})
	if err != nil {
		t.Fatal(err)
	}
	return exit
}

func TestEachClaimGetsItsOwnGrant(t *testing.T) {
	p := open(t, Config{Min: 1}, nil)
	const hungry = "import time; x = b'x' * (200 << 20); time.sleep(1)"
	await(t, p, ready(1))
	small := defaults
	small.Limits.MemoryMB = 64
	if exit := run(t, p, small, strings.Replace(hungry, "(1)", "(9999)", 1)); !exit.Warm || !exit.OutOfMemory {
		t.Errorf("with 64 MB: %+v", exit)
	}
	await(t, p, ready(1))
	if exit := run(t, p, defaults, hungry); !exit.Warm || exit.Code != 0 {
		t.Errorf("with 1024 MB: %+v", exit)
	}
	await(t, p, func(s Stats) bool { return s.Ready >= 1 })
	otherDisk := defaults
	otherDisk.Limits.DiskMB = 1
	if exit := run(t, p, otherDisk, "open('f', 'wb').write(bytes(2 << 20))"); exit.Warm || exit.Code != 1 {
		t.Errorf("with a small disk: %+v", exit)
	}
}

func TestRootAndLoginAreKindsOfTheirOwn(t *testing.T) {
	p := open(t, Config{Min: 1}, nil)
	await(t, p, ready(1))
	root, named := defaults, defaults
	root.Root, named.Login = true, "user"
	if _, err := p.Start(t.Context(), root); !errors.Is(err, sandboxes.ErrUnsupported) {
		t.Errorf("with root, on a back end that has none: %v", err)
	}
	if exit := run(t, p, named, "import os; assert os.environ['HOME'] == '/home/user'"); exit.Warm || exit.Code != 0 {
		t.Errorf("with a login: %+v", exit)
	}
}

func TestLearnsAKindAndForgetsIt(t *testing.T) {
	node := defaults
	node.Language = "javascript"
	p := open(t, Config{}, nil)
	if run(t, p, node, "").Warm {
		t.Error("an empty pool served a warm run")
	}
	await(t, p, ready(1))
	if !run(t, p, node, "").Warm {
		t.Error("the second run was cold")
	}
	await(t, p, func(s Stats) bool { return s.Ready >= 1 })
	surplus, _ := p.plan(time.Now().Add(2 * time.Minute))
	if len(surplus) == 0 || len(p.Stats().Kinds) != 0 {
		t.Errorf("after idling, %d are surplus and the pool is %+v", len(surplus), p.Stats())
	}
}

func TestOnceWaitsForItsSandboxAndStartsNoOther(t *testing.T) {
	p := open(t, Config{Min: 1, Once: true}, nil)
	if !run(t, p, defaults, "").Warm {
		t.Error("the first run was cold")
	}
	<-p.tended
	if run(t, p, defaults, "").Warm {
		t.Error("the second run was warm")
	}
}

func TestReplacesTheOldOneAtATime(t *testing.T) {
	p := open(t, Config{Min: 2}, nil)
	await(t, p, ready(2))
	if surplus, short := p.plan(time.Now().Add(2 * maxAge)); len(surplus) != 1 || short == nil {
		t.Errorf("%d are surplus, and the bucket to refill is %v", len(surplus), short != nil)
	}
}

func TestTargetsFollowDemandWithinBounds(t *testing.T) {
	p := &Pool{cfg: Config{Max: 6, IdleTimeout: time.Minute}, buckets: map[key]*bucket{}}
	now := time.Now()
	kind := func(language string, claims int) *bucket {
		s := p.bucket(sandboxes.Spec{Language: language})
		for range claims {
			s.claimed(now)
		}
		return s
	}
	idle, busy, rare := kind("python", 0), kind("javascript", 50), kind("bash", 1)
	idle.least = 2
	check := func(want [3]int) {
		t.Helper()
		p.plan(now)
		if got := [3]int{idle.target, busy.target, rare.target}; got != want {
			t.Errorf("targets are %v, want %v", got, want)
		}
	}
	check([3]int{2, 3, 1})
	for range 12 { // a trickle goes on for one kind
		now = now.Add(40 * time.Second)
		busy.claimed(now)
		p.plan(now)
	}
	check([3]int{2, 1, 0})
	now = now.Add(2 * time.Minute)
	check([3]int{2, 0, 0})
}

func TestASandboxThatDiedWaitingIsPassedOver(t *testing.T) {
	var once sync.Once
	var first sandboxes.Sandbox
	p := open(t, Config{Min: 2}, func(s sandboxes.Standby, _ sandboxes.Spec) sandboxes.Sandbox {
		once.Do(func() { first = s })
		return s
	})
	await(t, p, ready(2))
	first.Close()
	if exit := run(t, p, defaults, ""); !exit.Warm || p.Stats().Lost != 1 {
		t.Errorf("got %+v, and the pool is %+v", exit, p.Stats())
	}
}

// rigid cannot be resized, like a virtual machine.
type rigid struct {
	sandboxes.Standby
	limits sandboxes.Limits
}

func (r rigid) Assign(limits sandboxes.Limits, egress func(net.Conn)) error {
	if limits != r.limits {
		return sandboxes.ErrUnsupported
	}
	return r.Standby.Assign(limits, egress)
}

func TestKeysBySizeWhereThatIsFixed(t *testing.T) {
	p := open(t, Config{Min: 1}, func(s sandboxes.Standby, spec sandboxes.Spec) sandboxes.Sandbox { return rigid{s, spec.Limits} })
	small := defaults
	small.Limits.MemoryMB = 100
	await(t, p, ready(1))
	if run(t, p, small, "").Warm {
		t.Error("a sandbox of another size was used")
	}
	await(t, p, ready(2))
	if !run(t, p, small, "").Warm || !run(t, p, defaults, "").Warm || p.Stats().Lost != 0 {
		t.Errorf("a run was cold, or a sandbox lost: %+v", p.Stats())
	}
}

func TestPassesThroughSandboxesThatCannotWait(t *testing.T) {
	p := open(t, Config{Min: 1}, func(s sandboxes.Standby, _ sandboxes.Spec) sandboxes.Sandbox { return struct{ sandboxes.Sandbox }{s} })
	await(t, p, func(s Stats) bool { return len(s.Kinds) == 0 })
	if exit := run(t, p, defaults, ""); exit.Warm || len(p.Stats().Kinds) != 0 {
		t.Errorf("got %+v, and the pool is %+v", exit, p.Stats())
	}
}

func TestFailures(t *testing.T) {
	p := open(t, Config{Min: 1, Languages: []string{"cobol", "python"}}, nil)
	await(t, p, func(s Stats) bool { return s.Ready == 1 && strings.Contains(s.LastError, "cobol") })

	bad := defaults
	bad.Limits.CPUs = -1
	if _, err := p.Start(t.Context(), bad); !errors.Is(err, sandboxes.ErrUnsupported) || p.Stats().Ready != 1 {
		t.Errorf("bad limits gave %v, and left %+v", err, p.Stats())
	}
	if _, err := New(p, Config{Min: 3, Max: 2}); err == nil {
		t.Error("a minimum above the maximum was accepted")
	}
	if err := p.Close(); err != nil {
		t.Fatal(err)
	}
	if _, err := p.Start(t.Context(), defaults); !errors.Is(err, sandboxes.ErrUnavailable) {
		t.Errorf("a closed pool gave %v", err)
	}
}
