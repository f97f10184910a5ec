// Package docker runs each sandbox in a container of a Docker engine, which may
// be on another machine: nothing of the client's disk is mounted. It imports
// the engine's client and the packages below sandboxes/internal.
package docker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/system"
	"github.com/docker/docker/client"
	"golang.org/x/sync/singleflight"

	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/internal/remote"
	"github.com/sluice-run/sluice/sandboxes/internal/state"
)

// Config sets the back end up. It needs Templates or Images.
type Config struct {
	// Host is the engine's address. Empty means DOCKER_HOST, or the usual socket.
	Host string `yaml:"host"`
	// Runtime is one that the engine knows, such as "runsc". Empty means its default.
	Runtime string `yaml:"runtime"`
	// Agent is the path of sluice-agent, built for Linux on the engine's
	// processor. Empty means beside this program, or on PATH.
	Agent string `yaml:"agent"`
	// DefaultTemplate serves a Spec that names none. Empty means "base".
	DefaultTemplate string `yaml:"default_template"`
	// Images maps template names to plain images, and comes before Templates. A
	// Spec cannot name an image itself.
	Images map[string]string `yaml:"images"`
	// StateDir holds the lock by which a sweep knows a live worker. Empty means
	// a private folder among the temporary files.
	StateDir string `yaml:"state_dir"`

	Templates Templates `yaml:"-"`
}

// Templates finds templates as archives, which an engine can be sent.
type Templates interface {
	// Archive returns a template, whose Root is not used, and a function that
	// opens its files as a tar stream. The error for an unknown name wraps
	// [sandboxes.ErrUnsupported].
	Archive(ctx context.Context, name string) (sandboxes.Template, func(context.Context) (io.ReadCloser, error), error)
}

const (
	// ownerLabel ties a container to the back end that made it.
	ownerLabel = "run.sluice.owner"
	// engineTimeout bounds a call that must not end with its caller's context.
	engineTimeout = 2 * time.Minute
	// oldestEngine is the first major version that still gets security fixes.
	oldestEngine = 25
)

type backend struct {
	config Config
	client *client.Client
	engine system.Info
	// gvisor reports that the runtime is runsc, whatever the engine calls it.
	gvisor bool
	agent  func() (agent, error)
	dir    *state.Dir
	open   remote.Set

	imports singleflight.Group
	// life ends with Close, and bounds the imports.
	life context.Context
	end  context.CancelFunc
	// starting is held for reading by each start, so that Close can wait them out.
	starting sync.RWMutex
	close    func() error
}

// New connects to the engine. The error wraps [sandboxes.ErrUnavailable] if
// that does not answer.
func New(config Config) (sandboxes.Backend, error) {
	options := []client.Opt{client.FromEnv, client.WithAPIVersionNegotiation()}
	if config.Host != "" {
		options = append(options, client.WithHost(config.Host))
	}
	engine, err := client.NewClientWithOpts(options...)
	if err != nil {
		return nil, fmt.Errorf("docker: %w", err)
	}
	b := &backend{config: config, client: engine}
	b.config.DefaultTemplate = cmp.Or(config.DefaultTemplate, "base")
	if err := b.connect(); err != nil {
		engine.Close()
		return nil, err
	}
	b.life, b.end = context.WithCancel(context.Background())
	b.close = sync.OnceValue(b.destroy)
	return b, nil
}

func (b *backend) connect() (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	if b.engine, err = b.client.Info(ctx); err != nil {
		return unavailable(err)
	}
	if b.engine.OSType != "linux" {
		return fmt.Errorf("%w: the Docker engine runs %s containers, not Linux ones", sandboxes.ErrUnsupported, b.engine.OSType)
	}
	if !b.engine.MemoryLimit || !b.engine.CPUCfsQuota || !b.engine.PidsLimit {
		return fmt.Errorf("%w: the Docker engine cannot limit memory, CPU and processes; "+
			"a rootless engine needs cgroup v2 with those controllers delegated", sandboxes.ErrUnsupported)
	}
	b.config.Runtime = cmp.Or(b.config.Runtime, b.engine.DefaultRuntime)
	runtime, known := b.engine.Runtimes[b.config.Runtime]
	if !known {
		return fmt.Errorf("%w: the Docker engine has no runtime %q; add it to \"runtimes\" in its daemon.json",
			sandboxes.ErrUnsupported, b.config.Runtime)
	}
	b.gvisor = path.Base(runtime.Path) == "runsc" || strings.HasPrefix(runtime.Type, "io.containerd.runsc.")

	file, err := findAgent(b.config.Agent, b.arch())
	if err != nil {
		return err
	}
	b.agent = sync.OnceValues(func() (agent, error) { return readAgent(file, b.arch()) })
	b.dir, err = state.Open(b.config.StateDir, "docker")
	return err
}

// arch is the engine's processor, as Go names it.
func (b *backend) arch() string {
	return cmp.Or(map[string]string{"x86_64": "amd64", "aarch64": "arm64"}[b.engine.Architecture], b.engine.Architecture)
}

func (b *backend) Info() sandboxes.Info {
	info := sandboxes.Info{Name: "docker", Isolation: "container", Runtime: b.config.Runtime, HostMemoryMB: int(b.engine.MemTotal >> 20)}
	if b.gvisor {
		info.Isolation = "userspace-kernel"
	}
	return info
}

func (b *backend) Warnings(context.Context) (warnings []string) {
	major, _, _ := strings.Cut(b.engine.ServerVersion, ".")
	if n, err := strconv.Atoi(major); err == nil && n < oldestEngine {
		warnings = append(warnings, fmt.Sprintf("Docker %s is too old to trust unless your distribution patches it. Use %d or later.",
			b.engine.ServerVersion, oldestEngine))
	}
	filtered := slices.ContainsFunc(b.engine.SecurityOptions, func(option string) bool {
		return strings.HasPrefix(option, "name=seccomp") && !strings.HasSuffix(option, "=unconfined")
	})
	if !filtered && !b.gvisor {
		warnings = append(warnings, "The Docker engine filters no system calls. Turn its seccomp profile on, or use the runtime runsc.")
	}
	if !b.engine.SwapLimit {
		warnings = append(warnings,
			"The Docker engine cannot limit swap, so a program may swap past its memory limit. Boot with swapaccount=1, or turn swap off.")
	}
	return warnings
}

// Sweep has little to do: a container ends, and the engine removes it, when its
// worker's connection does. This finds those that had not started by then.
func (b *backend) Sweep(ctx context.Context) error {
	return b.dir.Sweep(func(dead string) error { return b.removeAll(ctx, filepath.Base(dead)) })
}

func (b *backend) removeAll(ctx context.Context, owner string) error {
	left, err := b.client.ContainerList(ctx, container.ListOptions{
		All: true, Filters: filters.NewArgs(filters.Arg("label", ownerLabel+"="+owner)),
	})
	for _, c := range left {
		err = errors.Join(err, b.remove(ctx, c.ID))
	}
	return err
}

func (b *backend) Close() error { return b.close() }

func (b *backend) destroy() error {
	b.end()
	b.starting.Lock()
	defer b.starting.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), engineTimeout)
	defer cancel()
	defer b.client.Close()
	if err := errors.Join(b.open.Close(), b.removeAll(ctx, b.dir.ID)); err != nil {
		return err // The folder stays, for a later sweep to find.
	}
	return b.dir.Close()
}

func unavailable(err error) error {
	return fmt.Errorf("%w: docker: %w", sandboxes.ErrUnavailable, err)
}
