package server

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"slices"

	"github.com/sluice-run/sluice/internal/config"
	"github.com/sluice-run/sluice/internal/templates"
	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/cloudflare"
	"github.com/sluice-run/sluice/sandboxes/daytona"
	"github.com/sluice-run/sluice/sandboxes/docker"
	"github.com/sluice-run/sluice/sandboxes/e2b"
	"github.com/sluice-run/sluice/sandboxes/firecracker"
	"github.com/sluice-run/sluice/sandboxes/gvisor"
	"github.com/sluice-run/sluice/sandboxes/local"
	"github.com/sluice-run/sluice/sandboxes/modal"
	"github.com/sluice-run/sluice/sandboxes/pool"
	"github.com/sluice-run/sluice/sandboxes/vercel"
)

// OpenBackend opens one of [config.Backends].
func OpenBackend(name string, c config.Dispatch, shared *templates.Store) (sandboxes.Backend, error) {
	for _, provider := range c.Shared() {
		provider.StateDir, provider.Agent = c.StateDir, c.Agent
	}
	switch name {
	case "local":
		return local.New(local.Config{StateDir: c.StateDir, Agent: c.Agent, Templates: shared})
	case "gvisor":
		return gvisor.New(gvisor.Config{StateDir: c.StateDir, Agent: c.Agent, Runsc: c.Runsc, Templates: shared})
	case "docker":
		c.Docker.Agent = cmp.Or(c.Docker.Agent, c.Agent)
		c.Docker.StateDir = cmp.Or(c.Docker.StateDir, c.StateDir)
		c.Docker.Templates = shared
		return docker.New(c.Docker)
	case "firecracker":
		c.Firecracker.Agent = cmp.Or(c.Firecracker.Agent, c.Agent)
		c.Firecracker.Templates = shared
		return firecracker.New(c.Firecracker)
	case "e2b":
		return e2b.New(c.E2B)
	case "daytona":
		return daytona.New(c.Daytona)
	case "modal":
		return modal.New(c.Modal)
	case "vercel":
		return vercel.New(c.Vercel)
	case "cloudflare":
		return cloudflare.New(c.Cloudflare)
	}
	return nil, fmt.Errorf("there is no back end %q in this release", name)
}

// openBackends opens this worker's back ends, strongest first. Each must work, so
// that a broken one is never silently replaced by a weaker one.
func (s *Server) openBackends() (backends []sandboxes.Backend, err error) {
	if s.Backends != nil {
		return s.Backends, nil
	}
	names := s.BackendNames()
	for _, name := range config.Backends {
		if !slices.Contains(names, name) {
			continue
		}
		backend, err := OpenBackend(name, s.Config.Dispatch, s.templates)
		if err != nil {
			return nil, fmt.Errorf("back end %s: %w (`sluice doctor` tries each; dispatch.backends in the configuration chooses them)",
				name, err)
		}
		// Only the strongest back end, which the default policy picks, is kept warm when idle.
		pooled, err := s.withPool(backend, len(backends) == 0)
		if err != nil {
			return nil, errors.Join(fmt.Errorf("dispatch.pool: %w", err), backend.Close())
		}
		s.onClose(func() { _ = pooled.Close() })
		backends = append(backends, pooled)
	}
	return backends, nil
}

// BackendNames returns the back ends that the configuration lists, or else those
// that are installed. Docker is used on Linux only if it is asked for.
func (o Options) BackendNames() []string {
	switch c, wanted := o.Config.Dispatch, o.Only.GetBackend(); {
	case len(c.Backends) > 0:
		return c.Backends
	case slices.Contains(config.Backends, wanted):
		return []string{wanted}
	case runtime.GOOS != "linux":
		return []string{"docker"}
	case c.Runsc != "" || gvisor.Installed():
		return []string{"gvisor", "local"}
	}
	return []string{"local"}
}

func (s *Server) withPool(backend sandboxes.Backend, warm bool) (sandboxes.Backend, error) {
	c := s.Config.Dispatch.Pool
	// A hosted sandbox is paid for while it waits.
	if c.Max == 0 || backend.Info().Hosted {
		return backend, nil
	}
	if only := s.Only; only != nil {
		// For `sluice run`, a pool of one starts the sandbox while the policy compiles. A request with a template
		// gets no early start, because no template may be fetched before admission.
		if !warm || only.Template != "" {
			return backend, nil
		}
		known, _ := (sandboxes.Template{}).Language(only.Language)
		return pool.New(backend, pool.Config{Min: 1, Once: true, Languages: []string{known.Name}})
	}
	if !warm {
		c.Min = 0
	}
	pooled, err := pool.New(backend, pool.Config{Min: min(c.Min, c.Max), Max: c.Max, Languages: c.Languages, Template: c.Template})
	if err == nil {
		s.monitor.WatchPool(pooled)
	}
	return pooled, err
}
