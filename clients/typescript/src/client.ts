import { randomBytes } from "node:crypto";

import { Lost, Refused, refusal, SluiceError } from "./errors.js";
import { type ClientOptions, Link, type Waiting } from "./link.js";
import type * as m from "./messages.js";
import { Process } from "./process.js";
import { encodingOf, type Result, resultOf } from "./result.js";
import { download, save } from "./save.js";
import { optionsOf, Session, succeed } from "./session.js";
import { Stream } from "./stream.js";
import { attach, type Content, type Files, read, type Source, upload } from "./transfer.js";
import type { Json } from "./wire.js";

/** A request. A duration is a number of seconds, or text such as "2m". */
export interface Options extends Omit<m.Request, "files">, Waiting {
  files?: Files | undefined;
}

/** Code and its options, or options alone, such as a `command`. The language is Python unless they name another. */
export type Program = [code: string, options?: Options] | [options: Options];

/** A client of one tenant. It holds no connection, so there is nothing to close. */
export class Client {
  readonly #link: Link;

  constructor(options: ClientOptions | string = {}) {
    this.#link = new Link(typeof options === "string" ? { url: options } : options);
  }

  /** Returns the final result, or one that is `held` for approval. The code never runs twice. */
  async run(...program: Program): Promise<Result> {
    const options = optionsOf(program);
    const request = await this.#request(options);
    let result: Result | undefined;
    try {
      result = resultOf(await this.#link.once("run", request, this.#link.poll, options.signal));
    } catch (error) {
      if (error instanceof Refused) return resultOf({ id: request.id, status: error.status, exit_code: -1, reasons: error.reasons });
      if (!(error instanceof Lost)) throw error;
    }
    while (!result || (result.pending && result.status !== "held")) {
      result = await this.#poll(request.id, options);
      if (result.status === "not_found") result = resultOf(await this.#link.repeat("submit", request, options.signal));
    }
    return await this.#complete(result.raw);
  }

  /** Does as `run`, with live output. The stream's `result` is there once it ends. */
  stream(...program: Program): Stream {
    const options = optionsOf(program);
    const id = options.id || newName();
    const request = () => this.#request({ ...options, id });
    return new Stream(id, { link: this.#link, request, complete: (raw) => this.#complete(raw), signal: options.signal });
  }

  /** Does as `wait`, with the execution's events from its first. */
  follow(id: string, { signal }: Waiting = {}): Stream {
    return new Stream(id, { link: this.#link, complete: (raw) => this.#complete(raw), signal });
  }

  /** Returns as soon as the request is on disk, as `accepted`, or with a final result if it has one already. */
  async submit(...program: Program): Promise<Result> {
    const options = optionsOf(program);
    return await this.#complete(await this.#link.repeat("submit", await this.#request(options), options.signal));
  }

  /** Submits a request and returns a handle on it. What policy or analysis then decides is in its result. */
  async start(...program: Program): Promise<Process> {
    const result = await this.submit(...program);
    if (!result.pending && !result.acceptedAt) throw new Refused(result);
    return this.attach(result.id);
  }

  /** Returns a handle on an execution that this or another client has started. */
  attach(id: string): Process {
    return new Process(this, this.#link, id);
  }

  /** Returns the result so far. */
  async get(id: string): Promise<Result> {
    return await this.#complete(await this.#link.repeat("get", { id }));
  }

  /** Returns the final result, or `not_found`. */
  async wait(id: string, waiting: Waiting = {}): Promise<Result> {
    for (;;) {
      const result = await this.#poll(id, waiting);
      if (!result.pending) return await this.#complete(result.raw);
    }
  }

  /** Stops an execution, and returns the result so far. A session outlives its canceled turn. */
  async cancel(id: string): Promise<Result> {
    return await this.#complete(await this.#link.repeat("cancel", { id }));
  }

  /** Yields every match, newest first and without its output. `limit` is the size of a page. */
  async *list(filters: m.ListRequest = {}): AsyncGenerator<m.Result> {
    for await (const page of this.#link.pages("list", filters)) yield* page.results;
  }

  /** Stores content, and returns the name to give as a file's `object`. */
  upload(source: Source): Promise<string> {
    return upload(this.#link, source);
  }

  /** Writes an artifact, or the object of that name, to a path or to a stream, which it leaves open. */
  download(source: m.Artifact | string, target: string | NodeJS.WritableStream): Promise<void> {
    return download(this.#link, source, target);
  }

  /** Returns the whole of an artifact, or of the object of that name. */
  read(source: m.Artifact | string): Promise<Content> {
    return read(this.#link, source);
  }

  /** Writes a result's artifacts below a folder, but for those that DLP withheld and those under `.git`. */
  save(result: m.Result, folder: string): Promise<string[]> {
    return save(this.#link, result.artifacts, folder);
  }

  /** Returns the tenant's uploads and large artifacts, by name. */
  objects(): Promise<m.StoredObject[]> {
    return joined(this.#link.pages("inventory", {}), (page) => page.objects);
  }

  /** Erases an object. That is refused while an unfinished execution names it. */
  async delete(object: string): Promise<void> {
    await this.#link.ask("delete", { object });
  }

  /** Names a session, or makes up a name. It opens at first use, and each turn gets the defaults. */
  session(name?: string, defaults?: Options): Session;
  session(defaults: Options): Session;
  session(first: string | Options = "", defaults: Options = {}): Session {
    if (typeof first !== "string") return this.session("", first);
    return new Session(this, this.#link, first || `ts-${newName()}`, defaults);
  }

  /** Opens a new session from a snapshot, which stays for other forks. */
  async resume(snapshot: string, name?: string, defaults?: Options): Promise<Session> {
    const session = this.session(name, defaults);
    await session.open({ resume: snapshot });
    return session;
  }

  /** Returns the sessions that are not closed. */
  sessions(): Promise<m.Session[]> {
    return joined(this.#link.pages("sessions", {}), (page) => page.sessions);
  }

  /** Returns the snapshots of one session, or of all. */
  snapshots(session = ""): Promise<m.Snapshot[]> {
    return joined(this.#link.pages("snapshots", { session }), (page) => page.snapshots);
  }

  /** Deletes a snapshot. Sessions that were opened from it go on. */
  async discard(snapshot: string): Promise<void> {
    await this.#link.ask("discard", { snapshot });
  }

  /** Returns the tenant's volumes, by name. */
  volumes(): Promise<m.Volume[]> {
    return joined(this.#link.pages("volumes", {}), (page) => page.volumes);
  }

  /** Describes one volume. */
  async volume(name: string): Promise<m.Volume> {
    const [volume] = (await this.#link.ask("volumes", { volume: name })).volumes;
    if (volume?.name !== name) throw refusal("not_found", "not-found", "the tenant has no volume of that name");
    return volume;
  }

  /** Makes an empty volume unless there is one, as its first writer would. */
  async createVolume(name: string): Promise<m.Volume> {
    await succeed(this, { volumes: [{ name, path: "volume", write: true }] });
    return await this.volume(name);
  }

  /** Deletes a volume and its files. That is refused while it has a writer. */
  async deleteVolume(name: string): Promise<void> {
    await this.#link.ask("drop", { volume: name });
  }

  async #request({ files, signal, ...options }: Options): Promise<m.Request & { id: string }> {
    signal?.throwIfAborted();
    return {
      ...options,
      id: options.id || newName(),
      language: options.language || (options.code ? (options.shell ? "bash" : "python") : undefined),
      files: files && (await attach(this.#link, files)),
    };
  }

  async #poll(id: string, { signal }: Waiting): Promise<Result> {
    return resultOf(await this.#link.repeat("get", { id, wait: this.#link.poll }, signal));
  }

  /** Fetches the forms that were too large for the reply, so that a chart is there whatever its size. */
  async #complete(raw: Json): Promise<Result> {
    const result = resultOf(raw);
    for (const display of result.displays) {
      for (const [mediaType, object] of Object.entries(display.objects)) {
        try {
          display.data[mediaType] = (await this.read(object)).toString(encodingOf(mediaType));
        } catch (error) {
          if (!(error instanceof SluiceError)) throw error;
          display.withheld[mediaType] = error.message; // The result matters more than a form that has expired.
        }
      }
    }
    return result;
  }
}

async function joined<Page, Item>(pages: AsyncIterable<Page>, items: (page: Page) => Item[]): Promise<Item[]> {
  const all: Item[] = [];
  for await (const page of pages) all.push(...items(page));
  return all;
}

function newName(): string {
  return randomBytes(13).toString("hex");
}
