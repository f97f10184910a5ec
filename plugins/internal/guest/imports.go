package guest

import (
	"bytes"
	"context"
	"fmt"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
)

const (
	maxReply = 16 << 20
	maxLog   = 16 << 10 // for each call; the rest is dropped
)

// A violation is a breach of the ABI. Panicking with one is how a host
// function makes wazero end the call.
type violation string

func (v violation) Error() string { return string(v) }

type instanceKey struct{}

func instantiateHost(ctx context.Context, runtime wazero.Runtime) error {
	builder := runtime.NewHostModuleBuilder(hostModule)
	export := func(name string, params, results []api.ValueType, function func(*Instance, []uint64)) {
		builder.NewFunctionBuilder().WithGoFunction(api.GoFunc(func(ctx context.Context, stack []uint64) {
			function(ctx.Value(instanceKey{}).(*Instance), stack)
		}), params, results).Export(name)
	}
	i32s := []api.ValueType{api.ValueTypeI32, api.ValueTypeI32, api.ValueTypeI32}
	export("read", i32s, i32s[:1], hostRead)
	export("reply", i32s[:2], nil, hostReply)
	export("log", i32s[:2], nil, hostLog)
	_, err := builder.Instantiate(ctx)
	return err
}

// hostRead treats an unknown item as empty, so that later versions can add some.
func hostRead(in *Instance, stack []uint64) {
	var data []byte
	if item := api.DecodeU32(stack[0]); item < uint32(len(in.input)) {
		data = in.input[item]
	}
	if len(data) > 0 && uint64(len(data)) <= uint64(api.DecodeU32(stack[2])) {
		copy(in.view(stack[1], uint64(len(data))), data)
	}
	stack[0] = uint64(len(data))
}

func hostReply(in *Instance, stack []uint64) {
	if in.replied {
		panic(violation("replied twice to one call"))
	}
	if api.DecodeU32(stack[1]) > maxReply {
		panic(violation(fmt.Sprintf("replied with more than %d MiB", maxReply>>20)))
	}
	in.reply, in.replied = bytes.Clone(in.view(stack[0], stack[1])), true
}

func hostLog(in *Instance, stack []uint64) {
	_, _ = in.log.Write(in.view(stack[0], stack[1]))
	_, _ = in.log.Write([]byte{'\n'})
}

func (in *Instance) view(pointer, length uint64) []byte {
	data, ok := in.module.Memory().Read(api.DecodeU32(pointer), api.DecodeU32(length))
	if !ok {
		panic(violation("passed an address outside its memory"))
	}
	return data
}

type logBuffer []byte

func (b *logBuffer) Write(p []byte) (int, error) {
	*b = append(*b, p[:min(len(p), maxLog-len(*b))]...)
	return len(p), nil
}
