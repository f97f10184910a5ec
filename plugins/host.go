// Package plugins runs analyzers: WebAssembly modules that read a program and
// report what it can do. A [Host] loads them and applies them to the files of
// one execution, each in a fresh instance with limits on time, memory and
// output. docs/plugins/plugin-abi.md is the contract with the modules.
package plugins

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/sluice-run/sluice/internal/cputime"
	"github.com/sluice-run/sluice/plugins/internal/builtin"
)

// Limits that are the same for every host.
const (
	// MaxModuleSize is the size of the largest plugin that can be loaded.
	MaxModuleSize = 64 << 20
)

// Config sets a host's limits. The zero value is ready to use.
type Config struct {
	// CacheDir keeps compiled code between runs, so only the host's own user
	// should be able to write to it. The default is sluice/plugins in the
	// user's cache folder.
	CacheDir string
	// Timeout is how much CPU time one plugin may spend on all the files of one job.
	// The default is 10 seconds.
	Timeout time.Duration
	// MemoryMB caps the memory of one instance. The default is 512.
	MemoryMB int
	// Verdicts is how many replies are remembered, each for one tenant only.
	// The default is 4096, and a negative number turns that cache off.
	Verdicts int
}

// A Host loads plugins and runs them. It is safe for concurrent use.
type Host struct {
	config   Config
	builtins []*Plugin
	verdicts *lru.Cache[verdictKey, *reply] // nil when turned off

	mu      sync.Mutex
	plugins map[*Plugin]bool // nil once closed
}

// NewHost returns a host. It is cheap: nothing is compiled until it is needed.
func NewHost(_ context.Context, config Config) (*Host, error) {
	if config.Timeout < 0 || config.MemoryMB < 0 || config.MemoryMB > 4096 {
		return nil, errors.New("the plugin timeout must be positive, and plugin memory between 1 and 4096 MiB")
	}
	config.Timeout = cmp.Or(config.Timeout, 10*time.Second)
	config.MemoryMB = cmp.Or(config.MemoryMB, 512)
	if dir, err := os.UserCacheDir(); err == nil && config.CacheDir == "" {
		config.CacheDir = filepath.Join(dir, "sluice", "plugins")
	}

	h := &Host{config: config, plugins: map[*Plugin]bool{}}
	if config.Verdicts >= 0 {
		h.verdicts, _ = lru.New[verdictKey, *reply](cmp.Or(config.Verdicts, 4096)) // fails only for a size below 1
	}
	for _, analyzer := range builtin.All() {
		p := newPlugin(h, analyzer.Wasm)
		p.scope = analyzer
		h.builtins, h.plugins[p] = append(h.builtins, p), true
	}
	return h, nil
}

// BuiltinNames returns the names of the built-in analyzers.
func BuiltinNames() (names []string) {
	for _, analyzer := range builtin.All() {
		names = append(names, analyzer.Name)
	}
	return names
}

// Builtin returns the built-in analyzer of that name, or nil. It is compiled
// when a file first needs it, or by [Plugin.Describe].
func (h *Host) Builtin(name string) *Plugin {
	for _, p := range h.builtins {
		if p.Name() == name {
			return p
		}
	}
	return nil
}

// Builtins returns a use of every built-in analyzer, with no settings.
func (h *Host) Builtins() []Use {
	uses := make([]Use, len(h.builtins))
	for i, p := range h.builtins {
		uses[i].Plugin = p
	}
	return uses
}

// Load compiles a module and asks it to describe itself. It refuses one that
// does not keep to the ABI, with the cause.
func (h *Host) Load(ctx context.Context, wasm []byte) (*Plugin, error) {
	if len(wasm) > MaxModuleSize {
		return nil, fmt.Errorf("not a usable plugin: it is larger than %d MiB", MaxModuleSize>>20)
	}
	p := newPlugin(h, func() ([]byte, error) { return wasm, nil })
	description, err := p.Describe(ctx)
	if err != nil {
		p.Close()
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		// The cause may quote names from the module.
		return nil, errors.New("not a usable plugin: " + printable(err.Error(), maxMessage))
	}
	p.scope = builtin.Analyzer{Name: description.Name, Languages: description.Languages, NeedsFacts: description.NeedsFacts}

	h.mu.Lock()
	open := h.plugins != nil
	if open {
		h.plugins[p] = true
	}
	h.mu.Unlock()
	if !open {
		p.Close()
		return nil, errors.New("the plugin host is closed")
	}
	return p, nil
}

// Close closes every plugin, waiting for the jobs that are using them.
func (h *Host) Close() {
	h.mu.Lock()
	plugins := h.plugins
	h.plugins = nil
	h.mu.Unlock()
	for p := range plugins {
		p.Close()
	}
}

// limit bounds a plugin's work on the calling goroutine by what is left of its CPU time. A plugin cannot
// wait for anything, so the clock needs no limit, and a busy host makes no plugin fail.
func (h *Host) limit(ctx context.Context, spent time.Duration) (limited context.Context, stop func() time.Duration) {
	return cputime.WithLimit(ctx, h.config.Timeout-spent, timeoutError(h.config.Timeout))
}

type timeoutError time.Duration

func (e timeoutError) Error() string {
	return fmt.Sprintf("ran out of time (the limit is %s of CPU time)", time.Duration(e))
}
