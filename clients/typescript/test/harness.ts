// A real `sluice serve`, and what the tests have in common.

import assert from "node:assert/strict";
import { type ChildProcess, execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";

import type { Event } from "sluice-client";

const PROGRAM = process.env["SLUICE_PROGRAM"] ?? "sluice";
/** It has a vendor's format, and is put together here so that no file holds it. */
export const TOKEN = ["ghp", "k7Qm2Xv9Lp4Rt8Zw3Nb6Hc1Yd5Fg0Js7Ua2E"].join("_");
/** Bash that prints the token, and does not hold it. */
export const PRINT_TOKEN = `printf '%s%s\\n' ${TOKEN.slice(0, 9)} ${TOKEN.slice(9)}`;

for (const name of Object.keys(process.env)) {
  if (name.startsWith("SLUICE_")) delete process.env[name];
}

/** Makes a folder in the project, which is removed after the tests. */
export function newFolder(): string {
  return resolve(mkdtempSync("folder-"));
}

export async function eventually(holds: () => Promise<boolean>): Promise<void> {
  for (const deadline = Date.now() + 180_000; !(await holds()); await sleep(50)) assert.ok(Date.now() < deadline, "it never happened");
}

/** Returns the output up to and including some text. */
export async function until(events: AsyncIterable<Event>, wanted: string): Promise<string> {
  let text = "";
  for await (const event of events) {
    text += event.text;
    if (text.includes(wanted)) return text;
  }
  assert.fail(`the output ended without ${wanted}: ${text}`);
}

export class Server {
  readonly folder = newFolder();
  url = "http://127.0.0.1:0";
  #nats = "";
  #process: ChildProcess | undefined;

  constructor() {
    writeFileSync(join(this.folder, "password"), "a long: password");
    const tenants = "tenants: {acme: {users: [{name: ada, password_file: password}]}}";
    writeFileSync(join(this.folder, "sluice.yaml"), `dispatch: {backends: [local], lease: 3s, pool: {max: 0}}\n${tenants}\n`);
    this.operate("policy", "init", "policy");
    const review = 'package sluice.placement\n\nhold contains "it is marked for review" if input.request.labels.review\n';
    writeFileSync(join(this.folder, "policy", "review.rego"), review);
    const settings = join(this.folder, "policy", "data.yaml");
    writeFileSync(settings, readFileSync(settings, "utf8").replace("soft_limits: false", "soft_limits: true"));
  }

  async start(): Promise<void> {
    const flags = ["--listen", "127.0.0.1:0", "--http", new URL(this.url).host, "--config", "sluice.yaml", "--policy", "policy"];
    const args = ["serve", "--json", "--data", "data", ...flags];
    const serving = spawn(PROGRAM, args, { cwd: this.folder, stdio: ["ignore", "ignore", "pipe"] });
    this.#process = serving;
    process.once("exit", () => serving.kill());
    let log = "";
    for await (const line of createInterface(serving.stderr)) {
      log += `${line}\n`;
      if (line.includes('"msg":"ready"')) {
        ({ http: this.url, nats: this.#nats } = JSON.parse(line) as { http: string; nats: string });
        break;
      }
    }
    serving.stderr.resume();
    assert.match(log, /"msg":"ready"/);
  }

  async stop(signal: NodeJS.Signals = "SIGTERM"): Promise<void> {
    if (this.#process?.kill(signal)) await once(this.#process, "exit");
  }

  operate(...args: string[]): string {
    const env = { ...process.env, SLUICE_SERVER: this.#nats, SLUICE_DATA: "data" };
    return execFileSync(PROGRAM, args, { cwd: this.folder, env, encoding: "utf8", stdio: "pipe" }).trim();
  }
}
