import type * as m from "./messages.js";
import { decode, type Json } from "./wire.js";
import { describe } from "./words.js";

/** What is known of an execution so far. Durations are in seconds. */
export interface Result extends m.Result {
  /** The program ran and succeeded. */
  readonly ok: boolean;
  /** The execution has not ended yet. */
  readonly pending: boolean;
  /** The last expression's value as text, after a turn or a `rich` run. */
  readonly value: string | undefined;
  /** Each chart or other image that was displayed, as a PNG. */
  readonly images: Buffer[];
  /** The JSON as it came, with any fields that this release does not know. */
  readonly raw: Json;
  /** Says what happened, in text to hand to a model. Each output is cut in its middle to `limit` characters. */
  forModel(limit?: number): string;
}

export function resultOf(raw: Json): Result {
  const result = decode<m.Result>("Result", raw);
  // These are not enumerable, so a result is printed and serialised as its fields alone.
  return Object.defineProperties(result, {
    ok: { value: result.status === "succeeded" },
    pending: { value: ["accepted", "held", "running"].includes(result.status) },
    value: { get: () => result.displays.find((display) => display.main)?.data["text/plain"] },
    images: { get: () => result.displays.flatMap((display) => displayContent(display, "image/png") ?? []) },
    raw: { value: raw },
    forModel: { value: (limit = 20_000) => describe(result, limit) },
  }) as Result;
}

/** Says how a form of a display is written in its `data`. */
export function encodingOf(mediaType: string): "utf8" | "base64" {
  return /^text\/|[/+](json|xml)$|^application\/javascript$/.test(mediaType) ? "utf8" : "base64";
}

/** Returns the bytes of one form, such as "image/png", unless the display has none or DLP withheld it. */
export function displayContent(display: m.Display, mediaType: string): Buffer | undefined {
  const data = display.data[mediaType];
  return data === undefined ? undefined : Buffer.from(data, encodingOf(mediaType));
}
