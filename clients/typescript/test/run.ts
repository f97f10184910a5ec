import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { test } from "node:test";

import { type Client, type Options, Refused } from "sluice-client";

import { PRINT_TOKEN, type Server, until } from "./harness.js";

export function runTests(server: Server, client: Client): void {
  test("a result has typed fields, and words for a model", async () => {
    const result = await client.run(`${PRINT_TOKEN}; echo "$my_Name" >&2; exit 3`, {
      language: "bash",
      env: { my_Name: "😀".repeat(30) },
      memoryMb: 200,
      timeout: "90s",
      labels: { some_key: "kept" },
    });
    assert.deepEqual([result.ok, result.pending, result.exitCode], [false, false, 3]);
    assert.deepEqual([result.grant?.memoryMb, result.grant?.timeout], [200, 90]);
    assert.deepEqual(result.labels, { some_key: "kept" });
    assert.ok(result.acceptedAt instanceof Date);
    assert.match(result.forModel(), /^status: failed \(exit code 3\)\nnote: .*\(github-pat\).*\n\[stdout\]\n\[REDACTED:github-pat\]\n/);
    assert.match(result.forModel(4), /\[stderr\]\n😀😀\n\[... 27 characters left out ...\]\n😀$/u);
  });

  test("a mistake is named", async () => {
    assert.match((await client.run("1", { timeuot: 5 } as Options)).forModel(), /^status: invalid\nreason: .*timeuot/);
    assert.match((await client.run("#".repeat(7 << 20))).forModel(), /^status: invalid\nreason: a request is at most/);
    assert.equal((await client.wait("absent")).status, "not_found");
    await assert.rejects(client.run("1", { cpus: Number.NaN }), TypeError);
    await assert.rejects(client.start("1", { language: "pyhton" }), Refused);
    await assert.rejects(client.read("absent"), { name: "Refused", status: "not_found" });
  });

  test("a held run returns, and can be awaited", async () => {
    const held = await client.run({ command: ["echo", "approved"], labels: { review: "yes" } });
    assert.equal(held.forModel(), "status: held\nreason: it is marked for review");
    const stopped = new AbortController();
    const abandoned = assert.rejects(client.wait(held.id, { signal: stopped.signal }), /no longer/);
    stopped.abort(new Error("no longer wanted"));
    await abandoned;
    server.operate("approve", held.id);
    assert.equal((await client.wait(held.id)).stdout, "approved\n");
  });

  test("a stream gives each byte once, and goes on where a loop left it", async () => {
    const stream = client.stream("print('é€' * 200_000)");
    let text = await until(stream, "é");
    assert.throws(() => stream.result, /no result yet/);
    for await (const event of stream) text += event.text;
    assert.ok(text === `${"é€".repeat(200_000)}\n`);
    assert.ok(stream.result.ok && stream.result.truncated);
  });

  test("a display that was too large for the reply is fetched", async () => {
    const result = await client.run("display({'text/html': 'x ' * 200_000}, raw=True); 6 * 7", { rich: true });
    assert.ok(result.displays[0]?.objects["text/html"]);
    assert.equal(result.displays[0].data["text/html"]?.length, 400_000);
    assert.equal(result.value, "42");
  });

  test("every operation of the contract is used", () => {
    const folder = new URL(".", import.meta.resolve("sluice-client"));
    const text = (name: string) => readFileSync(new URL(name, folder), "utf8");
    const source = readdirSync(folder).filter((name) => name !== "schema.js" && name.endsWith(".js")).map(text).join("");
    const operations = [...text("schema.js").matchAll(/^ +"([a-z.]+)": \[/gm)].map((match) => match[1]);
    assert.ok(operations.includes("fs.read"));
    assert.deepEqual(operations.filter((operation) => !source.includes(`("${operation}", `)), []);
  });
}
