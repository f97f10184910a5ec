package sandboxtest

import (
	"io/fs"
	"strings"

	"github.com/sluice-run/sluice/sandboxes"
)

var languageCases = cases{
	"arguments and environment": func(c check) {
		for _, cmd := range []sandboxes.Command{
			python(`import os, sys; print(*sys.argv[1:], os.environ["V"], os.environ["USER"], os.getcwd(), sep="|")`),
			javascript(`console.log([...process.argv.slice(2), process.env.V, process.env.USER, process.cwd()].join("|"))`),
			bash(`IFS='|'; echo "$*|$V|$USER|$PWD"`),
		} {
			cmd.Args = []string{"--help", "", "a b\n$(é)"}
			cmd.Env = []string{"V=old", "V=x=1 'y'\n€", "USER=me"}
			c.prints(cmd, "--help||a b\n$(é)|x=1 'y'\n€|me|/workspace\n")
		}
	},
	"commands that cannot be passed on": func(c check) {
		b := c.start("python")
		for what, cmd := range map[string]sandboxes.Command{
			"no command":     {},
			"NUL":            {Language: "python", Args: []string{"a\x00b"}},
			"no name":        {Language: "python", Env: []string{"=x"}},
			"no value":       {Language: "python", Env: []string{"X"}},
			"a huge setting": {Language: "python", Env: []string{"X=" + strings.Repeat("x", 200_000)}},
		} {
			_, err := b.Run(c.ctx, cmd)
			c.wantError(what, err, fs.ErrInvalid)
		}
		_, err := b.Run(c.ctx, code("cobol", ""))
		c.wantError("an unknown language", err, sandboxes.ErrUnsupported)
		b.prints(code("PY", "print(1) #"+strings.Repeat("x", 1<<20)), "1\n")
	},
	"the Python standard library": func(c check) {
		c.prints(python(`
import asyncio, getpass, multiprocessing, os, pty, socket, sqlite3, ssl, subprocess, tempfile, threading
from multiprocessing import shared_memory

async def echo():
    async def serve(reader, writer):
        writer.write(await reader.readline())
        writer.close()
    server = await asyncio.start_server(serve, "127.0.0.1", 0)
    reader, writer = await asyncio.open_connection("localhost", server.sockets[0].getsockname()[1])
    writer.write(b"asyncio\n")
    return (await reader.readline()).decode().strip()

if __name__ == "__main__":
    for method in "fork", "spawn":
        with multiprocessing.get_context(method).Pool(2) as pool:
            print(pool.map(abs, [-1, -2]))
    print(asyncio.run(echo()))
    with tempfile.TemporaryDirectory() as folder:
        db = sqlite3.connect(folder + "/db")
        db.execute("pragma journal_mode=wal")
        db.execute("create table t as select 7")
        print(db.execute("select * from t").fetchall())
    print(ssl.create_default_context().cert_store_stats()["x509_ca"] > 0)
    thread = threading.Thread(target=print, args=["thread"])
    thread.start()
    thread.join()
    memory = shared_memory.SharedMemory(create=True, size=4096)
    print(os.path.exists("/dev/shm/" + memory.name))
    memory.close()
    memory.unlink()
    print(os.isatty(pty.openpty()[1]), getpass.getuser())
    subprocess.run(["python", "-c", "print('python')"], check=True)
`), "[1, 2]\n[1, 2]\nasyncio\n[(7,)]\nTrue\nthread\nTrue\nTrue sandbox\npython\n")
	},
	"CommonJS": func(c check) {
		c.prints(javascript(`
const {Worker} = require("worker_threads");
console.log(require.main === module, require("child_process").execSync("echo child").toString().trim());
new Worker("console.log('worker')", {eval: true});
`), "true child\nworker\n")
	},
	"ES modules": func(c check) {
		b := c.start("javascript")
		b.write("lib.mjs", "export const n = 6")
		got := b.prints(javascript(`import {n} from "./lib.mjs"; console.log(await Promise.resolve(n * 7))`), "42\n")
		if got.stderr != "" {
			c.Errorf("stderr: %s", got.stderr)
		}
		b.prints(javascript(`const one = await 1; console.log(one)`), "1\n")
	},
	"TypeScript": func(c check) {
		b := c.start("typescript")
		got := b.run(code("typescript", `import {basename} from "node:path";
enum Color { Red, Green }
interface Unused { a: string }
class Box<T> { constructor(readonly value: T) {} }
console.log(new Box<string>(basename("/a/b")).value, await Promise.resolve(Color.Green));
throw new Error("boom");`))
		if got.Code != 1 || got.stdout != "b 1\n" || !strings.Contains(got.stderr, "main.ts:6") {
			c.Errorf("got %+v", got)
		}
		got = b.run(code("ts", "\nlet x: = 1"))
		if got.Code != 1 || !strings.Contains(got.stderr, "main.ts:2") {
			c.Errorf("a syntax error gave %+v", got)
		}
	},
	"what an earlier run installed": func(c check) {
		b := c.start("python")
		b.prints(bash(`set -e
site=$(python3 -m site --user-site || true)
mkdir -p "$site" ~/.local/bin ~/node_modules/one node_modules/two
echo 'n = 1' >"$site/mine.py"
cp /bin/echo ~/.local/bin/say
echo 'exports.n = 2' >~/node_modules/one/index.js
echo 'exports.n = 3' >node_modules/two/index.js`), "")
		b.prints(python("import mine; print(mine.n)"), "1\n")
		b.prints(sandboxes.Command{Args: []string{"say", "hello"}}, "hello\n")
		b.prints(javascript(`console.log(require("one").n, require("two").n)`), "2 3\n")
		b.prints(javascript(`import one from "one"; import two from "two"; console.log(one.n, two.n)`), "2 3\n")
	},
	"a package written into the home folder": func(c check) {
		site := c.start("python").run(python("import site; print(site.USER_SITE, end='')")).stdout
		b := c.start("python")
		b.write(site+"/mine.py", "n = 1")
		b.prints(python("import mine; print(mine.n)"), "1\n")
	},
}
