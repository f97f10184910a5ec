package guest

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/experimental"

	"github.com/sluice-run/sluice/plugins/internal/meter"
)

// Input is what a plugin can read during a call, by item number.
type Input [4][]byte

// A Failure says why a call gave no reply. The instance is then of no more use.
type Failure struct {
	Cause string // completes "the plugin ..."
	Stack string // of the plugin's own functions, after a trap
}

func (f *Failure) Error() string { return f.Cause }

// An Instance is one running copy of a plugin, for one goroutine at a time.
type Instance struct {
	module api.Module
	stop   api.MutableGlobal
	memory *memory

	input   Input
	reply   []byte
	replied bool
	log     logBuffer
}

// Instantiate starts a fresh instance. Through WASI it finds no files,
// variables or sockets, and made-up clocks and random numbers.
func (m *Module) Instantiate(ctx context.Context) (*Instance, error) {
	memory, err := m.zeroed.reserve(m.options.MemoryMB << 20)
	if err != nil {
		return nil, &Failure{Cause: "could not be given memory: " + err.Error()}
	}
	in := &Instance{memory: memory}
	config := wazero.NewModuleConfig().WithName("").WithStartFunctions().WithStdout(&in.log).WithStderr(&in.log)
	in.module, err = m.runtime.InstantiateModule(experimental.WithMemoryAllocator(ctx, memory), m.compiled, config)
	if err != nil {
		memory.Free()
		return nil, &Failure{Cause: "could not be started: " + err.Error()}
	}
	in.stop = in.module.ExportedGlobal(meter.StopGlobal).(api.MutableGlobal)
	if function := in.module.ExportedFunction(initialize); function != nil {
		if err := in.run(ctx, function); err != nil {
			in.Close()
			return nil, fmt.Errorf("%w while starting%s", err, Quote(in.TakeLog()))
		}
	}
	return in, nil
}

// Call runs an exported function until it returns or ctx ends, and returns its
// reply. An error is a *Failure.
func (in *Instance) Call(ctx context.Context, export string, input Input) ([]byte, error) {
	in.input, in.reply, in.replied = input, nil, false
	if err := in.run(ctx, in.module.ExportedFunction(export)); err != nil {
		return nil, err
	}
	if !in.replied {
		return nil, &Failure{Cause: "returned without a reply"}
	}
	return in.reply, nil
}

// TakeLog returns what the plugin has logged or printed since the last time.
func (in *Instance) TakeLog() string {
	text := string(in.log)
	in.log = nil
	return text
}

// Quote returns the start of a log, to be added to an error.
func Quote(log string) string {
	if first, _, _ := strings.Cut(strings.TrimSpace(log), "\n"); first != "" {
		return fmt.Sprintf("; it said %.300q", first)
	}
	return ""
}

// Close destroys the instance and its memory.
func (in *Instance) Close() { _ = in.module.Close(context.Background()) }

func (in *Instance) run(ctx context.Context, function api.Function) error {
	if ctx.Err() != nil {
		return &Failure{Cause: context.Cause(ctx).Error()}
	}
	keepGoing := context.AfterFunc(ctx, func() { in.stop.Set(math.MaxInt32) })
	_, err := function.Call(context.WithValue(ctx, instanceKey{}, in))
	if !keepGoing() {
		return &Failure{Cause: context.Cause(ctx).Error()}
	}
	if err == nil {
		return nil
	}

	summary, stack, _ := strings.Cut(err.Error(), "\nwasm stack trace:\n")
	failure := &Failure{Cause: "trapped: " + strings.TrimPrefix(summary, "wasm error: "), Stack: stack}
	if broken, ok := errors.AsType[violation](err); ok {
		failure.Cause = string(broken)
	} else if in.memory.refused {
		failure.Cause = fmt.Sprintf("ran out of memory (the limit is %d MiB)", in.memory.limit>>20)
	}
	return failure
}
