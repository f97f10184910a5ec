import { StringDecoder } from "node:string_decoder";

import { Lost, SluiceError } from "./errors.js";
import { Absence, checkServed, type Link } from "./link.js";
import type * as m from "./messages.js";
import type { Result } from "./result.js";
import { decode, type Json } from "./wire.js";

export interface Event extends m.Event {
  /** The data as text. A character that is split between two events comes whole with the second. */
  text: string;
}

interface Origin {
  link: Link;
  /** Without it, the execution has been sent already. */
  request?: () => Promise<m.Request>;
  complete: (raw: Json) => Promise<Result>;
  signal: AbortSignal | undefined;
}

/**
 * An execution's events, each once and in order. Nothing is sent until it is iterated. Leaving the loop does not cancel
 * the execution, and another loop goes on from there.
 */
export class Stream implements AsyncIterable<Event> {
  readonly id: string;
  readonly #origin: Origin;
  readonly #decoders = new Map<string, StringDecoder>();
  #request: m.Request | undefined;
  #sent = false;
  #next = 1;
  #result: Result | undefined;

  constructor(id: string, origin: Origin) {
    this.id = id;
    this.#origin = origin;
  }

  /** The result, once the events have been read to their end. */
  get result(): Result {
    if (!this.#result) throw new SluiceError("the stream has no result yet: iterate it to its end");
    return this.#result;
  }

  [Symbol.asyncIterator](): AsyncGenerator<Event> {
    return this.events();
  }

  /** Is the stream's iterator, with a signal of its own that stops the wait. */
  async *events(signal = this.#origin.signal): AsyncGenerator<Event> {
    this.#request ??= await this.#origin.request?.();
    for (const absence = new Absence(); ; ) {
      try {
        this.#result = yield* this.#read(absence, signal);
        return;
      } catch (error) {
        await absence.endure(error, this.id, signal);
      }
    }
  }

  /** Reads one connection, and throws `Lost` if that ends before the result. */
  async *#read(absence: Absence, signal: AbortSignal | undefined): AsyncGenerator<Event, Result> {
    const { link, complete } = this.#origin;
    const request = this.#sent ? undefined : this.#request;
    this.#sent = true;
    // Following would begin at the first event again, which an execution that has ended does not need.
    if (this.#next > 1 && (yield* this.#catchUp(signal))) return await complete(await link.repeat("get", { id: this.id }, signal));
    for await (const update of request ? link.lines("stream", request, signal) : link.lines("follow", { id: this.id }, signal)) {
      const { event, result, error } = update as { event?: Json; result?: Json; error?: { code: string; message: string } };
      if (error) throw new (error.code === "unauthenticated" ? SluiceError : Lost)(error.message);
      if (result?.["status"] === "not_found" && this.#request && !request) {
        this.#sent = false;
        throw new Lost("the request did not arrive");
      }
      if (result) {
        checkServed(result);
        return await complete(result);
      }
      absence.end();
      if (event && Number(event["seq"]) >= this.#next) yield this.#deliver(decode("Event", event));
    }
    throw new Lost("the stream was cut short");
  }

  /** Yields the stored events that are new, and returns whether they were the last. */
  async *#catchUp(signal: AbortSignal | undefined): AsyncGenerator<Event, boolean> {
    for (;;) {
      const page = await this.#origin.link.ask("replay", { id: this.id, from: this.#next }, signal);
      for (const event of page.events) yield this.#deliver(event);
      if (page.done || page.events.length === 0) return page.done;
    }
  }

  #deliver(event: m.Event): Event {
    this.#next = event.seq + 1;
    const key = `${event.attempt} ${event.stream}`;
    const decoder = this.#decoders.get(key) ?? new StringDecoder();
    this.#decoders.set(key, decoder);
    return { ...event, text: decoder.write(event.data as Buffer) };
  }
}
