// A result in words for a model.

import type { Result } from "./messages.js";

/** What Sluice says comes before anything that the program chose. */
export function describe(result: Result, limit: number): string {
  const sections = [...outputs(result)]
    .filter(([, text]) => text)
    .map(([name, text, tail = ""]) => `[${name}]\n${cut(text, tail, limit).replace(/\n$/, "")}`);
  return [...verdict(result), ...sections].join("\n");
}

function* verdict(result: Result): Generator<string> {
  yield `status: ${result.status}${result.exitCode > 0 ? ` (exit code ${result.exitCode})` : ""}`;
  const held = result.status === "held" ? (result.hold?.reasons ?? []) : [];
  for (const reason of [...result.reasons, ...held]) yield `reason: ${reason.message}`;
  if (result.retryAfter) yield `retry after: ${result.retryAfter}s`;
  for (const warning of result.warnings) yield `warning: ${warning.message}`;
  if (result.stateLost) yield "note: the session's variables are gone, and its files are still there";
  if (result.redactions.length > 0) {
    const classes = [...new Set(result.redactions.map((detection) => detection.class))].toSorted().join(", ");
    yield `note: sensitive values were masked or withheld on the way out (${classes}); the sandbox has the real ones`;
  }
  if (result.stdoutTail || result.stderrTail) yield "note: the output is too long, and only its start and its end are shown";
  for (const preview of result.previews) yield `preview of port ${preview.port}: ${preview.url}`;
  if (result.repo?.diffWithheld) yield `withheld from the diff: ${result.repo.diffWithheld}`;
  if (result.repo?.pullRequestUrl) yield `pull request: ${result.repo.pullRequestUrl}`;
}

function* outputs(result: Result): Generator<[name: string, text: string, tail?: string]> {
  yield ["stdout", result.stdout, result.stdoutTail];
  yield ["stderr", result.stderr, result.stderrTail];
  // As a rule the traceback is on stderr too.
  if (result.error && !(result.stderr + result.stderrTail).includes(result.error.name)) {
    yield ["error", `${result.error.name}: ${result.error.message}`];
  }
  for (const display of result.displays) {
    yield [display.main ? "value" : "display", display.data["text/plain"] || Object.keys(display.data).join(", ")];
    yield ["withheld", Object.entries(display.withheld).map(([form, why]) => `${form}: ${why}`).join("\n")];
  }
  yield ["files", result.artifacts.map((file) => `${file.path} (${file.withheld || `${file.size} bytes`})`).join("\n")];
}

/** Counts code points, so that no character is cut in two. */
function cut(text: string, tail: string, limit: number): string {
  const [first, last] = [Array.from(text), Array.from(tail)];
  if (!tail && first.length <= limit) return text;
  const half = Math.floor(limit / 2);
  const ending = tail ? last : first;
  const start = first.slice(0, half);
  const end = ending.slice(Math.max(ending.length - half, 0));
  const leftOut = first.length + last.length - start.length - end.length;
  return `${start.join("")}\n[... ${tail ? "at least " : ""}${leftOut} characters left out ...]\n${end.join("")}`;
}
