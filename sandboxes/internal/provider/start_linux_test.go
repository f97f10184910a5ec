package provider

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-run/sluice/internal/testutil/testenv"
	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/hosted"
)

// A hangingProvider is a driver and its one instance. One step of a start never ends.
type hangingProvider struct {
	step    string
	deleted bool

	mu       sync.Mutex
	renewals []float64
}

func (p *hangingProvider) do(ctx context.Context, step string) error {
	if step == p.step {
		<-ctx.Done()
	}
	return ctx.Err()
}

func (p *hangingProvider) Create(ctx context.Context, _ Order) (Instance, error) {
	return p, p.do(ctx, "create")
}

func (p *hangingProvider) Upload(ctx context.Context, _ string, _ []byte) error {
	return p.do(ctx, "upload")
}

// Exec returns output that never comes.
func (p *hangingProvider) Exec(ctx context.Context, _ []string) (io.ReadCloser, error) {
	output, _ := io.Pipe()
	return output, p.do(ctx, "exec")
}

func (p *hangingProvider) Delete(context.Context, string) error {
	p.deleted = true
	return nil
}

func (p *hangingProvider) Extend(_ context.Context, lifetime time.Duration) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.renewals = append(p.renewals, lifetime.Seconds())
	return nil
}

func (*hangingProvider) List(context.Context) ([]Listed, error) { return nil, nil }
func (*hangingProvider) ID() string                             { return "instance" }

var limits = sandboxes.Limits{MemoryMB: 64, CPUs: 1, Processes: 8, DiskMB: 8, AllowSoft: true}

func TestAStartThatHangsIsGivenUp(t *testing.T) {
	agent := testenv.Agent(t)
	timeouts := map[string]time.Duration{"create": createTimeout, "upload": startTimeout, "exec": startTimeout, "agent": startTimeout}
	for step, limit := range timeouts {
		synctest.Test(t, func(t *testing.T) {
			driver := &hangingProvider{step: step}
			provider := Provider{Driver: driver, Info: sandboxes.Info{Name: "test"}, NoStdin: true}
			backend, err := New(provider, hosted.Config{Agent: agent, StateDir: t.TempDir()})
			if err != nil {
				t.Fatal(err)
			}
			began := time.Now()
			_, err = backend.Start(t.Context(), sandboxes.Spec{Limits: limits})
			if !errors.Is(err, sandboxes.ErrUnavailable) || time.Since(began) > limit {
				t.Errorf("%s: got %v after %s", step, err, time.Since(began))
			}
			if err := backend.Close(); err != nil || driver.deleted != (step != "create") {
				t.Errorf("%s: closing gave %v; deleted: %v", step, err, driver.deleted)
			}
		})
	}
}

func TestTheLeaseIsRenewedUpToTheDeadline(t *testing.T) {
	agent := testenv.Agent(t)
	synctest.Test(t, func(t *testing.T) {
		// The agent never answers, so the start lasts for as long as the link does.
		driver := new(hangingProvider)
		provider := Provider{Driver: driver, Info: sandboxes.Info{Name: "test"}, NoStdin: true, Extends: true}
		backend, err := New(provider, hosted.Config{Agent: agent, StateDir: t.TempDir(), LeaseSeconds: 50})
		if err != nil {
			t.Fatal(err)
		}
		defer backend.Close()
		began := time.Now()
		_, err = backend.Start(t.Context(), sandboxes.Spec{Limits: limits, Lifetime: 75 * time.Second})
		if err == nil || time.Since(began) != 75*time.Second || !driver.deleted {
			t.Errorf("got %v after %s; deleted: %v", err, time.Since(began), driver.deleted)
		}
		if want := []float64{50, 50, 45, 35, 25, 15, 5}; !slices.Equal(driver.renewals, want) {
			t.Errorf("it was renewed for %v seconds, want %v", driver.renewals, want)
		}
	})
}
