package sandboxtest

import (
	"slices"
	"strings"

	"github.com/sluice-run/sluice/sandboxes"
)

func typescript(source string) sandboxes.Command { return code("typescript", source) }

// raises checks that a turn ends with an exception, which is on standard error too.
func (b box) raises(cmd sandboxes.Command, name, message string) string {
	b.c.Helper()
	got := b.turn(cmd)
	if got.Code != 1 || got.StateLost || got.Error == nil || got.Error.Name != name || !strings.Contains(got.Error.Message, message) ||
		!strings.Contains(got.stderr, got.Error.Traceback) || strings.Contains(got.Error.Traceback, "<kernel>") {
		b.c.Fatalf("%s\ngot %v\nwant %s: %s", cmd.Code, got, name, message)
	}
	return got.Error.Traceback
}

// exits checks a turn's status, and whether its interpreter ended.
func (b box) exits(cmd sandboxes.Command, status int, lost bool) {
	b.c.Helper()
	if got := b.turn(cmd); got.Code != status || got.StateLost != lost || got.Error != nil {
		b.c.Errorf("%s\ngot %v", cmd.Code, got)
	}
}

// perTurn checks that input, arguments and variables last for one turn.
func (b box) perTurn(cmd sandboxes.Command) {
	b.c.Helper()
	full := cmd
	full.Stdin, full.Args, full.Env = strings.NewReader("é\n"), []string{"a b", ""}, []string{"X=1=2", "USER=other"}
	b.gives(full, "é\n|a b,|1=2|other\n")
	b.gives(cmd, "||unset|sandbox\n")
}

// survives checks that interrupting each of these keeps the kernel.
func (b box) survives(language string, sources ...string) {
	b.c.Helper()
	for _, source := range sources {
		if b.cancels(code(language, source)).StateLost {
			b.c.Fatalf("%s\nlost its variables", source)
		}
	}
}

// displays checks a cell that shows a PNG and then has a value with an HTML form.
func (b box) displays(cmd sandboxes.Command) {
	b.c.Helper()
	got := b.turn(cmd)
	if r := got.Results; len(r) != 2 || r[0].Main || string(r[0].Data["image/png"]) != "\x89PNG" || len(r[0].Data) != 2 ||
		!r[1].Main || string(r[1].Data["text/html"]) != strings.Repeat("<b>", 50_000) || string(r[1].Data["application/json"]) != "[1]" {
		b.c.Errorf("got %v", got)
		for _, bundle := range r {
			b.c.Logf("%.50q", bundle.Data)
		}
	}
}

// floods checks a cell that displays a hundred things, one of them too large, and has the value 7.
func (b box) floods(cmd sandboxes.Command) {
	b.c.Helper()
	got := b.gives(cmd, "7")
	if len(got.Results) != sandboxes.MaxResults || len(got.Results[0].Data) != 1 || strings.Count(got.stderr, "dropped") != 1 {
		b.c.Errorf("got %d results: %v", len(got.Results), got)
	}
}

var kernelCases = cases{
	"notebook lines for the shell":     shellLines,
	"notebook lines that time or fail": timedAndFailingLines,
	"Python's state": func(c check) {
		b := c.start("python")
		b.write("traceback.py", "raise ImportError('this hides a module that the kernel needs')")
		b.write("helper.py", "n = 2")
		b.gives(python("\uFEFFimport helper, os, sys\r\nx = 20\r\ndef f(): return x * helper.n\r\nprint('é')"), "é\n")
		b.gives(python("x += 1\nf()"), "42")
		b.gives(python("_ + 1;"), "")
		b.gives(python("'é';  # hidden"), "")
		b.gives(python("(42)  # shown;"), "42")
		for range 2 {
			b.gives(python("import io\nsys.stdout = io.TextIOWrapper(sys.stdout.buffer)\nprint(1)"), "1\n")
		}
		b.gives(python("sys.stdout.close()"), "")
		b.gives(python("print(2)"), "2\n")
		b.gives(python("__name__, sys.modules['__main__'].x, sorted(os.listdir())"),
			"('__main__', 21, ['__pycache__', 'helper.py', 'traceback.py'])")
		b.gives(python(""), "")
		b.gives(python("import asyncio\nawait asyncio.sleep(0)\nawait asyncio.sleep(0, x)"), "21")
		b.gives(python("asyncio.run(asyncio.sleep(0, x))"), "21")
		b.gives(python("if pid := os.fork(): os.waitpid(pid, 0)\nelse: print('child')"), "child\n")
		b.gives(python("print('x' * 300_000)"+strings.Repeat("\n# padding", 10_000)), strings.Repeat("x", 300_000)+"\n")
		b.perTurn(python(`print(sys.stdin.read(), ",".join(sys.argv[1:]), os.getenv("X", "unset"), os.getenv("USER"), sep="|")`))

		b.prints(bash(`d=$(python3 -m site --user-site); mkdir -p $d; echo 'n = 3' >$d/installed.py`), "")
		b.gives(python("import installed; installed.n"), "3")
		b.survives("python", "print(1)\nwhile True: pass", "print(1); await asyncio.sleep(9999)", "while True: print('x' * 9999)")
		b.exits(python("exit(3)"), 3, false)
		b.gives(python("x, sys.stdin.read()"), "(21, '')")
		b.exits(python("os._exit(4)"), 4, true)
		b.raises(python("x"), "NameError", "'x' is not defined")
	},
	"Python's results and errors": func(c check) {
		b := c.start("python")
		b.displays(python(`
class Rich:
    def _repr_html_(self): return "<b>" * 50_000
    def _repr_json_(self): return [1]
    def _repr_png_(self): raise ValueError
display({"image/png": "iVBORw==", "not a type": "x"}, raw=True)
Rich()`))
		b.floods(python("display({'text/html': 'x' * (17 << 20)}, raw=True)\ndisplay(*range(99))\n7"))
		b.gives(python("def fail():\n    raise ValueError('boom')"), "")
		want := `Traceback (most recent call last):
  File "<cell 4>", line 2, in <module>
    fail()
  File "<cell 3>", line 2, in fail
    raise ValueError('boom')
ValueError: boom
`
		got := b.raises(python("y = 1\nfail()"), "ValueError", "boom")
		// Some versions underline the call.
		lines := slices.DeleteFunc(strings.SplitAfter(got, "\n"), func(l string) bool { return strings.Contains(l, "^") })
		if strings.Join(lines, "") != want {
			c.Errorf("got\n%s", got)
		}
		b.raises(python("y = 2\nif y"), "SyntaxError", "expected ':'")
		b.raises(python("class Bad:\n    __repr__ = lambda _: fail()\nBad()"), "ValueError", "boom")
		b.raises(python("def again(): again()\nagain()"), "RecursionError", "depth")
		b.raises(python("raise KeyError('\\udc80' + ' x' * 999_999)"), "KeyError", " x ... x")
		b.raises(python("raise ValueError('値' * 70_000)"), "ValueError", "値 ... 値")
		r := b.turn(python("display({'application/json': [float('nan'), 3e-12]}, raw=True)")).Results
		if len(r) != 1 || string(r[0].Data["application/json"]) != "[null,3e-12]" {
			c.Errorf("got %v", r)
		}
		b.gives(python("y"), "1")
	},
	"JavaScript's state": func(c check) {
		b := c.start("javascript")
		b.write("helper.mjs", "export const n = 2; export default 5")
		for _, test := range [][2]string{
			{"\uFEFFconst fs = require('fs'), {a, b: [x = 20]} = {a: 1, b: []}\r\nlet u = 1\r\nconsole.log('é')", "é\n"},
			{"g(); function f() { return x * g() } function g() { return 1 } class K { static n = 1 }", ""},
			{
				"let x = await Promise.resolve(21), u\nawait 0\nconst g = () => 2\nclass K {};\n[f(), u, K.n]",
				"[ 42, undefined, undefined ]",
			},
			{"import five, {n as two} from './helper.mjs'\nimport * as path from 'node:path'\nexport const sum = five + two", ""},
			{"[sum, path.sep, (await import('./helper.mjs')).n, import.meta.dirname]", "[ 7, '/', 2, '/workspace' ]"},
			{"for (var i = 0; i < 2; i++) { var j = await i }\nfor await (var k of [7]) { let i = 9 }\n[i, j, k]", "[ 2, 1, 7 ]"},
			{"let got; try { await Promise.reject(1) } catch (e) { got = await (await e) + 1 }\ngot // two", "2"},
			{"const crypto = 1, process = require('process'); async function main() { await 0; return crypto } main()", "1"},
			{"", ""},
			{
				"if (require.main === module) {\n  void 0\n  new Promise(r => setTimeout(r, 50)).then(() => console.log(1))\n} else await 0", "1\n",
			},
			{"{main: require.main === module}", "{ main: true }"},
			{"const kept = globalThis.Array, Array = null", ""},
			{"{ Array = kept; void 0 }", ""},
			{"console.log('x'.repeat(300_000))" + strings.Repeat("\n// padding", 10_000), strings.Repeat("x", 300_000) + "\n"},
		} {
			b.gives(javascript(test[0]), test[1])
		}
		b.gives(typescript("import os from 'node:os'\ninterface P { n: number }\nenum E { A = 3 }\nconst p: P = {n: x + E.A}\np.n"), "24")
		b.gives(javascript("[p.n, E.A, os.EOL]"), `[ 24, 3, '\n' ]`)
		for _, input := range []string{"fs.readFileSync(0, 'utf8')", "(await process.stdin.toArray()).join('')"} {
			b.perTurn(javascript(`console.log([` + input + `, process.argv.slice(2), process.env.X ?? "unset", process.env.USER].join("|"))`))
		}

		b.raises(javascript("require('installed')"), "Error", "Cannot find module 'installed'")
		b.write(sandboxes.HomeDir+"/node_modules/installed/package.json", `{"main": "other.js"}`)
		b.write(sandboxes.HomeDir+"/node_modules/installed/other.js", "exports.n = 3")
		b.gives(javascript("process.on('SIGINT', () => process.exit()); require('installed').n"), "3")
		b.survives("javascript", "console.log(1); for (;;);", "await 0; for (;;) console.log('x'.repeat(9999))",
			"setTimeout(console.log); await new Promise(r => globalThis.resume = r); x = 0")
		b.exits(javascript("resume(); process.exit(3)"), 3, false)
		b.exits(javascript("process.exitCode = 5"), 5, false)
		b.gives(javascript("console.log(x)"), "21\n")
		b.exits(javascript("process.kill(process.pid, 'SIGKILL')"), 137, true)
		b.raises(javascript("x"), "ReferenceError", "x is not defined")
	},
	"JavaScript's results and errors": func(c check) {
		b := c.start("javascript")
		b.displays(javascript(`display({"image/png": "iVBORw==", "not a type": "x"}, {raw: true});
({[Symbol.for("Jupyter.display")]: () => ({"text/html": "<b>".repeat(50_000), "application/json": [1]})})`))
		b.floods(javascript("display({'text/html': 'x'.repeat(17 << 20)}, {raw: true}); for (let i = 0; i < 99; i++) display(i); 7"))
		b.gives(typescript("type T = 1\n\nfunction fail(): T {\n  throw new TypeError('boom')\n}"), "")
		got := b.raises(javascript("let y = 1\nawait 0\nfail()"), "TypeError", "boom")
		if want := "TypeError: boom\n    at fail (<cell 3>:4)\n    at <cell 4>:3"; got != want {
			c.Errorf("got\n%s\nwant\n%s", got, want)
		}
		b.raises(javascript("y = 2\nif ("), "SyntaxError", "Unexpected token")
		b.raises(typescript("y = 2\nlet z: = 1"), "SyntaxError", `Unexpected "="`)
		b.raises(javascript("import {nope} from 'fs'"), "SyntaxError", "'nope'")
		b.raises(javascript("throw 'text'"), "Error", "text")
		b.raises(javascript("void Promise.reject(new RangeError('unhandled'))"), "RangeError", "unhandled")
		b.raises(javascript("await new Promise(() => setTimeout(fail))"), "TypeError", "boom")
		b.raises(javascript("throw new Error('ab\\n'.repeat(70_000))"), "Error", "ab ... ab")
		b.gives(javascript("await new Promise(r => { process.once('unhandledRejection', r); Promise.reject(7) })"), "7")
		b.gives(javascript("y"), "1")
	},
}
