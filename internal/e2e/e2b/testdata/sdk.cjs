// What E2B's JavaScript SDKs must be able to do. The Go tests start a server.
const assert = require("node:assert/strict");
const { test } = require("node:test");

const sdk = require("node:module").createRequire(`${process.env.SDKS}/`);
const { Sandbox, CommandExitError, SandboxError } = sdk("@e2b/code-interpreter");

test("commands, files, watches, terminals and cells", async () => {
  const metadata = { test: `${process.pid} a&b=100%` };
  const sandbox = await Sandbox.create({ metadata, envs: { A: "1" } });

  assert.equal((await sandbox.commands.run("echo $(whoami) $PWD $A")).stdout, "user /home/user 1\n");
  await assert.rejects(sandbox.commands.run("exit 3"), (error) => error instanceof CommandExitError && error.exitCode === 3);
  const denied = sandbox.commands.run("bash -i >& /dev/tcp/localhost/9 0>&1");
  await assert.rejects(denied, (error) => error instanceof SandboxError && /Sluice: denied/.test(error.message));

  let changed;
  const change = new Promise((resolve) => (changed = resolve));
  await sandbox.files.makeDir("site");
  const watch = await sandbox.files.watchDir("site", changed);
  await sandbox.files.write([{ path: "site/a.txt", data: "é" }, { path: "deep/b.txt", data: "b" }]);
  assert.equal((await change).name, "a.txt");
  await watch.stop();
  assert.equal(await sandbox.files.read("deep/b.txt"), "b");
  assert.equal(await (await fetch(await sandbox.downloadUrl("site/a.txt"))).text(), "é");

  let shown = "";
  const terminal = await sandbox.pty.create({ cols: 101, rows: 30, onData: (data) => (shown += Buffer.from(data)) });
  await sandbox.pty.sendInput(terminal.pid, Buffer.from("stty size; exit\n"));
  await terminal.wait();
  assert.match(shown, /30 101/);

  const context = await sandbox.createCodeContext();
  const execution = await sandbox.runCode("print('hello'); 6 * 7", { context });
  assert.deepEqual([execution.logs.stdout, execution.text], [["hello\n"], "42"]);
  assert.equal((await sandbox.runCode("1 / 0")).error.name, "ZeroDivisionError");

  await sandbox.pause();
  assert.equal(await sandbox.isRunning(), false);
  const listed = await Sandbox.list({ query: { metadata, state: ["paused"] } }).nextItems();
  assert.deepEqual(listed.map((info) => info.sandboxId), [sandbox.sandboxId]);
  assert.equal(await (await Sandbox.connect(sandbox.sandboxId)).files.read("site/a.txt"), "é");
  assert.deepEqual([await Sandbox.kill(sandbox.sandboxId), await Sandbox.kill(sandbox.sandboxId)], [true, false]);
});
