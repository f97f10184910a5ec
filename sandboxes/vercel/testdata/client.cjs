// Drives the stand-in with Vercel's own client, which checks the shape of every
// reply, through each call that the driver makes.
const assert = require("node:assert/strict");
const { Readable } = require("node:stream");
const { Sandbox } = require("@vercel/sandbox");

async function main() {
  const account = {
    token: process.env.KEY, teamId: process.env.TEAM, projectId: process.env.PROJECT,
    fetch: (url, options) => fetch(url.replace("https://vercel.com/api", process.env.URL), { ...options, dispatcher: undefined }),
  };
  const stock = await Sandbox.create({ ...account, tags: { a: "1" } });
  assert.deepEqual([stock.persistent, stock.networkPolicy], [true, "allow-all"]);
  const box = await Sandbox.create({
    ...account, name: "named", image: "vercel/sandbox/universal:latest", tags: { a: "1", b: "2" }, resources: { vcpus: 1 },
    timeout: 300_000, region: "fra1", failoverRegions: [], persistent: false, ports: [], networkPolicy: "deny-all",
  });
  assert.deepEqual([box.persistent, box.networkPolicy, box.region, box.memory], [false, "deny-all", "fra1", 2048]);

  const listed = async (tags) => {
    const names = [];
    for await (const found of await Sandbox.list({ ...account, tags })) names.push(found.name);
    return names.sort();
  };
  assert.deepEqual(await listed({ a: "1" }), [stock.name, "named"].sort());
  assert.deepEqual(await listed({ b: "2" }), ["named"]);

  await box.writeFiles([{ path: "/tmp/file", content: Buffer.from("from a file") }]);
  const script = String.raw`cat - /tmp/file; printf '\377'; id -u >&2; exit 3`;
  const done = await box.runCommand({ cmd: "sh", args: ["-c", script], sudo: true, stdin: Readable.from(["in", "put "]) });
  assert.deepEqual([done.exitCode, await done.stdout(), await done.stderr()], [3, "input from a file\ufffd", "0\n"]);

  await box.extendTimeout(60_000);
  assert.equal(box.currentSession().timeout, 360_000);
  await Promise.all([box.delete(), stock.delete()]);
  assert.deepEqual(await listed({ a: "1" }), []);
  console.log("passed");
}

main();
