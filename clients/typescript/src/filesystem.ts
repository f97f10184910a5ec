import { Refused, warn } from "./errors.js";
import type { Link, Waiting } from "./link.js";
import type * as m from "./messages.js";
import { download } from "./save.js";
import { abandon, type Content, contentOf, read, type Released, type Source } from "./transfer.js";

/** A range of a file as it is released, with its masks. */
export type Range = Pick<m.FileRequest, "offset" | "length">;

/**
 * The files of a session, reached without waiting for its turns. A path is absolute, or relative to the workspace. A
 * missing file, like any other refusal, is thrown as `Refused`.
 */
export class FileSystem {
  readonly #link: Link;
  readonly #base: m.FileRequest;
  readonly #open: () => Promise<void>;

  constructor(link: Link, base: m.FileRequest, open: () => Promise<void>) {
    this.#link = link;
    this.#base = base;
    this.#open = open;
  }

  /** Returns the same files with root's rights, in a session that has root. */
  asRoot(): FileSystem {
    return new FileSystem(this.#link, { ...this.#base, root: true }, this.#open);
  }

  /** Describes a path. A link is described, not followed. */
  async stat(path: string): Promise<m.FileEntry> {
    return reported(await this.#link.ask("fs.stat", await this.#on(path))).entry as m.FileEntry;
  }

  async exists(path: string): Promise<boolean> {
    try {
      await this.stat(path);
      return true;
    } catch (error) {
      if (error instanceof Refused && ["no-such-file", "not-a-directory"].includes(error.rule)) return false;
      throw error;
    }
  }

  /** Describes what a folder holds, down to a depth. */
  async list(path = ".", options: { depth?: number } = {}): Promise<m.FileEntry[]> {
    const pages: m.FileEntry[][] = [];
    for await (const page of this.#link.pages("fs.list", await this.#on(path, options))) pages.push(reported(page).entries);
    return pages.flat();
  }

  /** Returns a file as DLP releases it. */
  read(path: string, range: Range = {}): Promise<Content> {
    return this.#fetch(path, range, (file) => read(this.#link, file));
  }

  async readText(path: string, range: Range = {}): Promise<string> {
    return (await this.read(path, range)).toString();
  }

  /** Copies a file to a path of this machine or to a stream, one chunk in memory at a time. */
  download(path: string, target: string | NodeJS.WritableStream): Promise<void> {
    return this.#fetch(path, {}, (file) => download(this.#link, file, target));
  }

  /** Creates or replaces a file, and makes the folders above it. Values that were masked when it was read are put back. */
  async write(path: string, source: Source, options: Pick<m.FileRequest, "mode"> = {}): Promise<m.FileResponse> {
    const request = await this.#on(path, options);
    const content = await contentOf(this.#link, source);
    try {
      return reported(await this.#link.tell("fs.write", { ...request, ...content }));
    } finally {
      await abandon(this.#link, content.object);
    }
  }

  /** Replaces the one place where a file has some text or, with `all`, every place. */
  async edit(path: string, oldText: string, newText: string, options: { all?: boolean } = {}): Promise<m.FileResponse> {
    return reported(await this.#link.tell("fs.edit", await this.#on(path, { ...options, oldText, newText })));
  }

  /** Makes a folder and those above it, and says whether it is new. */
  async mkdir(path: string, options: { mode?: number } = {}): Promise<boolean> {
    return reported(await this.#link.tell("fs.mkdir", await this.#on(path, options))).created;
  }

  /** Renames a file or folder, and replaces a file that is there. */
  async move(path: string, to: string): Promise<m.FileEntry> {
    return reported(await this.#link.tell("fs.move", await this.#on(path, { to }))).entry as m.FileEntry;
  }

  /** Deletes a file, a link or an empty folder or, with `recursive`, all that is below a path. */
  async remove(path: string, options: { recursive?: boolean } = {}): Promise<void> {
    reported(await this.#link.tell("fs.remove", await this.#on(path, options)));
  }

  /** Returns once every later change in a folder will be seen. */
  async watch(path = ".", { signal, recursive }: Waiting & { recursive?: boolean } = {}): Promise<Watcher> {
    const { watch, cursor } = await this.#link.ask("fs.watch", await this.#on(path, { recursive }), signal);
    return new Watcher(this.#link, { ...this.#base, watch }, cursor, signal);
  }

  async #on(path: string, fields: m.FileRequest = {}): Promise<m.FileRequest> {
    await this.#open();
    return { ...this.#base, ...fields, path };
  }

  async #fetch<T>(path: string, range: Range, use: (file: Released) => Promise<T>): Promise<T> {
    const reply = await this.#link.ask("fs.read", await this.#on(path, range));
    try {
      return await use({ ...reply, path, base64: reply.base64 ?? Buffer.from(reply.text ?? ""), mode: reply.entry?.mode ?? 0 });
    } finally {
      await abandon(this.#link, reply.object);
    }
  }
}

function reported(reply: m.FileResponse): m.FileResponse {
  for (const warning of reply.warnings) warn(warning.message);
  const classes = new Set(reply.redactions.filter((found) => found.destination === "metadata").map((found) => found.class));
  if (classes.size > 0) warn(`names were masked (${[...classes].join(", ")})`);
  return reply;
}

/** The changes in a folder. Leaving the loop ends the watch. */
export class Watcher implements AsyncIterable<m.FileChange> {
  readonly #link: Link;
  readonly #request: m.FileRequest;
  readonly #signal: AbortSignal | undefined;
  #cursor: string;
  #closed = false;

  constructor(link: Link, request: m.FileRequest, cursor: string, signal: AbortSignal | undefined) {
    this.#link = link;
    this.#request = request;
    this.#cursor = cursor;
    this.#signal = signal;
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<m.FileChange> {
    try {
      while (!this.#closed) {
        const reply = await this.#link.ask("fs.watch", { ...this.#request, cursor: this.#cursor, wait: this.#link.poll }, this.#signal);
        this.#cursor = reply.cursor;
        yield* reported(reply).changes;
      }
    } catch (error) {
      if (!this.#closed) throw error;
    } finally {
      await this.close();
    }
  }

  /** Ends the watch, and a loop over it. */
  async close(): Promise<void> {
    if (this.#closed) return;
    this.#closed = true;
    await this.#link.tell("fs.watch", { ...this.#request, close: true }).catch(() => undefined); // It ends by itself in time.
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}
