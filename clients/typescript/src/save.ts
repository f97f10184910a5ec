// Writing what a sandbox made to this machine's disk.

import { randomBytes } from "node:crypto";
import { createReadStream, createWriteStream } from "node:fs";
import { chmod, lstat, mkdir, rename, rm, stat } from "node:fs/promises";
import { dirname, join } from "node:path";
import { buffer } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";

import { refusal, SluiceError, warn } from "./errors.js";
import type { Link } from "./link.js";
import type { Artifact } from "./messages.js";
import { chunksOf, type Released } from "./transfer.js";

const MAX_COMPARED = 64 << 20;
const MARKER = /"?\[REDACTED:[a-z0-9._-]+\]"?/;

/** Writes a file, or the object of that name, to a path or to a stream, which it leaves open. */
export function download(link: Link, source: Released | string, target: string | NodeJS.WritableStream): Promise<void> {
  return typeof target === "string" ? replace(link, source, target) : pipeline(chunksOf(link, source), target, { end: false });
}

/** Downloads beside a path, so that a failure leaves what was there. */
async function replace(link: Link, source: Released | string, path: string): Promise<void> {
  const mode = 0o644 | (typeof source === "string" ? 0 : source.mode & 0o111);
  const partial = join(dirname(path), `.sluice-${randomBytes(8).toString("hex")}`);
  try {
    await pipeline(chunksOf(link, source), createWriteStream(partial, { flags: "wx", mode }));
    const existing = await stat(path).catch(() => undefined);
    if (existing?.isFile()) {
      if (typeof source !== "string" && source.masked.length > 0 && hides(await linesOf(partial), await linesOf(path))) {
        const message = `${path} may have real values where the sandbox's copy is masked: move it away, or use another name`;
        throw refusal("blocked", "masked-write", message);
      }
      await chmod(partial, existing.mode & 0o777);
    }
    await rename(partial, path);
  } finally {
    await rm(partial, { force: true });
  }
}

async function linesOf(path: string): Promise<Set<string>> {
  const content = await buffer(createReadStream(path, { end: MAX_COMPARED }));
  return new Set(content.toString("latin1").split(/[\r\n]/).map((line) => line.trim()).filter(Boolean));
}

/** Reports whether a file could lose a real value: it is no masked copy, or has a line that the other has with a marker in it. */
function hides(masked: Set<string>, plain: Set<string>): boolean {
  if (![...plain].some((line) => MARKER.test(line))) return plain.size > 0;
  const removed = [...plain].filter((line) => !masked.has(line) && !MARKER.test(line));
  const added = [...masked].filter((line) => !plain.has(line) && MARKER.test(line)).slice(0, 100);
  return added.map((line) => line.split(MARKER)).some((parts) => removed.some((line) => hasParts(line, parts)));
}

function hasParts(line: string, [first = "", ...others]: string[]): boolean {
  let from = first.length;
  for (const part of others) {
    const found = line.indexOf(part, from);
    if (found < 0) return false;
    from = found + part.length;
  }
  return line.startsWith(first);
}

/** Writes artifacts below a folder and nowhere else, since a sandbox chose their names. */
export async function save(link: Link, artifacts: readonly Artifact[], folder: string): Promise<string[]> {
  const saved = new Set<string>();
  for (const artifact of artifacts) {
    const parts = artifact.path.split(process.platform === "win32" ? /[\\/]/ : "/");
    if (artifact.withheld) warn(`${artifact.path} was withheld: ${artifact.withheld}`);
    // Git would run hooks and settings from its folder.
    if (artifact.withheld || parts.some((part) => part.toLowerCase() === ".git")) continue;
    if (parts.includes("..") || parts.includes("") || (await crossesLink(folder, parts.slice(0, -1)))) {
      throw new SluiceError(`${JSON.stringify(artifact.path)} could be saved outside ${folder}`);
    }
    let path = join(folder, ...parts);
    for (let copy = 2; saved.has(path); copy++) path = `${join(folder, ...parts)}.${copy}`; // Two names can be masked to the same one.
    await mkdir(dirname(path), { recursive: true });
    await replace(link, artifact, path);
    saved.add(path);
  }
  return [...saved];
}

async function crossesLink(folder: string, parts: string[]): Promise<boolean> {
  let path = folder;
  for (const part of parts) {
    path = join(path, part);
    if ((await lstat(path).catch(() => undefined))?.isSymbolicLink()) return true;
  }
  return false;
}
