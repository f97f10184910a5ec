package sandboxtest

import (
	"context"
	"strings"
	"sync"
	"time"

	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/pool"
)

// asCold checks that a warm interpreter runs a program exactly as a cold one does.
func asCold(cmd sandboxes.Command) func(check) {
	return func(c check) {
		cmd := cmd
		cmd.Args, cmd.Env = []string{"-x", "é"}, []string{"HTTP_PROXY=http://" + sandboxes.ProxyAddr, "EMPTY="}
		run := func(b box) outcome {
			b.write("json.py", "shadows = 'the standard library'")
			cmd.Stdin = strings.NewReader("input\n")
			got := b.run(cmd)
			got.stdout += b.run(bash("cat *.out")).stdout
			return got
		}
		warm, cold := run(c.start(cmd.Language)), run(c.open(c.spec(cmd.Language)))
		if !warm.Warm || cold.Warm || cold.stdout+cold.stderr == "" {
			c.Fatalf("nothing was compared: warm %+v, cold %+v", warm, cold)
		}
		if warm.Code != cold.Code || warm.stdout != cold.stdout || warm.stderr != cold.stderr {
			c.Errorf("warm: exit %d\n%s%s\ncold: exit %d\n%s%s", warm.Code, warm.stdout, warm.stderr, cold.Code, cold.stdout, cold.stderr)
		}
	}
}

var warmCases = cases{
	"a waiting kernel": func(c check) {
		cell := python("import os, sys; print(os.getcwd(), os.environ.get('A'), sys.flags.optimize, sorted(sys.modules), sys.path)")
		cell.Dir, cell.Env = "/tmp", []string{"A=1"}
		first := func(waiting bool) (string, bool) {
			b := c.open(c.spec("python"))
			if waiting {
				c.must(b.Sandbox.(sandboxes.KernelStandby).WarmKernel(c.ctx, "python"))
			}
			var out strings.Builder
			cell.Stdout = &out
			outcome, err := b.Sandbox.(sandboxes.Session).Turn(c.ctx, cell)
			c.must(err)
			return out.String(), outcome.Warm
		}
		cold, _ := first(false)
		if got, warm := first(true); !warm || got != cold || !strings.HasPrefix(got, "/tmp 1 0 ") {
			c.Errorf("warm is %t, and it printed\n%s\ncold:\n%s", warm, got, cold)
		}
		cell.Env = []string{"PYTHONOPTIMIZE=1"}
		if got, warm := first(true); warm || !strings.HasPrefix(got, "/tmp None 1 ") {
			c.Errorf("with a variable that is read at start-up, warm is %t, and it printed %s", warm, got)
		}
	},
	"Python's view": asCold(python(`
import sys
print(sorted(sys.modules), sorted(sys.path_importer_cache), getattr(sys.modules.get("sitecustomize"), "__file__", None))
import gc, json, os, subprocess
print(__name__, __file__, __spec__, type(__loader__), sorted(globals()), sys._getframe().f_back, json.shadows)
print(sys.argv, sys.orig_argv, sys.path, sys.flags, sys.stdout.encoding, gc.isenabled(), input())
print(list(os.environ.items()), os.listdir("/proc/self/fd"), os.listdir("/tmp"), os.umask(0))
subprocess.run("env")
def fail():
    raise ValueError("boom")
fail()`)),
	"Python's exit": asCold(python(`
import atexit, sys, threading, time
class Last:
    def __del__(self):
        print("finalised")
last = Last()
last.cycle = last
unclosed = open("unclosed.out", "w")
unclosed.write("flushed")
atexit.register(print, "exit hook")
threading.Thread(target=lambda: (time.sleep(0.1), print("thread"))).start()
sys.exit("message")`)),
	"Python's syntax errors": asCold(python("print(1)\nif x\n")),
	"Node's view": asCold(javascript(`
const fs = require("fs");
console.log(process.argv, process.execArgv, process.env, require.main === module, __filename, module.paths);
console.log(Object.keys(require.cache), Object.keys(globalThis), fs.readdirSync("/tmp"), fs.readFileSync(0, "utf8"));
console.log(require("child_process").execSync("env").toString());
process.on("exit", code => console.log("exit hook", code));
if (require("worker_threads").isMainThread) throw new Error("boom");`)),
	"Node's workers": asCold(javascript(`
const {Worker, isMainThread} = require("worker_threads");
if (isMainThread) new Worker(__filename).on("exit", () => require("child_process").fork("-e", ["console.log('child')"]));
else console.log("worker");`)),
	"Node's modules": asCold(javascript(`console.log(import.meta.url, await 1); process.exitCode = 3`)),
	"Node's package.json": func(c check) {
		b := c.start("javascript")
		b.write("package.json", `{"imports": {"#answer": "./answer.js"}}`)
		b.write("answer.js", "module.exports = 42")
		b.prints(javascript(`console.log(require("#answer"))`), "42\n")
	},
	"fresh randomness": func(c check) {
		for _, cmd := range []sandboxes.Command{
			python("import os, random; print(random.random(), hash('a'), os.urandom(8).hex())"),
			javascript("console.log(Math.random(), crypto.randomUUID())"),
		} {
			first, second := c.start(cmd.Language).run(cmd), c.start(cmd.Language).run(cmd)
			if first.Code != 0 || !first.Warm {
				c.Fatalf("got %+v", first)
			}
			for _, value := range strings.Fields(first.stdout) {
				if strings.Contains(second.stdout, value) {
					c.Errorf("two sandboxes both drew %s", value)
				}
			}
		}
	},
	"start-up variables": func(c check) {
		for _, test := range []struct {
			cmd            sandboxes.Command
			variable, want string
		}{
			{python("import sys; print(sys.flags.hash_randomization)"), "PYTHONHASHSEED=0", "0\n"},
			{python("import time; print(time.timezone)"), "TZ=EST5", "18000\n"},
			{javascript("console.log(process.title)"), "NODE_OPTIONS=--title=mine", "mine\n"},
		} {
			test.cmd.Env = []string{test.variable}
			if c.prints(test.cmd, test.want).Warm {
				c.Errorf("%s ran warm", test.variable)
			}
		}
	},
	"many claims on a pool": func(c check) {
		p, err := pool.New(borrowed{c.backend, c}, pool.Config{Min: 3, Max: 3, Limits: c.spec("").Limits})
		c.must(err)
		defer p.Close()
		for p.Stats().Ready < 3 {
			c.must(c.ctx.Err())
			time.Sleep(10 * time.Millisecond)
		}
		claimed := make([]sandboxes.Sandbox, 5)
		errs := make([]error, len(claimed))
		var claims sync.WaitGroup
		for i := range claimed {
			claims.Go(func() { claimed[i], errs[i] = p.Start(c.ctx, c.spec("python")) })
		}
		claims.Wait()
		warm := 0
		for i, s := range claimed {
			c.must(errs[i])
			if (box{s, c}).prints(python("open('/tmp/mine', 'x')"), "").Warm {
				warm++
			}
		}
		if stats := p.Stats(); warm < 3 || stats.Hits != warm || stats.Misses != len(claimed)-warm {
			c.Errorf("%d ran warm, and the pool says %+v", warm, stats)
		}
	},
}

// borrowed lends a back end to a pool. Its sandboxes end with the case instead.
type borrowed struct {
	sandboxes.Backend
	c check
}

func (b borrowed) Start(ctx context.Context, spec sandboxes.Spec) (sandboxes.Sandbox, error) {
	s, err := b.Backend.Start(ctx, spec)
	if err == nil {
		b.c.Cleanup(func() { b.c.must(s.Close()) })
	}
	return s, err
}

func (borrowed) Close() error { return nil }
