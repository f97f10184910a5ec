import assert from "node:assert/strict";
import { mkdirSync, readdirSync, readFileSync, statSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Readable } from "node:stream";
import { test } from "node:test";

import type { Client } from "sluice-client";

import { newFolder, PRINT_TOKEN, TOKEN } from "./harness.js";

const large = Buffer.from("some plain words\n".repeat(70_000));

export function fileTests(client: Client): void {
  test("files and folders go in, and artifacts come out", async () => {
    const [project, out] = [newFolder(), newFolder()];
    mkdirSync(join(project, ".git"));
    writeFileSync(join(project, ".git", "config"), "private");
    writeFileSync(join(project, "tool"), "true", { mode: 0o755 });
    symlinkSync(join(project, ".git", "config"), join(project, "link"));
    const result = await client.run({
      command: ["true"],
      files: { app: { file: project }, large, streamed: Readable.from(["a", Buffer.from("é")]), empty: "" },
      artifacts: ["**"],
    });
    await client.save(result, out);
    assert.deepEqual(readdirSync(out, { recursive: true }).toSorted(), ["app", "app/tool", "empty", "large", "streamed"]);
    assert.ok(readFileSync(join(out, "large")).equals(large));
    assert.equal(readFileSync(join(out, "streamed"), "utf8"), "aé");
    assert.ok(statSync(join(out, "app", "tool")).mode & 0o100);

    const [tool] = result.artifacts;
    symlinkSync(project, join(out, "away"));
    for (const path of ["../escaped", "/escaped", "away/escaped"]) {
      await assert.rejects(client.save({ ...result, artifacts: [{ ...tool!, path }] }, out), /outside/);
    }
  });

  test("an object is listed until it is deleted", async () => {
    const name = await client.upload(Buffer.alloc(512 << 10));
    assert.equal((await client.objects()).find((stored) => stored.name === name)?.size, 512 << 10);
    await client.delete(name);
    await assert.rejects(client.read(name), { status: "not_found" });
  });

  test("a mask never replaces a real value", async () => {
    await using session = client.session({ language: "bash" });
    await session.run(`{ printf 'key = '; ${PRINT_TOKEN}; } > settings`);
    const content = await session.read("settings");
    assert.deepEqual([content.toString(), content.masked], ["key = [REDACTED:github-pat]\n", ["github-pat"]]);
    await session.fs.write("settings", `${content.toString()}more\n`);
    assert.ok((await session.run("grep -c ^key.=.ghp_ settings")).ok);

    const real = join(newFolder(), "settings");
    writeFileSync(real, `key = ${TOKEN}\n`);
    await assert.rejects(session.fs.download("settings", real), { rule: "masked-write" });
    assert.equal(readFileSync(real, "utf8"), `key = ${TOKEN}\n`);
  });

  test("file operations open the session with its defaults", async () => {
    await using session = client.session({ memoryMb: 300, env: { ONLY: "for code" } });
    assert.equal(await session.fs.mkdir("a/b"), true);
    assert.equal((await client.sessions()).find(({ name }) => name === session.name)?.memoryMb, 300);
    await session.fs.write("a/large", large, { mode: 0o600 });
    assert.ok((await session.fs.read("a/large")).equals(large));
    assert.equal(await session.fs.readText("a/large", { offset: 5, length: 5 }), "plain");
    assert.equal((await session.fs.move("a/large", "/tmp/large")).mode, 0o600);
    assert.deepEqual((await session.fs.list(".", { depth: 2 })).map((entry) => entry.name), ["a", "b"]);
    await assert.rejects(session.fs.remove("a"), { rule: "not-empty" });
    await session.fs.remove("a", { recursive: true });
    assert.equal(await session.fs.exists("a"), false);
    await assert.rejects(session.fs.asRoot().stat("/"), /root/);
  });
}
