// Shows code and output line by line. Nothing is coloured as a comment or a
// string, since a wrong guess would mislead an approver, and long lines wrap.

import { append, h, hiddenIn } from "./dom.js";
import { bytes, counted, number } from "./format.js";
import { badge, card, facts, muted, notice, padded, toneOf } from "./widgets.js";

/** @import {Child} from "./dom.js" */
/** @import {Finding, Request, RequestFile} from "./types.js" */

/** How many lines are drawn at a time. A file of a million lines would stop the browser. */
const page = 2000;

/** @param {Finding} finding @param {boolean} [placed] whether it stands under its line */
export function findingRow(finding, placed = false) {
  const where = !placed && finding.path ? `${finding.path}:${finding.line} · ` : "";
  return h("div", { class: `finding ${toneOf(finding.severity)}` },
    badge(finding.severity), h("span", {}, finding.message, " ", muted(where, finding.rule, finding.advisory && " · advisory")));
}

/** Marks what DLP masked. @param {string} line */
const masked = (line) => line.split(/(\[REDACTED:[\w.-]+\])/).map((part, i) => (i % 2 ? h("mark", {}, part) : part));

/**
 * @param {string} text
 * @param {{findings?: Finding[], output?: boolean}} [options]
 */
export function listing(text, { findings = [], output = false } = {}) {
  const lines = text.replace(/\n$/, "").split("\n");
  const byLine = Map.groupBy(findings, (finding) => Math.min(Math.max(finding.line, 1), lines.length));
  const body = h("div", { class: "listing" });
  const rest = h("div");
  let drawn = 0;
  function drawMore() {
    for (const line of lines.slice(drawn, drawn + page)) {
      const here = byLine.get(++drawn) ?? [];
      append(body, [
        h("div", { class: here.length ? `line flagged ${toneOf(here[0].severity)}` : "line", "data-line": drawn },
          h("code", {}, output ? masked(line) : line)),
        here.map((finding) => findingRow(finding, true)),
      ]);
    }
    rest.replaceChildren();
    append(rest, drawn < lines.length && padded(
      notice("warn", `Not shown yet: ${counted(lines.length - drawn, "more line")}. `,
        h("button", { type: "button", click: drawMore }, `Show ${number(Math.min(page, lines.length - drawn))} more`)),
      findings.filter((finding) => finding.line > drawn).map((finding) => findingRow(finding))));
  }
  drawMore();
  return [body, rest];
}

/** Returns a file's text, or undefined if it has none that can be shown. @param {RequestFile} file */
function textOf(file) {
  if (file.base64 === undefined) return file.object ? undefined : (file.text ?? "");
  const data = Uint8Array.from(atob(file.base64), (c) => c.charCodeAt(0));
  try {
    // Source in another encoding runs all the same, so only binary data is left out.
    return new TextDecoder("utf-8", { fatal: data.includes(0), ignoreBOM: true }).decode(data);
  } catch {
    return undefined;
  }
}

/** @param {Child} title @param {Child} aside @param {string} text @param {Finding[]} findings */
function source(title, aside, text, findings) {
  const hidden = hiddenIn(text);
  return card(title, aside,
    hidden.length > 0 && padded(notice("warn",
      "This has characters that would be invisible, or would reorder the text. Each is shown by its number: ",
      hidden.slice(0, 12).join(", "), ".")),
    listing(text, { findings }));
}

/** Writes a value of a request, with each string as it is. @param {unknown} value @returns {Child} */
function literal(value) {
  if (Array.isArray(value)) return value.map(literal);
  if (value === null || typeof value !== "object") return h("code", { class: "literal" }, String(value));
  return Object.entries(value).map(([name, inner]) => h("div", {}, muted(name, " "), literal(inner)));
}

/**
 * Shows all of a request that sourceCards does not. A field that the console
 * does not know is listed too, so that nothing runs unseen.
 * @param {Request} request
 */
export const settingsCard = (request) => card("Request", "", padded(facts(
  Object.entries(request).filter(([name]) => !["id", "code", "files"].includes(name)).map(([name, value]) => [name, literal(value)]))));

/** Shows a request's code and files, with each finding under its line. @param {Request} request @param {Finding[]} findings */
export function sourceCards({ code, language, files = [] }, findings) {
  const ofFile = (/** @type {Finding} */ finding) => files.some((file) => file.path === finding.path && textOf(file) !== undefined);
  const ofCode = (/** @type {Finding} */ finding) => code !== undefined && !ofFile(finding) && /^main\.\w+$/.test(finding.path ?? "");
  const elsewhere = findings.filter((finding) => !ofFile(finding) && !ofCode(finding));
  return [
    code !== undefined && source("Code", language, code, findings.filter(ofCode)),
    files.map((file) => {
      const text = textOf(file);
      const title = h("span", { class: "mono" }, file.path);
      const aside = file.mode ? `file, mode ${file.mode}` : "file";
      if (text !== undefined) return source(title, aside, text, findings.filter((finding) => finding.path === file.path));
      const what = file.object ? `This is the uploaded object ${file.object}`
        : `This file of ${bytes(atob(file.base64 ?? "").length)} is not text`;
      return card(title, aside, padded(notice("warn", `${what}, and is not shown here.`)));
    }),
    elsewhere.length > 0 && card("Other findings", "", padded(elsewhere.map((finding) => findingRow(finding)))),
  ];
}
