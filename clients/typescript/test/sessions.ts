import assert from "node:assert/strict";
import { test } from "node:test";

import type { Client } from "sluice-client";

import { eventually } from "./harness.js";

export function sessionTests(client: Client): void {
  test("a terminal takes input in order, a new size and signals", async () => {
    await using session = client.session({ language: "bash" });
    const started = await session.start("while read line; do echo got $line $(stty size); done", { terminal: { rows: 24, cols: 80 } });
    await started.resize(30, 100);
    await Promise.all(["a", "b", "c", "\n"].map((key) => started.input(key)));
    assert.equal(await started.readUntil("got "), "abc\r\ngot ");
    assert.equal(await started.readUntil("100"), "abc 30 100");
    await assert.rejects(started.readUntil("never", { signal: AbortSignal.timeout(20) }), { name: "TimeoutError" });
    assert.deepEqual((await session.processes()).map(({ id }) => id), [started.id]);
    await client.attach(started.id).signal("SIGTERM");
    assert.equal((await started.wait()).ok, false);
    await assert.rejects(started.readUntil("never"), /before it printed "never"/);
    await assert.rejects(started.input("late"), { name: "Refused" });
  });

  test("kernels are apart, and can be restarted", async () => {
    await using session = client.session();
    await session.run("x = 1", { kernel: "first" });
    assert.equal((await session.run("x")).error?.name, "NameError");
    assert.equal((await session.run("x", { kernel: "first" })).value, "1");
    await session.restart({ kernel: "first" });
    assert.equal((await session.run("x", { kernel: "first" })).error?.name, "NameError");
  });

  test("what runs no code throws its refusal", async () => {
    const session = client.session("brief");
    await session.extend("2h");
    await assert.rejects(session.extend("-1h"), { name: "Refused", status: "invalid" });
    await session.setDeadline(0, "pause");
    await eventually(async () => (await client.sessions()).some(({ name, state }) => name === "brief" && state === "paused"));
    await session.close();
    await session.close();
    await assert.rejects(client.resume("absent"), { name: "Refused" });
    await assert.rejects(client.volume("absent"), { status: "not_found" });
    assert.equal((await client.createVolume("empty")).size, 0);
  });
}
