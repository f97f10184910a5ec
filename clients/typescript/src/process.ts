import type { Client } from "./client.js";
import { Refused, SluiceError } from "./errors.js";
import type { Link, Waiting } from "./link.js";
import type { Result } from "./result.js";
import type { Event, Stream } from "./stream.js";

/** The most input that one call carries. */
const MAX_INPUT = 256 << 10;

/** A handle on an execution that may still be running. Iterating it gives its events from the first, each once. */
export class Process implements AsyncIterable<Event> {
  readonly id: string;
  readonly #client: Client;
  readonly #link: Link;
  readonly #events: Stream;
  #unread = "";
  #writing: Promise<unknown> = Promise.resolve();

  constructor(client: Client, link: Link, id: string) {
    this.id = id;
    this.#client = client;
    this.#link = link;
    this.#events = client.follow(id);
  }

  [Symbol.asyncIterator](): AsyncGenerator<Event> {
    return this.#events[Symbol.asyncIterator]();
  }

  /**
   * Returns the output of both streams up to and including a text, such as a prompt. The next call goes on from there.
   * It throws if the program ends first, and loses no output by that.
   */
  async readUntil(text: string, { signal }: Waiting = {}): Promise<string> {
    if (!this.#unread.includes(text)) {
      for await (const event of this.#events.events(signal)) {
        this.#unread += event.text;
        if (this.#unread.includes(text, this.#unread.length - event.text.length - text.length)) break;
      }
    }
    const at = this.#unread.indexOf(text);
    if (at < 0) {
      const last = JSON.stringify(this.#unread.slice(-500));
      throw new SluiceError(`${this.#events.result.status} before it printed ${JSON.stringify(text)}; last came ${last}`);
    }
    const output = this.#unread.slice(0, at + text.length);
    this.#unread = this.#unread.slice(output.length);
    return output;
  }

  /** Writes to its standard input, which needs `stdinOpen` or a `terminal`. Calls arrive in their order. */
  input(data: string | Uint8Array): Promise<void> {
    const bytes = Buffer.from(data);
    return this.#inOrder(async () => {
      for (let at = 0; at < bytes.length; at += MAX_INPUT) {
        await patiently(() => this.#link.tell("input", { id: this.id, base64: bytes.subarray(at, at + MAX_INPUT) }));
      }
    });
  }

  /** Ends its standard input. */
  closeInput(): Promise<void> {
    return this.#inOrder(() => patiently(() => this.#link.tell("input", { id: this.id, close: true })));
  }

  /** Sends a signal, such as "SIGINT", to its process group. */
  async signal(name: string): Promise<void> {
    await patiently(() => this.#link.tell("signal", { id: this.id, signal: name }));
  }

  /** Sets the size of its terminal. */
  async resize(rows: number, cols: number): Promise<void> {
    await patiently(() => this.#link.ask("resize", { id: this.id, rows, cols }));
  }

  /** Returns the final result. */
  wait(waiting: Waiting = {}): Promise<Result> {
    return this.#client.wait(this.id, waiting);
  }

  /** Stops it, and returns the final result. */
  async cancel(): Promise<Result> {
    await this.#client.cancel(this.id);
    return await this.wait();
  }

  async #inOrder(send: () => Promise<unknown>): Promise<void> {
    const sent = this.#writing.then(send);
    this.#writing = sent.catch(() => undefined); // Its own caller gets the error.
    await sent;
  }
}

/** Sends a call again for as long as the server has waited for the program in vain, and has passed nothing on. */
async function patiently(send: () => Promise<unknown>): Promise<void> {
  for (;;) {
    try {
      await send();
      return;
    } catch (error) {
      if (!(error instanceof Refused && ["not-running", "input-full"].includes(error.rule))) throw error;
    }
  }
}
