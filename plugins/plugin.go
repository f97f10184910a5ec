package plugins

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/sluice-run/sluice/plugins/builtin"
	"github.com/sluice-run/sluice/plugins/internal/guest"
)

// A Description is what a plugin says of itself.
type Description struct {
	Name       string   `json:"name"`
	Version    string   `json:"version"`
	Languages  []string `json:"languages"` // "*" stands for every file
	Rules      []Rule   `json:"rules"`
	NeedsFacts bool     `json:"needs_facts"`
}

// A Rule is one kind of finding that a plugin can report.
type Rule struct {
	ID          string   `json:"id"`
	Severity    Severity `json:"severity"`
	Description string   `json:"description"`
}

// A Plugin is an analyzer that a [Host] can run. It is safe for concurrent use.
type Plugin struct {
	host   *Host
	scope  builtin.Analyzer // known without compiling
	source func() ([]byte, error)
	digest func() string

	compileOnce sync.Once
	compiled    chan struct{} // closed once the next three are set
	module      *guest.Module
	description Description
	compileErr  error

	spares chan *guest.Instance // started early, never given a file
	served atomic.Int64

	mu     sync.Mutex
	closed bool
	users  sync.WaitGroup
}

var errClosed = errors.New("was unloaded")

func newPlugin(h *Host, source func() ([]byte, error)) *Plugin {
	p := &Plugin{
		host:     h,
		source:   sync.OnceValues(source),
		compiled: make(chan struct{}),
		spares:   make(chan *guest.Instance, min(2*runtime.GOMAXPROCS(0), 16)),
	}
	p.digest = sync.OnceValue(func() string {
		wasm, _ := p.source() // compile reports the error
		return Digest(wasm)
	})
	return p
}

// Digest returns the name of a module's content: "sha256:" and 64 hex digits.
func Digest(wasm []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(wasm)) }

// Name returns the name that the plugin gives itself.
func (p *Plugin) Name() string { return p.scope.Name }

// Digest returns the digest of the plugin's module, without compiling it.
func (p *Plugin) Digest() string { return p.digest() }

// Describe returns the plugin's description, compiling it first if need be.
// For a plugin that came from [Host.Load] it returns at once, with no error.
func (p *Plugin) Describe(ctx context.Context) (Description, error) {
	select {
	case <-p.compiled:
		return p.description, p.compileErr
	default:
	}
	// Compiling outlives ctx: others are waiting for it, or soon will be.
	p.compileOnce.Do(func() {
		go func() {
			defer close(p.compiled)
			p.compileErr = p.compile(context.WithoutCancel(ctx))
		}()
	})
	select {
	case <-p.compiled:
		return p.description, p.compileErr
	case <-ctx.Done():
		return Description{}, ctx.Err()
	}
}

// Close frees the plugin once the jobs that are running it have ended. In a
// later job it counts as a plugin that failed.
func (p *Plugin) Close() {
	p.host.mu.Lock()
	delete(p.host.plugins, p)
	p.host.mu.Unlock()

	p.mu.Lock()
	wasClosed := p.closed
	p.closed = true
	p.mu.Unlock()
	if wasClosed {
		return
	}
	p.users.Wait()
	for len(p.spares) > 0 {
		(<-p.spares).Close()
	}
	if p.module != nil {
		p.module.Close()
	}
}

func (p *Plugin) reads(language string) bool {
	return slices.Contains(p.scope.Languages, language) || slices.Contains(p.scope.Languages, "*")
}

// hold keeps the plugin open until p.users.Done, unless it is closed already.
func (p *Plugin) hold() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.closed {
		p.users.Add(1)
	}
	return !p.closed
}

func (p *Plugin) compile(ctx context.Context) error {
	if !p.hold() {
		return fmt.Errorf("it %w", errClosed)
	}
	defer p.users.Done()
	wasm, err := p.source()
	if err != nil {
		return err
	}
	config := p.host.config
	if config.CacheDir != "" {
		config.CacheDir = filepath.Join(config.CacheDir, strings.Replace(p.Digest(), ":", "-", 1))
	}
	if p.module, err = guest.Compile(ctx, wasm, config.CacheDir, config.MemoryMB); err != nil {
		return err
	}

	ctx, cancel := p.host.limit(ctx, 0)
	defer cancel()
	instance, err := p.module.Instantiate(ctx)
	if err != nil {
		return fmt.Errorf("it %w", err)
	}
	data, err := instance.Call(ctx, guest.Describe, guest.Input{})
	if err != nil {
		instance.Close()
		return fmt.Errorf("asked to describe itself, it %w\n%s", err, printable(instance.TakeLog(), maxMessage))
	}
	p.spares <- instance // it has seen nobody's code
	if p.description, err = parseDescription(data); err != nil {
		return fmt.Errorf("its description is wrong: %w", err)
	}
	return nil
}

// take returns an instance that has seen no file. It must be given to retire.
func (p *Plugin) take(ctx context.Context) (*guest.Instance, error) {
	if !p.hold() {
		return nil, errClosed
	}
	select {
	case instance := <-p.spares:
		return instance, nil
	default:
	}
	instance, err := p.module.Instantiate(ctx)
	if err != nil {
		p.users.Done()
	}
	return instance, err
}

// retire destroys an instance and starts a spare, both off the caller's path.
// A process that analyses a single job never pays for a spare.
func (p *Plugin) retire(used *guest.Instance) {
	go func() {
		defer p.users.Done()
		used.Close()
		if p.served.Add(1) == 1 || len(p.spares) == cap(p.spares) {
			return
		}
		ctx, cancel := p.host.limit(context.Background(), 0)
		defer cancel()
		spare, err := p.module.Instantiate(ctx)
		if err != nil {
			return // the next job meets the same error, and reports it
		}
		select {
		case p.spares <- spare:
		default:
			spare.Close()
		}
	}()
}
