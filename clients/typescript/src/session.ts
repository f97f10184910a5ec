import type { Client, Options, Program } from "./client.js";
import { Refused, unlessMissing, warn } from "./errors.js";
import { FileSystem } from "./filesystem.js";
import type { Link } from "./link.js";
import type * as m from "./messages.js";
import type { Process } from "./process.js";
import type { Result } from "./result.js";
import type { Stream } from "./stream.js";
import type { Content, Files } from "./transfer.js";

/** The defaults that only a turn with a program can have. */
const FOR_PROGRAMS = ["env", "cwd", "args", "shell", "kernel", "concurrent", "stdinOpen", "terminal"] as const;

/**
 * A sandbox that keeps its files, processes and variables from turn to turn. `await using` closes it.
 * `run` and `stream` return a denial as a result. The other methods throw it as `Refused`.
 */
export class Session {
  readonly name: string;
  /** Its files, on any path and without waiting for a turn. */
  readonly fs: FileSystem;
  readonly #client: Client;
  readonly #link: Link;
  readonly #defaults: Options;
  #isOpen = false;

  constructor(client: Client, link: Link, name: string, defaults: Options) {
    this.name = name;
    this.fs = new FileSystem(link, { session: name, user: defaults.user, labels: defaults.labels }, () => this.#ensureOpen());
    this.#client = client;
    this.#link = link;
    this.#defaults = defaults;
  }

  /** Takes a turn. */
  run(...program: Program): Promise<Result> {
    return this.#client.run(this.#turn(program));
  }

  /** Takes a turn, with live output. */
  stream(...program: Program): Stream {
    return this.#client.stream(this.#turn(program));
  }

  /** Starts a turn that later ones do not wait for. */
  start(...program: Program): Promise<Process> {
    return this.#client.start({ concurrent: true, ...this.#turn(program) });
  }

  /** Returns the turns that are running, oldest first. `Client.attach` gives a handle on one. */
  async processes(): Promise<m.Process[]> {
    return (await this.#link.ask("processes", { session: this.name })).processes;
  }

  /** Opens the session with its defaults, unless it is open, and applies further options that run no code. */
  async open(options: Options = {}): Promise<Result> {
    const result = await succeed(this.#client, this.#turn([options]));
    for (const warning of result.warnings) {
      if (options.files || warning.rule === "artifacts") warn(warning.message);
    }
    return result;
  }

  /** Starts a kernel or a shell afresh. By default that is the kernel of the session's defaults. */
  async restart(which: Pick<Options, "language" | "kernel" | "shell"> = {}): Promise<void> {
    const usual = which.shell ? { language: "bash" } : { language: this.#defaults.language ?? "python", kernel: this.#defaults.kernel };
    await this.open({ ...usual, ...which, restart: true });
  }

  /** Puts files and folders in the workspace, in one turn. Values that were masked when a file was read are put back. */
  async write(files: Files): Promise<void> {
    await this.open({ files });
  }

  /** Returns one file, as DLP releases it. */
  read(path: string): Promise<Content> {
    return this.fs.read(path);
  }

  /** Copies the files that match a glob, such as "out/**", to a folder here, as `Client.save` does. */
  async save(pattern: string, folder: string): Promise<string[]> {
    return await this.#client.save(await this.open({ artifacts: [pattern] }), folder);
  }

  /** Saves the session under a name, to resume or fork. */
  async snapshot(name: string): Promise<void> {
    await this.open({ snapshot: name });
  }

  /** Keeps the session for at least this long from now: seconds, or a duration such as "2h". */
  async extend(by: number | string): Promise<void> {
    await this.open({ extend: by });
  }

  /** Stops the session this long from now. With 0 and "pause" it pauses now. */
  async setDeadline(after: number | string, action: "expire" | "close" | "pause" | "pause-files" = "expire"): Promise<void> {
    await this.open({ deadline: after, onDeadline: action, existing: true });
  }

  /** Cancels the unfinished turns, ends the session and frees its name. It need not be open. */
  async close(): Promise<void> {
    this.#isOpen = false;
    await this.#link.ask("close", { session: this.name }).catch(unlessMissing);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** A file operation would open the session without its defaults. */
  async #ensureOpen(): Promise<void> {
    if (!this.#isOpen && (await this.#link.ask("sessions", { session: this.name })).sessions.length === 0) await this.open();
    this.#isOpen = true;
  }

  #turn(program: Program): Options {
    const options = optionsOf(program);
    const defaults = { ...this.#defaults };
    if (!options.code && !options.command) {
      for (const name of FOR_PROGRAMS) delete defaults[name];
    }
    if (!options.code) delete defaults.language;
    return { ...defaults, ...options, session: this.name };
  }
}

export function optionsOf([first, options]: Program): Options {
  return typeof first === "string" ? { ...options, code: first } : first;
}

/** Runs a request that has to succeed, and waits for it even if an approver must see it first. */
export async function succeed(client: Client, options: Options): Promise<Result> {
  const first = await client.run(options);
  const result = first.pending ? await client.wait(first.id, options) : first;
  if (!result.ok) throw new Refused(result);
  return result;
}
