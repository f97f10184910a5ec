// Drives the stand-in with E2B's own client, so that it cannot drift into what only Sluice accepts.
const assert = require("node:assert/strict");
const { AuthenticationError, CommandExitError, RateLimitError, Sandbox, SandboxNotFoundError, TimeoutError } = require("e2b");

async function main() {
  const metadata = { team: "a&b =%" };
  const options = { metadata, allowInternetAccess: false, network: { allowPublicTraffic: false }, lifecycle: { onTimeout: "kill", autoResume: false } };
  const boxes = [await Sandbox.create("base", options), await Sandbox.create("base", options), await Sandbox.create("base", options)];
  const [box] = boxes;
  await assert.rejects(Sandbox.create("base"), RateLimitError);
  await assert.rejects(Sandbox.create("base", { apiKey: "e2b_00" }), AuthenticationError);

  const bytes = Uint8Array.from({ length: 100_000 }, (_, i) => i % 251);
  await box.files.write("/tmp/a/in.bin", bytes.buffer, { user: "root" });
  assert.deepEqual(await box.files.read("/tmp/a/in.bin", { format: "bytes" }), bytes);

  const ran = await box.commands.run("wc -c <a/in.bin; id -u; echo $V >&2", { cwd: "/tmp", user: "root", envs: { V: "é" } });
  assert.deepEqual([ran.exitCode, ran.stdout, ran.stderr], [0, "100000\n0\n", "é\n"]);
  await assert.rejects(box.commands.run("exit 3"), (error) => error instanceof CommandExitError && error.exitCode === 3);
  await assert.rejects(box.commands.run("sleep 9999", { timeoutMs: 200 }), TimeoutError);

  const cat = await box.commands.run("cat", { background: true, stdin: true });
  await box.commands.sendStdin(cat.pid, "typed");
  await box.commands.closeStdin(cat.pid);
  assert.equal((await cat.wait()).stdout, "typed");

  const sleeper = await box.commands.run("sleep 9999", { background: true });
  assert.equal(await sleeper.kill(), true);
  await assert.rejects(sleeper.wait(), (error) => error.exitCode === -1);
  assert.equal(await sleeper.kill(), false);

  await box.setTimeout(1_800_000);
  assert.ok((await box.getInfo()).endAt - Date.now() > 900_000);
  assert.deepEqual([await box.pause(), await box.pause()], [true, false]);

  const listed = [];
  for (const pages = Sandbox.list({ query: { metadata, state: ["running", "paused"] } }); pages.hasNext; ) {
    listed.push(...(await pages.nextItems()));
  }
  assert.deepEqual(listed.map((item) => item.state), ["paused", "running", "running"]);
  assert.deepEqual(await Sandbox.list({ query: { metadata: { team: "other" } } }).nextItems(), []);

  const resumed = await Sandbox.connect(box.sandboxId);
  assert.equal((await resumed.commands.run("ls /tmp/a")).stdout, "in.bin\n");

  for (const each of boxes) {
    assert.equal(await Sandbox.kill(each.sandboxId), true);
  }
  assert.deepEqual([await Sandbox.kill(box.sandboxId), await box.isRunning()], [false, false]);
  await assert.rejects(box.setTimeout(1000), SandboxNotFoundError);
}

main().then(() => console.log("passed"));
