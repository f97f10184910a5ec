// Calls over HTTP, which ride out a restart of the server. None stays silent for long, since Node's fetch gives up
// after five minutes, and proxies sooner.

import { readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

import { Lost, Refused, refusal, SluiceError, Unavailable } from "./errors.js";
import type * as m from "./messages.js";
import { type Operations, operations } from "./schema.js";
import { decode, encode, type Json } from "./wire.js";

export interface ClientOptions {
  /** The server's HTTP address, which may hold a name and password. By default SLUICE_URL, or http://127.0.0.1:4280. */
  url?: string | undefined;
  /** By default SLUICE_API_KEY. */
  apiKey?: string | undefined;
  /** In place of a key, a file that holds NAME:PASSWORD. By default SLUICE_CREDENTIALS. */
  credentials?: string | undefined;
  /** Needed only with a password, if the server does not know its tenant. By default SLUICE_TENANT. */
  tenant?: string | undefined;
  /** Takes the place of the global fetch, as for a proxy or a private certificate authority. */
  fetch?: typeof fetch | undefined;
  /** The seconds that one call waits for a result before the client asks again. By default 15. */
  poll?: number | undefined;
}

export interface Waiting {
  /** Stops the wait, and not the execution. */
  signal?: AbortSignal | undefined;
}

export type Operation = keyof Operations;
export type RequestOf<O extends Operation> = Operations[O][0];
export type ReplyOf<O extends Operation> = Operations[O][1];

/** The seconds for which the service may be gone before a call fails. */
const ABSENCE = 30;
/** The seconds that a call may take beyond what it was asked to wait. A stream is never silent for that long. */
const PATIENCE = 120;

/** Counts how long the service has been gone. */
export class Absence {
  #since: number | undefined;

  end(): void {
    this.#since = undefined;
  }

  /** Pauses before another try, or throws if there is to be none. */
  async endure(error: unknown, id: string | undefined, signal: AbortSignal | undefined): Promise<void> {
    if (!(error instanceof Lost)) throw error;
    this.#since ??= performance.now();
    if (performance.now() - this.#since > ABSENCE * 1000) {
      const pending = id ? `; execution ${id} may still finish` : "";
      throw new Unavailable(`Sluice has stopped answering: ${error.message}${pending}`, { cause: error });
    }
    await sleep(200, undefined, { signal });
  }
}

export class Link {
  readonly poll: number;
  readonly #url: URL;
  readonly #headers: Record<string, string> = { "Content-Type": "application/json" };
  readonly #fetch: typeof fetch;
  #answered = false;

  constructor(options: ClientOptions) {
    const address = options.url || process.env["SLUICE_URL"] || "127.0.0.1:4280";
    const full = address.includes("://") ? address : `http://${address}`;
    if (!/^https?:/.test(full) || !URL.canParse(full)) {
      throw new SluiceError("the url must be that of `sluice serve --http`, such as http://127.0.0.1:4280");
    }
    this.#url = new URL(full.replace(/\/*$/, "/"));
    const authorization = authorizationOf(options, this.#url);
    if (authorization) this.#headers["Authorization"] = authorization;
    this.#url.username = "";
    this.#url.password = "";
    const tenant = options.tenant || process.env["SLUICE_TENANT"];
    if (tenant) this.#headers["Sluice-Tenant"] = tenant;
    // Checked here, since the error of fetch would quote the key.
    if (Object.values(this.#headers).some((value) => /[^ -~]/.test(value))) {
      throw new SluiceError("the API key or the tenant has a character that a header cannot hold");
    }
    this.#fetch = options.fetch ?? ((input, init) => fetch(input, init));
    this.poll = options.poll ?? 15;
    if (!(this.poll > 0 && this.poll <= 60)) throw new SluiceError("poll must be above 0 and at most 60 seconds");
  }

  /** Sends a call until it is answered. It must be one that is harmless to send twice. */
  async repeat<O extends Operation>(operation: O, request: RequestOf<O>, signal?: AbortSignal): Promise<Json> {
    for (const absence = new Absence(); ; ) {
      try {
        return await this.once(operation, request, this.poll + PATIENCE, signal);
      } catch (error) {
        await absence.endure(error, "id" in request ? request.id : undefined, signal);
      }
    }
  }

  /** Makes a call that is not answered with a result and is harmless to send twice, and throws its refusal. */
  async ask<O extends Operation>(operation: O, request: RequestOf<O>, signal?: AbortSignal): Promise<ReplyOf<O>> {
    return accept(operation, await this.repeat(operation, request, signal));
  }

  /** Is `ask` for a call that must not be sent twice. */
  async tell<O extends Operation>(operation: O, request: RequestOf<O>, signal?: AbortSignal): Promise<ReplyOf<O>> {
    try {
      return accept(operation, await this.once(operation, request, PATIENCE, signal));
    } catch (error) {
      if (!(error instanceof Lost)) throw error;
      throw new Unavailable(`${operation} got no answer, and may or may not have been done: ${error.message}`, { cause: error });
    }
  }

  async *pages<O extends Operation>(operation: O, request: RequestOf<O>): AsyncGenerator<ReplyOf<O>> {
    for (let next = request; ; ) {
      const page = await this.ask(operation, next);
      yield page;
      if (!("cursor" in page) || !page.cursor) return;
      next = { ...request, cursor: page.cursor };
    }
  }

  async once<O extends Operation>(operation: O, request: RequestOf<O>, seconds: number, signal?: AbortSignal): Promise<Json> {
    let raw: Json | undefined;
    for await (const line of this.lines(operation, request, signal, seconds)) raw = line;
    if (!raw) throw new Lost("the reply was cut short");
    checkServed(raw);
    return raw;
  }

  /** Yields each line of a reply. It gives up when it has waited some seconds for the server. */
  async *lines<O extends Operation>(operation: O, request: RequestOf<O>, signal?: AbortSignal, seconds = PATIENCE): AsyncGenerator<Json> {
    const body = JSON.stringify(encode(operations[operation][0], request));
    const call = new AbortController();
    const abort = () => call.abort(signal?.reason);
    const bounded = async <T>(step: () => Promise<T>): Promise<T> => {
      const timer = setTimeout(() => call.abort(new Lost(`no answer in ${seconds} s`)), seconds * 1000);
      try {
        signal?.throwIfAborted();
        return await step();
      } catch (error) {
        throw call.signal.aborted || signal?.aborted ? (call.signal.reason ?? signal?.reason) : this.#explain(error);
      } finally {
        clearTimeout(timer);
      }
    };
    signal?.addEventListener("abort", abort);
    try {
      const url = new URL(`v1/${operation}`, this.#url);
      const init = { method: "POST", headers: this.#headers, body, redirect: "manual", signal: call.signal } as const;
      const response = await bounded(() => this.#fetch(url, init));
      if (!response.ok || !response.body) throw this.#failure(response.status, await bounded(() => response.text()));
      this.#answered = true;
      const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
      for (let rest = ""; ; ) {
        const { done, value } = await bounded(() => reader.read());
        if (done) return;
        const lines = value.split("\n");
        lines[0] = rest + lines[0];
        rest = lines.pop() ?? "";
        for (const line of lines) yield this.#parse(line);
      }
    } finally {
      signal?.removeEventListener("abort", abort);
      call.abort();
    }
  }

  #parse(line: string): Json {
    try {
      return JSON.parse(line) as Json;
    } catch {
      throw new SluiceError(`${this.#url.origin} does not answer as Sluice does: check the url`);
    }
  }

  /** A server that has never been reached is not waited for, so that a mistake shows at once. */
  #explain(error: unknown): Error {
    const cause = error instanceof Error && error.cause instanceof Error ? error.cause : error;
    const code = (cause as { code?: string } | undefined)?.code ?? "";
    const message = `cannot reach ${this.#url.origin} (is \`sluice serve\` running?): ${String(cause)} ${code}`.trim();
    const reached = this.#answered || ["UND_ERR_SOCKET", "UND_ERR_HEADERS_TIMEOUT", "ECONNRESET", "EPIPE"].includes(code);
    return new (reached ? Lost : Unavailable)(message, { cause: error });
  }

  #failure(status: number, text: string): Error {
    const message = text.startsWith('{"code"') ? String(this.#parse(text)["message"]) : `${this.#url.origin} answered with HTTP ${status}`;
    if (status === 400) return refusal("invalid", "invalid", message);
    if (status === 429) return refusal("denied", "busy", message);
    return status >= 502 && status <= 504 ? new Lost(message) : new SluiceError(message);
  }
}

/** Throws if a reply says that Sluice could not reach its storage, which is worth another try. */
export function checkServed(raw: Json): void {
  if (raw["status"] !== "error" || raw["accepted_at"]) return; // An execution's own result has a time of acceptance.
  const [reason] = decode<m.Result>("Result", raw).reasons;
  if (reason?.rule === "unavailable") throw new Lost(reason.message);
}

function accept<O extends Operation>(operation: O, raw: Json): ReplyOf<O> {
  const refused = decode<m.Result>("Result", raw); // A refusal's fields are those of a result.
  if (refused.reasons.length > 0) throw new Refused(refused);
  return decode(operations[operation][1], raw);
}

/** What the program gives comes before what the environment does. */
function authorizationOf(options: ClientOptions, url: URL): string | undefined {
  const basic = (login: string) => `Basic ${Buffer.from(login).toString("base64")}`;
  const from = (key: string | undefined, file: string | undefined) => (key ? `Bearer ${key.trim()}` : file && basic(readLogin(file)));
  const inUrl = url.username && basic(`${decodeURIComponent(url.username)}:${decodeURIComponent(url.password)}`);
  return from(options.apiKey, options.credentials) || inUrl || from(process.env["SLUICE_API_KEY"], process.env["SLUICE_CREDENTIALS"]);
}

function readLogin(path: string): string {
  let content: Buffer;
  try {
    content = readFileSync(statSync(path).isDirectory() ? join(path, "client.login") : path);
  } catch (cause) {
    throw new SluiceError(`cannot read the credentials in ${path}: ${String(cause)}`, { cause });
  }
  const login = content.toString(content[0] === 0xff && content[1] === 0xfe ? "utf16le" : "utf8").trim();
  if (!login.includes(":") || login.includes("\n")) throw new SluiceError(`${path} must hold one line, NAME:PASSWORD`);
  return login;
}
