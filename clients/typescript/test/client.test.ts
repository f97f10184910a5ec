// The entry of the tests, which share one server.

import { execFile } from "node:child_process";
import { resolve } from "node:path";
import { after, describe, test } from "node:test";
import { promisify } from "node:util";

import { Client } from "sluice-client";

import { connectionTests, restartTest } from "./connection.js";
import { fileTests } from "./files.js";
import { newFolder, Server } from "./harness.js";
import { runTests } from "./run.js";
import { sessionTests } from "./sessions.js";

const server = new Server();
await server.start();
after(() => server.stop());
const apiKey = server.operate("key", "create", "--caller", "tests");
const client = new Client({ url: server.url, apiKey });

describe("on one server", { concurrency: 3, timeout: 600_000 }, () => {
  test("the examples of the manual run", async () => {
    const env = { ...process.env, SLUICE_URL: server.url, SLUICE_API_KEY: apiKey };
    await promisify(execFile)(process.execPath, [resolve("out/examples.js")], { env, cwd: newFolder() });
  });
  connectionTests(server, apiKey);
  runTests(server, client);
  fileTests(client);
  sessionTests(client);
});
restartTest(server, client);
