/**
 * The TypeScript client of Sluice. A denial, a timeout and a failed program are results. A `SluiceError` means that
 * Sluice could not be asked, or refused a call that has no result.
 */

export { Client, type Options, type Program } from "./client.js";
export { Refused, SluiceError, Unavailable } from "./errors.js";
export { FileSystem, type Range, Watcher } from "./filesystem.js";
export type { ClientOptions, Waiting } from "./link.js";
export type * as messages from "./messages.js";
export { Process } from "./process.js";
export { displayContent, type Result } from "./result.js";
export { Session } from "./session.js";
export { type Event, Stream } from "./stream.js";
export type { Content, Files, Source } from "./transfer.js";
