package plugins_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
	"unicode"

	"go.uber.org/goleak"

	"github.com/sluice-run/sluice/plugins"
)

func TestMain(m *testing.M) {
	// Fuzzing listens for signals, for the rest of the process's life.
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("os/signal.NotifyContext.func1"))
}

// branching calls itself twice, 64 deep, with no loop for a runtime to check in.
var branching = func() module {
	again := call(fnHelper, []byte{0x20, 0}, i32(1), []byte{0x6b})
	return module{analyze: call(fnHelper, i32(64)), helper: slices.Concat([]byte{0x20, 0, 0x04, 0x40}, again, again, []byte{0x0b})}
}()

// slowImports has no loop either, and would keep the host busy for a minute.
var slowImports = module{
	extra:   [2]string{"wasi_snapshot_preview1", "random_get"},
	analyze: bytes.Repeat(append(call(fnExtra, i32(buffer), i32(1<<20)), 0x1a), 20_000),
}

func TestAFailingPluginGivesNotAnalysed(t *testing.T) {
	grow := append(i32(16), 0x40, 0)
	for name, c := range map[string]struct {
		module
		source, want string
	}{
		"loop":         {module{analyze: forever()}, "", "ran out of time"},
		"recursion":    {branching, "", "ran out of time"},
		"bulk copies":  {module{analyze: forever(i32(0), i32(0), i32(2<<20), []byte{0xfc, 11, 0})}, "", "ran out of time"},
		"log flood":    {module{analyze: forever(call(fnLog, i32(0), i32(1<<20)))}, "", "ran out of time"},
		"slow imports": {slowImports, "", "ran out of time"},
		"trap":         {module{analyze: unreachable}, "", "trapped: unreachable"},
		"deep stack":   {module{analyze: call(fnHelper, i32(0)), helper: call(fnHelper, i32(0))}, "", "stack overflow"},
		"wild load":    {module{analyze: trapIf(load(1 << 30))}, "", "out of bounds"},
		"memory":       {module{analyze: forever(trapIf(grow, i32(0), []byte{0x48}))}, "", "ran out of memory (the limit is 32 MiB)"},
		"silence":      {module{}, "", "without a reply"},
		"two replies":  {module{analyze: slices.Concat(replyWithSource, replyWithSource)}, "{}", "replied twice"},
		"huge reply":   {module{analyze: call(fnReply, i32(0), i32(17<<20)), pages: 300}, "", "more than 16 MiB"},
		"wild reply":   {module{analyze: call(fnReply, i32(1<<30), i32(2))}, "", "outside its memory"},
		"not JSON":     {module{analyze: replyWithSource}, "{oops", "makes no sense"},
		"null":         {module{analyze: replyWithSource}, "null", "not a JSON object"},
		"unknown rule": {module{analyze: replyWithSource}, `{"findings":[{"rule":"x"}]}`, `"x" is not in its description`},
		"severity":     {module{analyze: replyWithSource}, `{"findings":[{"rule":"bad","severity":"dire"}]}`, `"dire"`},
		"capability":   {module{analyze: replyWithSource}, `{"capabilities":["flight"]}`, "not a capability"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			config := plugins.Config{MemoryMB: 32, Timeout: time.Minute}
			if c.want == "ran out of time" {
				config.Timeout = 2 * time.Second
			}
			host := newHost(t, config)
			good := module{name: "good", analyze: replyWithSettings}.use(t, host)
			bad := c.use(t, host)

			file := analyze(t, host, c.source, good, bad)
			if file.Analyzed || file.Cause.Kind != plugins.PluginFailed ||
				file.Cause.Analyzer != "probe" || !strings.Contains(file.Cause.Message, c.want) {
				t.Errorf("got %+v, want a failure with %q", file.Cause, c.want)
			}
			if size := len(strings.Join(file.Log, "")); size > 32<<10 {
				t.Errorf("kept %d bytes of log", size)
			}
			if config.Timeout < time.Minute && name != "loop" {
				return // One of these is enough to wait for twice.
			}
			bad.Advisory = true
			if file := analyze(t, host, c.source, good, bad); !file.Analyzed || len(file.AdvisoryFailures) != 1 {
				t.Errorf("as advisory: %+v", file)
			}
		})
	}
}

func TestATrapHasAStack(t *testing.T) {
	host := newHost(t, plugins.Config{})
	file := analyze(t, host, "", module{analyze: call(fnHelper, i32(0)), helper: unreachable}.use(t, host))
	if !strings.Contains(file.Cause.Stack, "the_helper") {
		t.Errorf("stack: %q", file.Cause.Stack)
	}
}

// Collecting garbage stops every goroutine, so it would hang on a plugin that never yielded.
func TestASpinningPluginHoldsNothingUp(t *testing.T) {
	host := newHost(t, plugins.Config{Timeout: time.Hour})
	ctx, cancel := context.WithCancel(t.Context())
	var jobs sync.WaitGroup
	for _, m := range []module{{analyze: forever()}, branching} {
		job := plugins.Job{Files: []plugins.File{{Path: "a.py"}}, Analyzers: []plugins.Use{m.use(t, host)}}
		jobs.Go(func() {
			if _, err := host.Analyze(ctx, job); !errors.Is(err, context.Canceled) {
				t.Errorf("got %v, want the context's error", err)
			}
		})
	}
	good := module{analyze: replyWithSource}.use(t, host)
	for range 10 {
		runtime.GC()
		if file := analyze(t, host, "{}", good); !file.Analyzed {
			t.Error(file.Cause)
		}
	}
	cancel()
	jobs.Wait()
}

// onceOnly traps if its instance has been given a file before.
var onceOnly = module{analyze: slices.Concat(trapIf(load(0)), i32(0), i32(1), []byte{0x36, 2, 0}, replyWithSource)}

func TestEveryJobGetsAFreshInstance(t *testing.T) {
	host := newHost(t, plugins.Config{Verdicts: -1})
	use := onceOnly.use(t, host)
	var jobs sync.WaitGroup
	for range 8 {
		jobs.Go(func() {
			for range 25 {
				if file := analyze(t, host, "{}", use); !file.Analyzed {
					t.Error(file.Cause)
				}
			}
		})
	}
	jobs.Wait()

	// Within a job the instance is shared, until it traps. The entry goes first.
	files := []plugins.File{{Path: "a.py"}, {Path: "b.py"}, {Path: "c.py", Entry: true}}
	for i := range files {
		files[i].Content = []byte("{}")
	}
	got := run(t, host, plugins.Job{Files: files, Analyzers: []plugins.Use{use}}).Files
	if got[0].Analyzed || !got[1].Analyzed || !got[2].Analyzed {
		t.Errorf("got %+v", got)
	}
}

func TestWASIShowsNothingOfTheHost(t *testing.T) {
	host := newHost(t, plugins.Config{})
	ask := func(first int) []byte { return call(fnExtra, i32(first), i32(8)) }
	for function, check := range map[string][]byte{
		"environ_sizes_get": slices.Concat(trapIf(ask(0)), trapIf(load(0))),
		"args_sizes_get":    slices.Concat(trapIf(ask(0)), trapIf(load(0))),
		"fd_prestat_get":    trapIf(ask(3), []byte{0x45}), // success would mean an open folder
	} {
		m := module{extra: [2]string{"wasi_snapshot_preview1", function}, analyze: slices.Concat(check, replyWithSource)}
		if file := analyze(t, host, "{}", m.use(t, host)); !file.Analyzed {
			t.Errorf("%s: %v", function, file.Cause)
		}
	}
}

func TestLoadRefuses(t *testing.T) {
	host := newHost(t, plugins.Config{MemoryMB: 8})
	whole := module{}.wasm()
	for want, wasm := range map[string][]byte{
		"not a WebAssembly module":       []byte("#!/bin/sh"),
		"cut short":                      whole[:len(whole)/2],
		"not valid WebAssembly":          module{analyze: i32(1)}.wasm(),
		`built for the ABI "sluice_v2"`:  module{abi: "sluice_v2"}.wasm(),
		`imports "system" from "env"`:    module{extra: [2]string{"env", "system"}}.wasm(),
		`"dial" is not exported`:         module{extra: [2]string{"sluice_v1", "dial"}}.wasm(),
		"signature mismatch":             module{extra: [2]string{"sluice_v1", "reply"}}.wasm(),
		"does not export sluice_analyze": module{analyzeName: "analyse"}.wasm(),
		// 4 billion elements
		"cut short or damaged":  append(slices.Clone(whole), 9, 10, 1, 0, 0x41, 0, 0x0b, 0xff, 0xff, 0xff, 0xff, 0x0f),
		"start section":         module{start: true}.wasm(),
		"starts with 16 MiB":    module{pages: 256}.wasm(),
		"tables have more than": module{table: []byte{0x70, 0, 0xff, 0xff, 0xff, 0x7f}}.wasm(),
		"grows a table":         module{table: []byte{0x70, 0, 1}, analyze: []byte{0xd0, 0x70, 0x41, 1, 0xfc, 15, 0, 0x1a}}.wasm(),
		"sets a global":         module{analyze: append(i32(1), 0x24, 0)}.wasm(), // the meter's own
		`the name "../x"`:       module{name: "../x"}.wasm(),
		"names no language":     module{description: `{"name":"a","version":"1"}`}.wasm(),
		"larger than 64 MiB":    make([]byte, plugins.MaxModuleSize+1),
	} {
		if _, err := host.Load(t.Context(), wasm); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestAClosedPluginFailsClosed(t *testing.T) {
	host := newHost(t, plugins.Config{})
	use := module{analyze: replyWithSource}.use(t, host)
	var jobs sync.WaitGroup
	for i := range 20 {
		jobs.Go(func() { analyze(t, host, fmt.Sprintf(`{"n":%d}`, i), use) })
	}
	use.Plugin.Close()
	jobs.Wait()
	if file := analyze(t, host, "{}", use); file.Analyzed || !strings.Contains(file.Cause.Message, "unloaded") {
		t.Errorf("got %+v", file)
	}
}

func TestTheCodeCacheIsOnlyACache(t *testing.T) {
	works := func(dir string) {
		t.Helper()
		host := newHost(t, plugins.Config{CacheDir: dir})
		if file := analyze(t, host, "{}", module{analyze: replyWithSource}.use(t, host)); !file.Analyzed {
			t.Fatal(file.Cause)
		}
	}
	dir := t.TempDir()
	old, unrelated := filepath.Join(dir, "sha256-old"), filepath.Join(dir, "notes")
	for _, name := range []string{old, unrelated} {
		if err := errors.Join(os.Mkdir(name, 0o700), os.Chtimes(name, time.Unix(1, 0), time.Unix(1, 0))); err != nil {
			t.Fatal(err)
		}
	}
	works(dir)
	if _, err := os.Stat(old); err == nil {
		t.Error("code that was long unused is still there")
	}
	if _, err := os.Stat(unrelated); err != nil {
		t.Error(err)
	}

	cached, _ := filepath.Glob(filepath.Join(dir, "sha256-*", "*", "*"))
	if len(cached) == 0 {
		t.Fatal("nothing was cached")
	}
	works(cached[0]) // a file, so no folder can be made in it
	for _, name := range cached {
		if err := os.Truncate(name, 100); err != nil {
			t.Fatal(err)
		}
	}
	works(dir)
}

// FuzzLoad checks that a damaged module is refused or contained, never fatal.
func FuzzLoad(f *testing.F) {
	f.Add(branching.wasm())
	f.Add(module{analyze: replyWithSource, table: []byte{0x70, 0, 1}}.wasm())
	f.Fuzz(func(t *testing.T, wasm []byte) {
		host := newHost(t, plugins.Config{CacheDir: os.DevNull, Timeout: 20 * time.Millisecond})
		if p, err := host.Load(t.Context(), wasm); err == nil {
			analyze(t, host, "{}", plugins.Use{Plugin: p})
		} else if strings.ContainsFunc(err.Error(), unicode.IsControl) {
			t.Errorf("unsafe error %q", err)
		}
	})
}
