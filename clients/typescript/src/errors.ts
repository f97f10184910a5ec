import type { Reason, Status } from "./messages.js";

/** Sluice could not be asked, or did not answer. */
export class SluiceError extends Error {
  override name = "SluiceError";
}

/** The server is out of reach. An execution that it had accepted may still finish. */
export class Unavailable extends SluiceError {
  override name = "Unavailable";
}

/** One call got no answer, and another may. */
export class Lost extends Unavailable {}

/** Sluice refused a call that is not answered with a result, such as a download. */
export class Refused extends SluiceError {
  override name = "Refused";
  readonly status: Status;
  readonly reasons: Reason[];
  /** The first reason's rule, such as "no-such-file". */
  readonly rule: string;
  /** The seconds after which the call is worth making again, if the server says. */
  readonly retryAfter: number | undefined;

  constructor(refusal: { status: Status; reasons: Reason[]; retryAfter?: number | undefined }) {
    super([refusal.status, ...refusal.reasons.map((reason) => reason.message)].join(": "));
    this.status = refusal.status;
    this.reasons = refusal.reasons;
    this.rule = refusal.reasons[0]?.rule ?? "";
    this.retryAfter = refusal.retryAfter;
  }
}

/** Makes the refusal of a call that the client itself will not carry out. */
export function refusal(status: Status, rule: string, message: string): Refused {
  return new Refused({ status, reasons: [{ stage: "client", rule, message }] });
}

/** Lets a call be refused because there is no such thing, and throws any other error. */
export function unlessMissing(error: unknown): undefined {
  if (!(error instanceof Refused && error.status === "not_found")) throw error;
}

/** Says that a file was read masked or uninspected, was left out, or will not work as it was written. */
export function warn(message: string): void {
  process.emitWarning(message, "SluiceFileWarning");
}
