// Drives the stand-in with Daytona's own client, through each call that the driver makes.
const assert = require("node:assert/strict");
const { Daytona } = require("@daytonaio/sdk");

async function main() {
  const daytona = new Daytona({
    apiUrl: process.env.URL, apiKey: process.env.KEY, target: "eu", otelEnabled: false, useDeprecatedPolling: true,
  });
  const stock = await daytona.create({ labels: { a: "1" } });
  assert.deepEqual([stock.networkBlockAll, stock.autoStopInterval, stock.autoDestroyAt], [false, 15, undefined]);
  const box = await daytona.create({
    name: "named", snapshot: "daytona-vm-small", labels: { a: "1", b: "2" }, public: false, networkBlockAll: true,
    ttlMinutes: 5, autoStopInterval: 0, autoPauseInterval: 0,
  });
  assert.deepEqual([box.state, box.networkBlockAll, box.target, box.cpu, box.memory], ["started", true, "eu", 1, 1]);
  await assert.rejects(daytona.create({ snapshot: "missing" }), /Snapshot missing not found/);

  const listed = async (labels) => {
    const ids = [];
    for await (const found of daytona.list({ labels })) ids.push(found.id);
    return ids.sort();
  };
  assert.deepEqual(await listed({ a: "1" }), [stock.id, box.id].sort());
  assert.deepEqual(await listed({ b: "2" }), [box.id]);

  await box.fs.apiClient.uploadFile("/tmp/new/file", new Blob(["from a file"]));
  await box.process.createSession("s");
  const command = String.raw`read -r line; echo "got $line"; echo warned >&2; cat /tmp/new/file; printf '\0!'`;
  const { cmdId } = await box.process.executeSessionCommand("s", { command, runAsync: true, suppressInputEcho: true });
  await box.process.sendSessionCommandInput("s", cmdId, "input");
  let [stdout, stderr] = ["", ""];
  await box.process.getSessionCommandLogs("s", cmdId, (text) => (stdout += text), (text) => (stderr += text));
  assert.deepEqual([stdout, stderr], ["got input\nfrom a file!\n", "warned\n"]);

  await box.setTtl(60);
  await box.pause();
  assert.equal(box.state, "paused");
  assert.ok(Date.parse(box.autoDestroyAt) > Date.now() + 30 * 60_000);
  await box.start();
  await Promise.all([box.delete(), stock.delete()]);
  await assert.rejects(daytona.get(box.id), { name: "DaytonaNotFoundError" });
  console.log("passed");
}

main();
