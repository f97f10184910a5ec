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
	"time"

	"github.com/sluice-run/sluice/plugins/internal/builtin"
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

	spares  chan *guest.Instance // started early, never given a file
	served  atomic.Int64
	retired atomic.Int64 // when the last job ended, in Unix nanoseconds

	mu     sync.Mutex
	closed bool
	latest *compilation // nil before the first, and after one that failed
	users  sync.WaitGroup
	module *guest.Module // set by the compilation that succeeded
}

// A compilation is one attempt at making a plugin ready.
type compilation struct {
	done        chan struct{} // closed once the rest is set
	description Description
	err         error
}

var errClosed = errors.New("was unloaded")

func newPlugin(h *Host, source func() ([]byte, error)) *Plugin {
	p := &Plugin{
		host:   h,
		source: sync.OnceValues(source),
		spares: make(chan *guest.Instance, min(2*runtime.GOMAXPROCS(0), 16)),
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
	c := p.compilation()
	select {
	case <-c.done:
		return c.description, c.err
	default:
	}
	select {
	case <-c.done:
		return c.description, c.err
	case <-ctx.Done():
		return Description{}, ctx.Err()
	}
}

// compilation returns the attempt that succeeded or is under way, or starts
// one. A failure is not remembered, since it may have come from a busy machine.
func (p *Plugin) compilation() *compilation {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.latest == nil {
		c := &compilation{done: make(chan struct{})}
		p.latest = c
		go func() {
			defer close(c.done)
			// No caller's context applies: others are waiting too, or soon will be.
			if c.description, c.err = p.compile(context.Background()); c.err != nil {
				p.mu.Lock()
				defer p.mu.Unlock()
				p.latest = nil
			}
		}()
	}
	return p.latest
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

func (p *Plugin) compile(ctx context.Context) (Description, error) {
	if !p.hold() {
		return Description{}, fmt.Errorf("it %w", errClosed)
	}
	defer p.users.Done()
	wasm, err := p.source()
	if err != nil {
		return Description{}, err
	}
	options := guest.Options{MemoryMB: p.host.config.MemoryMB, Parallel: slices.Contains(p.host.builtins, p)}
	if dir := p.host.config.CacheDir; dir != "" {
		options.CacheDir = filepath.Join(dir, strings.Replace(p.Digest(), ":", "-", 1))
	}
	module, err := guest.Compile(ctx, wasm, options)
	if err != nil {
		return Description{}, err
	}
	description, err := p.introduce(ctx, module)
	if err != nil {
		module.Close()
		return Description{}, err
	}
	p.module = module
	return description, nil
}

// introduce asks a module to describe itself. The instance that answers has
// seen nobody's code, so it becomes the first spare.
func (p *Plugin) introduce(ctx context.Context, module *guest.Module) (Description, error) {
	ctx, stop := p.host.limit(ctx, 0)
	defer stop()
	instance, err := module.Instantiate(ctx)
	if err != nil {
		return Description{}, fmt.Errorf("it %w", err)
	}
	data, err := instance.Call(ctx, guest.Describe, guest.Input{})
	if log := instance.TakeLog(); err != nil {
		instance.Close()
		return Description{}, fmt.Errorf("asked to describe itself, it %w%s", err, guest.Quote(log))
	}
	description, err := parseDescription(data)
	if err != nil {
		instance.Close()
		return Description{}, fmt.Errorf("its description is wrong: %w", err)
	}
	p.spares <- instance
	return description, nil
}

// take returns an instance that has seen no file. The caller must pass it to retire afterwards.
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
		// When jobs are far apart, wait before starting the spare, so that the program that was just analysed gets
		// the core.
		const lull = 25 * time.Millisecond
		if now := time.Now().UnixNano(); now-p.retired.Swap(now) > int64(2*lull) && p.served.Load() > 0 {
			time.Sleep(lull)
		}
		used.Close()
		if p.served.Add(1) == 1 || len(p.spares) == cap(p.spares) {
			return
		}
		ctx, stop := p.host.limit(context.Background(), 0)
		defer stop()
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
