package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/sluice-run/sluice/internal/config"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/internal/templates"
	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/docker"
	"github.com/sluice-run/sluice/sandboxes/firecracker"
	"github.com/sluice-run/sluice/sandboxes/gvisor"
	"github.com/sluice-run/sluice/sandboxes/local"
	"github.com/sluice-run/sluice/sandboxes/pool"
)

// OpenBackend opens one of [config.SelfHosted].
func OpenBackend(name string, c config.Dispatch, shared *templates.Store) (sandboxes.Backend, error) {
	switch name {
	case "local":
		return local.New(local.Config{StateDir: c.StateDir, Agent: c.Agent, Templates: shared})
	case "gvisor":
		return gvisor.New(gvisor.Config{StateDir: c.StateDir, Agent: c.Agent, Runsc: c.Runsc, Templates: shared})
	case "docker":
		c.Docker.Agent, c.Docker.StateDir, c.Docker.Templates = cmp.Or(c.Docker.Agent, c.Agent), cmp.Or(c.Docker.StateDir, c.StateDir), shared
		return docker.New(c.Docker)
	case "firecracker":
		c.Firecracker.Agent, c.Firecracker.Templates = cmp.Or(c.Firecracker.Agent, c.Agent), shared
		return firecracker.New(c.Firecracker)
	}
	return nil, fmt.Errorf("there is no back end %q in this release", name)
}

// openBackends opens the back ends that the configuration lists, all of which
// must work. If it lists none, it opens those that are installed.
func (s *Service) openBackends(ctx context.Context) ([]sandboxes.Backend, error) {
	c := s.Config.Dispatch
	names, required := c.Backends, true
	switch wanted := s.Only.GetBackend(); {
	case len(names) > 0:
	case slices.Contains(config.SelfHosted, wanted):
		names = []string{wanted}
	default:
		names, required = s.likelyBackends(ctx), false
	}
	var backends []sandboxes.Backend
	var missing []error
	for _, name := range config.SelfHosted {
		if !slices.Contains(names, name) {
			continue
		}
		backend, err := OpenBackend(name, c, s.templates)
		if err != nil && required {
			return nil, fmt.Errorf("back end %s: %w", name, err)
		} else if err != nil {
			missing = append(missing, fmt.Errorf("%s: %w", name, err))
			continue
		}
		// Only the strongest back end, which the default policy picks, is kept warm when idle.
		pooled, err := s.withPool(backend, len(backends) == 0)
		if err != nil {
			return nil, errors.Join(fmt.Errorf("dispatch.pool: %w", err), backend.Close())
		}
		s.onClose(func() { _ = pooled.Close() })
		backends = append(backends, pooled)
	}
	if len(backends) == 0 {
		return nil, fmt.Errorf("no back end works here (`sluice doctor` says more):\n%w", errors.Join(missing...))
	}
	return backends, nil
}

// likelyBackends leaves Docker out until it has a template to run, so that an
// engine that merely exists does not take the work from `local`.
func (s *Service) likelyBackends(ctx context.Context) []string {
	names := []string{"gvisor", "local"}
	if _, err := s.templates.Get(ctx, cmp.Or(s.Config.Dispatch.Docker.DefaultTemplate, "base")); err == nil {
		names = append(names, "docker")
	}
	return names
}

func (s *Service) withPool(backend sandboxes.Backend, warm bool) (sandboxes.Backend, error) {
	c := s.Config.Dispatch.Pool
	if s.Only != nil || c.Max == 0 {
		return backend, nil
	}
	if !warm {
		c.Min = 0
	}
	return pool.New(backend, pool.Config{Min: min(c.Min, c.Max), Max: c.Max, Languages: c.Languages, Template: c.Template})
}

func describe(backends []sandboxes.Backend, taking bool) (described []store.Backend) {
	for _, backend := range backends {
		info := backend.Info()
		described = append(described, store.Backend{Name: info.Name, Isolation: info.Isolation, Runtime: info.Runtime, SoftLimits: info.SoftLimits, Up: taking})
	}
	return described
}
