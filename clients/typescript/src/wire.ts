// The JSON form of the contract.

import { fields } from "./schema.js";

export type Json = Record<string, unknown>;

const zeros: Record<string, () => unknown> = {
  string: () => "",
  bytes: () => Buffer.alloc(0),
  boolean: () => false,
  enum: () => "unspecified",
  number: () => 0,
};

/** Converts a field's value, or each value of a list or a map. */
function convert(kind: string, value: unknown, each: (kind: string, value: unknown) => unknown): unknown {
  const element = kind.replace(/\W+$/, "");
  if (kind.endsWith("[]") && Array.isArray(value)) return value.map((item) => each(element, item));
  if (kind.endsWith("{}") && isObject(value)) {
    return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, each(element, item)]));
  }
  return each(element, value);
}

function isObject(value: unknown): value is Json {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/** Reads a message, and passes over fields that this release does not know. */
export function decode<Message>(name: string, raw: Json): Message {
  const message: Json = {};
  for (const [field, [key, kind]] of Object.entries(fields[name] ?? {})) {
    const value = raw[key];
    if (value !== undefined && value !== null) message[field] = convert(kind, value, decodeValue);
    else if (kind.endsWith("[]")) message[field] = [];
    else if (kind.endsWith("{}")) message[field] = {};
    else if (!kind.endsWith("?")) message[field] = zeros[kind]?.();
  }
  return message as Message;
}

function decodeValue(kind: string, value: unknown): unknown {
  if (isObject(value)) return decode(kind, value);
  if (typeof value !== "string") return value;
  switch (kind) {
    case "bytes":
      return Buffer.from(value, "base64");
    case "duration":
      return Number.parseFloat(value);
    case "time":
      return new Date(value);
    case "number":
      return Number.parseInt(value, 8); // A file's mode.
    default:
      return value;
  }
}

/** Writes a message. What does not fit the contract is sent as it is, so that the server names the mistake. */
export function encode(name: string, message: object): Json {
  const known = new Map(Object.entries(fields[name] ?? {}));
  return Object.fromEntries(
    Object.entries(message).map(([field, value]) => {
      const [key, kind] = known.get(field) ?? [field, ""];
      return [key, convert(kind, value, encodeValue)];
    }),
  );
}

function encodeValue(kind: string, value: unknown): unknown {
  if (value instanceof Uint8Array) return Buffer.from(value.buffer, value.byteOffset, value.byteLength).toString("base64");
  if (typeof value === "number" && !Number.isFinite(value)) throw new TypeError(`a request cannot hold ${value}`);
  return isObject(value) && kind in fields ? encode(kind, value) : value;
}
