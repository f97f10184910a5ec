// Package typescript turns TypeScript into JavaScript with esbuild, so that a
// template needs nothing but Node.
//
// Deep nesting overflows esbuild's stack, which no Go program survives. So the
// work is done by a child: the running program, started again under another
// name, which this package's init recognises.
//
// The child reads untrusted text outside the sandbox. It is memory-safe, has no environment, and is bounded
// in time and memory. Each TypeScript run costs one process start.
package typescript

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"strings"
	"syscall"
	"time"

	"github.com/evanw/esbuild/pkg/api"
)

const (
	childName     = "sluice-typescript"
	cellChildName = "sluice-typescript-cell"
	// exitRejected is the child's status for a program with errors.
	exitRejected = 3

	maxTime   = 30 * time.Second
	maxStack  = 64 << 20
	maxMemory = 512 << 20
)

// An Error says why a program could not be transpiled, as a compiler would.
// The text quotes the program, so it belongs with the program's output.
type Error struct{ Text string }

func (*Error) Error() string { return "the program is not valid TypeScript" }

// Transpile removes the types, without checking them. Imports and exports stay
// as they are, and an inline source map leads back to main.ts.
func Transpile(ctx context.Context, source []byte) ([]byte, error) {
	return transpile(ctx, source, childName)
}

// TranspileCell is Transpile for a turn of a session. It keeps an import that
// the code does not use, since a later turn may.
func TranspileCell(ctx context.Context, source []byte) ([]byte, error) {
	return transpile(ctx, source, cellChildName)
}

func transpile(ctx context.Context, source []byte, name string) ([]byte, error) {
	self := "/proc/self/exe" // still there after an upgrade has replaced the file
	if runtime.GOOS != "linux" {
		var err error
		if self, err = os.Executable(); err != nil {
			return nil, err
		}
	}
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, self)
	cmd.Args, cmd.Env = []string{name}, []string{"GOMAXPROCS=1", "GORACE=atexit_sleep_ms=0"}
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(source), &stdout, &stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // Ctrl-C is for the worker, which may want to drain.

	var exit *exec.ExitError
	switch err := cmd.Run(); {
	case err == nil:
		return stdout.Bytes(), nil
	case !errors.As(err, &exit) || !exit.Exited():
		return nil, fmt.Errorf("running the TypeScript transpiler: %w", err)
	case exit.ExitCode() == exitRejected:
		return nil, &Error{Text: stderr.String()}
	}
	return nil, &Error{Text: "main.ts: error: the program is too large or too deeply nested to transpile\n"}
}

func init() {
	if len(os.Args) == 1 && (os.Args[0] == childName || os.Args[0] == cellChildName) {
		os.Exit(child())
	}
}

func child() int {
	debug.SetMaxStack(maxStack)
	go watch()
	source, err := io.ReadAll(os.Stdin)
	if err != nil {
		return 1
	}
	settings := ""
	if os.Args[0] == cellChildName {
		settings = `{"compilerOptions": {"preserveValueImports": true}}`
	}
	result := api.Transform(string(source), api.TransformOptions{
		Loader:         api.LoaderTS,
		TsconfigRaw:    settings,
		Sourcefile:     "main.ts",
		Sourcemap:      api.SourceMapInline,
		Engines:        []api.Engine{{Name: api.EngineNode, Version: "20"}},
		Charset:        api.CharsetUTF8,
		SourcesContent: api.SourcesContentInclude,
	})
	if len(result.Errors) > 0 {
		shown := result.Errors[:min(len(result.Errors), 10)]
		fmt.Fprint(os.Stderr, strings.Join(api.FormatMessages(shown, api.FormatMessagesOptions{Kind: api.ErrorMessage}), ""))
		return exitRejected
	}
	if _, err := os.Stdout.Write(result.Code); err != nil {
		return 1
	}
	return 0
}

// watch ends a child that takes too much time or memory.
func watch() {
	memory := []metrics.Sample{{Name: "/memory/classes/total:bytes"}}
	for start := time.Now(); time.Since(start) < maxTime; time.Sleep(20 * time.Millisecond) {
		if metrics.Read(memory); memory[0].Value.Uint64() > maxMemory {
			break
		}
	}
	os.Exit(1)
}
