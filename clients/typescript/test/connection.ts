import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { Client, SluiceError, Unavailable } from "sluice-client";

import { eventually, newFolder, type Server, until } from "./harness.js";

/** Returns Node's fetch with its five minutes cut down to one second. */
function impatientFetch(): typeof fetch {
  void new Response(); // Node loads its fetch at first use.
  const usual = Reflect.get(globalThis, Symbol.for("undici.globalDispatcher.1")) as object;
  const Agent = usual.constructor as new (options: object) => RequestInit["dispatcher"];
  const dispatcher = new Agent({ headersTimeout: 1000, bodyTimeout: 1000 });
  return (url, init) => fetch(url, { ...init, dispatcher });
}

export function connectionTests(server: Server, apiKey: string): void {
  const url = server.url;

  test("a run outlasts the timeout of fetch", async () => {
    const impatient = impatientFetch();
    const waits: unknown[] = [];
    const client = new Client({
      url,
      apiKey,
      poll: 0.2,
      fetch: (address, init) => {
        if (String(address).endsWith("/get")) waits.push((JSON.parse(String(init?.body)) as { wait?: number }).wait);
        return impatient(address, init);
      },
    });
    const request = { id: "long", command: ["sh", "-c", "echo begun; cat"], stdinOpen: true, timeout: "10m" };
    const running = client.run(request);
    const stream = client.stream(request);
    const streamed = until(stream, "ended");
    const body = JSON.stringify({ id: "long", wait: "10m" });
    await eventually(async () => (await new Client({ url, apiKey }).get("long")).status === "running");
    const plain = impatient(`${url}/v1/get`, { method: "POST", headers: { "X-API-Key": apiKey }, body });
    await assert.rejects(plain, (error: Error) => (error.cause as { code: string }).code === "UND_ERR_HEADERS_TIMEOUT");

    const process = new Client({ url, apiKey }).attach("long");
    await process.input("ended");
    await process.closeInput();
    assert.equal((await running).stdout, "begun\nended");
    assert.equal(await streamed, "begun\nended");
    assert.deepEqual(new Set(waits), new Set([0.2]));
  });

  test("code runs once, whether the request or its reply is lost", async () => {
    for (const arrives of [false, true]) {
      let losses = 2;
      const losing: typeof fetch = async (address, init) => {
        if (!/run$|stream$/.test(String(address)) || losses-- <= 0) return await fetch(address, init);
        if (arrives) await (await fetch(address, init)).text();
        return new Response("the proxy's own page", { status: 502 });
      };
      await using session = new Client({ url, apiKey, fetch: losing }).session({ language: "bash" });
      assert.equal((await session.run("echo a >> log; cat log")).stdout, "a\n");
      assert.equal(await until(session.stream("echo b >> log; cat log"), "b\n"), "a\nb\n");
    }
  });

  test("it logs in with a key, a file or a URL", async () => {
    const credentials = join(newFolder(), "client.login");
    writeFileSync(credentials, "\ufeffada:a long: password\r\n");
    const callerOf = async (client: Client) => (await client.run({ command: ["true"] })).caller;
    assert.equal(await callerOf(new Client({ url, apiKey })), "key:tests");
    assert.equal(await callerOf(new Client({ url, credentials })), "ada");
    assert.equal(await callerOf(new Client(url.replace("//", "//ada:a%20long%3A%20password@"))), "ada");
    await assert.rejects(callerOf(new Client(url)), /this server has users/);
    await assert.rejects(callerOf(new Client({ url, apiKey, tenant: "globex" })), /is of tenant "acme"/);
    assert.throws(() => new Client("nats://127.0.0.1:4222"), /sluice serve --http/);
    assert.throws(() => new Client({ apiKey: "line\nbreak" }), SluiceError);
  });

  test("revoking a key ends its stream", async () => {
    const brief = server.operate("key", "create", "--caller", "brief");
    const id = randomUUID();
    const stream = new Client({ url, apiKey: brief }).stream("echo begun; sleep 600", { id, language: "bash", timeout: 600 });
    await assert.rejects(async () => {
      for await (const event of stream) if (event.text) server.operate("key", "revoke", brief);
    }, /revoked/);
    await new Client({ url, apiKey }).cancel(id);
  });
}

export function restartTest(server: Server, client: Client): void {
  test("calls ride out a restart, but do not wait for a server that they never reached", async () => {
    const { id } = await client.submit("echo 42", { language: "bash", labels: { review: "yes" } });
    await eventually(async () => (await client.get(id)).status === "held");
    const waiting = client.wait(id);
    const followed = until(client.follow(id), "\n");
    await server.stop("SIGKILL");
    await assert.rejects(new Client(server.url).get(id), (error) => error instanceof Unavailable && /cannot reach/.test(error.message));
    await server.start();
    server.operate("approve", id);
    assert.equal((await waiting).stdout, "42\n");
    assert.equal(await followed, "42\n");
  });
}
