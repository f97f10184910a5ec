// Files in and out, one chunk in memory at a time.

import { createHash } from "node:crypto";
import { createReadStream } from "node:fs";
import { readdir, readFile, stat } from "node:fs/promises";
import { join, posix } from "node:path";
import { fileURLToPath } from "node:url";

import { refusal, SluiceError, warn } from "./errors.js";
import type { Link } from "./link.js";
import type * as m from "./messages.js";

/** Text, bytes, a stream, or the file at a path of this machine. */
export type Source = string | Uint8Array | AsyncIterable<string | Uint8Array> | { file: string | URL };

/** By name in the sandbox, each file's content. A `file` may also be a folder. Or the contract's own list. */
export type Files = Record<string, Source> | readonly m.File[];

/** A file's bytes, as DLP released them. */
export interface Content extends Buffer {
  /** The classes of the values that read `[REDACTED:class]`. Writing the text back to the same file restores them. */
  masked: readonly string[];
}

/** What a reply holds of a file. */
export type Released = Pick<m.Artifact, "path" | "mode" | "masked" | "uninspected" | "withheld" | "object" | "base64">;

const CHUNK = 512 << 10;
/** How much of its files a request carries itself, so that it fits a stock NATS server's 1 MiB. */
const INLINE = 512 << 10;

function pathOf(source: Source): string | undefined {
  if (typeof source !== "object" || !("file" in source)) return undefined;
  return source.file instanceof URL ? fileURLToPath(source.file) : source.file;
}

/** Turns files into the contract's form, uploading those that would crowd the request. */
export async function attach(link: Link, files: Files): Promise<m.File[]> {
  if (Array.isArray(files)) return [...(files as m.File[])];
  const attached: m.File[] = [];
  let room = INLINE;
  for (const [name, given] of Object.entries(files as Record<string, Source>)) {
    for await (const [path, source] of expand(name, given)) {
      const content = await contentOf(link, source, room);
      room -= content.base64?.length ?? 0;
      attached.push({ path, ...content });
    }
  }
  return attached;
}

async function* expand(name: string, source: Source): AsyncGenerator<[string, Source]> {
  const folder = pathOf(source);
  if (folder === undefined || !(await stat(folder)).isDirectory()) {
    yield [name, source];
    return;
  }
  const entries = await readdir(folder, { withFileTypes: true });
  for (const entry of entries.toSorted((a, b) => (a.name < b.name ? -1 : 1))) {
    // Links are left out, since one could lead anywhere.
    if (entry.isFile() || (entry.isDirectory() && entry.name !== ".git")) {
      yield* expand(posix.join(name, entry.name), { file: join(folder, entry.name) });
    }
  }
}

/** Returns content as a request carries it: itself if it fits the room, and otherwise as an object. */
export async function contentOf(link: Link, source: Source, room = INLINE): Promise<Pick<m.File, "base64" | "object" | "defaultMode">> {
  const path = pathOf(source);
  if (path !== undefined) {
    const status = await stat(path);
    const content = status.isFile() && status.size <= room ? { base64: await readFile(path) } : { object: await upload(link, source) };
    return { ...content, defaultMode: status.mode & 0o777 };
  }
  const bytes = typeof source === "string" ? Buffer.from(source) : source;
  return bytes instanceof Uint8Array && bytes.length <= room ? { base64: bytes } : { object: await upload(link, bytes) };
}

async function* piecesOf(source: Source): AsyncGenerator<string | Uint8Array> {
  const path = pathOf(source);
  if (path !== undefined) yield* createReadStream(path, { highWaterMark: CHUNK });
  else if (typeof source === "string" || source instanceof Uint8Array) yield source;
  else yield* source as AsyncIterable<string | Uint8Array>;
}

export async function upload(link: Link, source: Source): Promise<string> {
  let stored = { object: "", size: 0 };
  const send = async (data: Buffer, last: boolean) => {
    stored = await link.ask("upload", { object: stored.object, offset: stored.size, data, last });
  };
  const chunk = Buffer.allocUnsafe(CHUNK);
  let filled = 0;
  try {
    for await (const piece of piecesOf(source)) {
      for (let rest = typeof piece === "string" ? Buffer.from(piece) : piece; rest.length > 0; ) {
        if (filled === CHUNK) {
          await send(chunk, false);
          filled = 0;
        }
        const taken = rest.subarray(0, CHUNK - filled);
        chunk.set(taken, filled);
        filled += taken.length;
        rest = rest.subarray(taken.length);
      }
    }
    await send(chunk.subarray(0, filled), true);
    return stored.object;
  } catch (error) {
    await abandon(link, stored.object);
    throw error;
  }
}

/** Deletes an object that would count towards the tenant's share. If that fails, it expires. */
export async function abandon(link: Link, object: string | undefined): Promise<void> {
  if (object) await link.tell("delete", { object }).catch(() => undefined);
}

/** Yields the bytes of a file, or of the object of that name, and checks their digest. */
export async function* chunksOf(link: Link, source: Released | string): AsyncGenerator<Uint8Array> {
  if (typeof source !== "string") {
    if (source.withheld) throw refusal("blocked", "withheld", `${source.path}: ${source.withheld}`);
    if (source.masked.length > 0) warn(`${source.path} was read with values masked (${source.masked.join(", ")})`);
    if (source.uninspected) warn(`${source.path} was not inspected: DLP scanned only its raw bytes`);
    if (source.object) yield* chunksOf(link, source.object);
    else yield source.base64 ?? new Uint8Array();
    return;
  }
  const digest = createHash("sha256");
  for (let offset = 0, last = false; !last; ) {
    const chunk = await link.ask("download", { object: source, offset });
    digest.update(chunk.data);
    offset += chunk.data.length;
    last = chunk.last;
    if (last && digest.digest("hex") !== chunk.sha256) throw new SluiceError("the downloaded object does not match its digest");
    yield chunk.data;
  }
}

export async function read(link: Link, source: Released | string): Promise<Content> {
  const chunks: Uint8Array[] = [];
  for await (const chunk of chunksOf(link, source)) chunks.push(chunk);
  return Object.defineProperty(Buffer.concat(chunks), "masked", { value: typeof source === "string" ? [] : source.masked }) as Content;
}
