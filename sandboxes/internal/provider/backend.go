package provider

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/hosted"
	"github.com/sluice-run/sluice/sandboxes/internal/agentfile"
	"github.com/sluice-run/sluice/sandboxes/internal/remote"
	"github.com/sluice-run/sluice/sandboxes/internal/state"
)

type backend struct {
	Provider
	config hosted.Config
	// lease is how long an instance that can be extended outlives its worker.
	lease time.Duration
	agent []byte
	dir   *state.Dir
	open  remote.Set

	// ctx ends when the back end is closed, which then waits for work.
	ctx  context.Context
	stop context.CancelCauseFunc
	work sync.WaitGroup
	shut func() error

	mu sync.Mutex
	// wanted holds the names of the instances that are in use or being created.
	wanted map[string]bool
	// doubts counts the failed creates that may still have left an instance. settled is how many of them a
	// sweep has since looked for.
	doubts, settled int
	settling        bool
}

// New returns a back end. It makes no call to the provider.
func New(p Provider, config hosted.Config) (sandboxes.Backend, error) {
	if err := config.Validate(); err != nil {
		return nil, fmt.Errorf("%w: %w", sandboxes.ErrUnavailable, err)
	}
	p.Dir = cmp.Or(p.Dir, "/tmp")
	info := &p.Info
	info.Hosted, info.SoftLimits, info.Region = true, true, cmp.Or(config.Region, info.Region)
	info.StandIn = isLoopback(config.URL)
	info.MaxMemoryMB, info.MaxCPUs = cmp.Or(config.MaxMemoryMB, info.MaxMemoryMB), cmp.Or(config.MaxCPUs, info.MaxCPUs)
	info.MaxLifetime = cmp.Or(time.Duration(config.MaxMinutes)*time.Minute, info.MaxLifetime)
	b := &backend{
		Provider: p, config: config, lease: time.Duration(cmp.Or(config.LeaseSeconds, 300)) * time.Second, wanted: map[string]bool{},
	}

	file, found := remote.FindProgram(config.Agent, "sluice-agent-linux-amd64")
	var err error
	if !found {
		file, err = remote.FindAgent(config.Agent)
	}
	if err == nil {
		b.agent, err = agentfile.Read(file, "amd64")
	}
	if err != nil {
		return nil, err
	}
	// A worker can sweep up only after those that used the same account.
	account := sha256.Sum256(fmt.Appendf(nil, "%q", []string{config.URL, config.APIKeyEnv, config.APIKeyFile}))
	if b.dir, err = state.Open(config.StateDir, fmt.Sprintf("%s-%x", info.Name, account[:3])); err != nil {
		return nil, fmt.Errorf("%w: %w", sandboxes.ErrUnavailable, err)
	}
	b.ctx, b.stop = context.WithCancelCause(context.Background())
	b.shut = sync.OnceValue(b.shutDown)
	return b, nil
}

// Info implements [sandboxes.Backend].
func (b *backend) Info() sandboxes.Info { return b.Provider.Info }

// Warnings implements [sandboxes.Advisor].
func (b *backend) Warnings(context.Context) []string {
	return append([]string{"Limits are soft, kept by a watchdog in each instance. A server with users sends nothing here " +
		"until policy accepts that, with settings.soft_limits."}, b.Provider.Warnings...)
}

// check refuses, at no cost, what the back end has declared that it cannot give.
func (b *backend) check(spec sandboxes.Spec) error {
	info, limits := b.Info(), spec.Limits
	var why string
	switch err := remote.CheckSpec(info, spec); {
	case err != nil:
		return err
	case !limits.AllowSoft:
		why = "a watchdog keeps the limits inside its instances, and the grant does not accept soft limits"
	case info.MaxMemoryMB > 0 && limits.MemoryMB > info.MaxMemoryMB:
		why = fmt.Sprintf("it gives at most %d MB of memory, and the grant is %d", info.MaxMemoryMB, limits.MemoryMB)
	case info.MaxCPUs > 0 && limits.CPUs > info.MaxCPUs:
		why = fmt.Sprintf("it gives at most %v CPUs, and the grant is %v", info.MaxCPUs, limits.CPUs)
	case info.MaxLifetime > 0 && spec.Lifetime > info.MaxLifetime:
		why = fmt.Sprintf("its instances live for at most %v, and this one needs %v", info.MaxLifetime, spec.Lifetime)
	default:
		return nil
	}
	return fmt.Errorf("%w: %s", sandboxes.ErrUnsupported, why)
}

// enter notes work that Close must wait for. After true, call b.work.Done.
func (b *backend) enter() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.ctx.Err() != nil {
		return false
	}
	b.work.Add(1)
	return true
}

// Close implements [sandboxes.Backend].
func (b *backend) Close() error { return b.shut() }

func (b *backend) shutDown() error {
	b.mu.Lock()
	b.stop(remote.ErrClosed)
	b.mu.Unlock()
	b.work.Wait()
	if closer, ok := b.Driver.(io.Closer); ok {
		defer closer.Close()
	}
	// A delete that fails leaves its record, which the sweep below tries again.
	_ = b.open.Close()
	ctx, cancel := context.WithTimeout(context.Background(), deleteTimeout)
	defer cancel()
	err := b.deleteRecorded(ctx, b.dir.Path)
	b.mu.Lock()
	unsure := b.doubts > b.settled
	b.mu.Unlock()
	if unsure {
		err = errors.Join(err, b.Sweep(ctx))
	}
	if err != nil {
		return err // the folder stays, so that a later worker tries again
	}
	return b.dir.Close()
}
