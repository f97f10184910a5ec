// Package guest compiles a plugin and runs instances of it within limits. It moves bytes across the ABI and knows
// nothing of what they mean.
package guest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/experimental"
	wasi "github.com/tetratelabs/wazero/imports/wasi_snapshot_preview1"

	"github.com/sluice-run/sluice/plugins/internal/meter"
)

// The functions that a plugin exports.
const (
	Describe   = "sluice_describe"
	Analyze    = "sluice_analyze"
	initialize = "_initialize"
)

const (
	hostModule = "sluice_v1"
	pageSize   = 64 << 10
	cacheLife  = 30 * 24 * time.Hour
)

// A Module is a compiled plugin. It has a runtime to itself, so plugins share
// nothing and closing one frees all of it.
type Module struct {
	cache    wazero.CompilationCache
	runtime  wazero.Runtime
	compiled wazero.CompiledModule
	options  Options
	zeroed   mappings
}

// Options say how a module is compiled and run.
type Options struct {
	// CacheDir keeps the machine code, and no other module may share it. A
	// cache that is damaged or cannot be written costs time only.
	CacheDir string
	MemoryMB int
	// Parallel compiles on every core. It is only for a module known to be
	// sound, since a panic in one of wazero's goroutines cannot be recovered.
	Parallel bool
}

// Compile checks a module against the ABI and compiles it.
func Compile(ctx context.Context, wasm []byte, options Options) (*Module, error) {
	wasm, err := meter.Instrument(wasm)
	if err != nil {
		return nil, err
	}
	m := &Module{options: options, zeroed: make(mappings, 4)}
	if options.CacheDir == "" || m.compileCached(ctx, wasm, options.CacheDir) != nil {
		if err := m.compile(ctx, wasm, wazero.NewCompilationCache()); err != nil {
			return nil, fmt.Errorf("it is not valid WebAssembly: %w", err)
		}
	}
	if err := errors.Join(m.link(ctx), m.checkExports()); err != nil {
		m.Close()
		return nil, err
	}
	return m, nil
}

// Close frees the compiled code. Every instance must be closed first.
func (m *Module) Close() {
	_ = m.runtime.Close(context.Background())
	_ = m.cache.Close(context.Background())
	m.zeroed.release()
}

func (m *Module) compileCached(ctx context.Context, wasm []byte, dir string) error {
	if now := time.Now(); os.Chtimes(dir, now, now) != nil {
		pruneCache(filepath.Dir(dir))
	}
	cache, err := wazero.NewCompilationCacheWithDir(dir)
	if err != nil {
		return err
	}
	if err = m.compile(ctx, wasm, cache); err != nil && ctx.Err() == nil {
		_ = os.RemoveAll(dir)
	}
	return err
}

// pruneCache removes the code of modules that have not been loaded for long.
func pruneCache(root string) {
	dirs, _ := os.ReadDir(root)
	for _, dir := range dirs {
		info, err := dir.Info()
		if err == nil && strings.HasPrefix(dir.Name(), "sha256-") && time.Since(info.ModTime()) > cacheLife {
			_ = os.RemoveAll(filepath.Join(root, dir.Name()))
		}
	}
}

func (m *Module) compile(ctx context.Context, wasm []byte, cache wazero.CompilationCache) (err error) {
	m.cache = cache
	m.runtime = wazero.NewRuntimeWithConfig(ctx,
		wazero.NewRuntimeConfig().WithCompilationCache(cache).WithDebugInfoEnabled(false))
	defer func() {
		if cause := recover(); cause != nil { // some damaged modules make wazero panic
			err = fmt.Errorf("%v", cause)
		}
		if err != nil {
			m.Close()
		}
	}()
	if m.options.Parallel {
		ctx = experimental.WithCompilationWorkers(ctx, runtime.GOMAXPROCS(0))
	}
	m.compiled, err = m.runtime.CompileModule(ctx, wasm)
	return err
}

// link provides the host modules that the plugin imports, and refuses any other.
func (m *Module) link(ctx context.Context) error {
	for _, function := range m.compiled.ImportedFunctions() {
		module, name, _ := function.Import()
		var err error
		switch {
		case m.runtime.Module(module) != nil:
		case module == hostModule:
			err = instantiateHost(ctx, m.runtime)
		case module == wasi.ModuleName:
			_, err = wasi.Instantiate(ctx, m.runtime)
		case strings.HasPrefix(module, "sluice_v"):
			err = fmt.Errorf("it was built for the ABI %q, and this Sluice speaks %q", module, hostModule)
		default:
			err = fmt.Errorf("it imports %q from %q; a plugin may import only from %s and %s",
				name, module, hostModule, wasi.ModuleName)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (m *Module) checkExports() error {
	functions := m.compiled.ExportedFunctions()
	for _, name := range []string{Describe, Analyze} {
		function, ok := functions[name]
		if !ok {
			return fmt.Errorf("it does not export %s", name)
		}
		if len(function.ParamTypes())+len(function.ResultTypes()) > 0 {
			return fmt.Errorf("its %s must take and return nothing", name)
		}
	}
	if functions["_start"] != nil && functions[initialize] == nil {
		return errors.New("it is a program, not a library (with Go, build it with -buildmode=c-shared)")
	}
	memory, ok := m.compiled.ExportedMemories()["memory"]
	if !ok {
		return errors.New(`it does not export its memory as "memory"`)
	}
	if mb := (int64(memory.Min())*pageSize + 1<<20 - 1) >> 20; mb > int64(m.options.MemoryMB) {
		return fmt.Errorf("it starts with %d MiB of memory, and the limit is %d MiB", mb, m.options.MemoryMB)
	}
	return nil
}
