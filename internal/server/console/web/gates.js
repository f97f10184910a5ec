// An execution's way through the four gates.

import { h, styled } from "./dom.js";
import { counted, duration, words } from "./format.js";
import { chip, facts, muted, notice, toneOf } from "./widgets.js";

/** @import {AuditRecord, Execution, Grant, Reason, Result} from "./types.js" */

const names = ["Admission", "Analysis", "Dispatch", "DLP"];

/** @typedef {{tone: string, text: string}} GateState */

/** @param {Execution} execution @returns {GateState[]} */
function statesOf({ reached, status, ended }) {
  const passed = { tone: "good", text: "passed" };
  const ran = reached === "running" || reached === "canceling";
  const at = { admission: 0, analysis: 1, held: 1 }[reached] ?? 2;
  const states = names.map((_, i) => (i < at ? passed : { tone: "unreached", text: "not reached" }));
  states[at] = { tone: toneOf(status), text: status === "accepted" ? "waiting" : words(status) };
  if (status === "blocked") return states.with(2, { tone: "good", text: "ran" }).with(3, { tone: "bad", text: "blocked" });
  if (ran && !ended) return states.with(3, { tone: "busy", text: "scanning" });
  if (ran) return states.with(3, status === "error" ? { tone: "plain", text: "unfinished" } : { tone: "good", text: "scanned" });
  return states;
}

/** The four gates as a row of marks, for a table. @param {Execution} execution */
export function gateMarks(execution) {
  const states = statesOf(execution);
  const label = states.map((state, i) => `${names[i]}: ${state.text}`).join(", ");
  return h("span", { class: "marks", role: "img", "aria-label": label, title: label },
    states.map((state) => h("i", { class: state.tone })));
}

/** @param {Grant} grant */
export const grantFacts = (grant) => facts([
  ["Limits", `${grant.timeout}, ${grant.memory_mb} MB, ${grant.cpus} CPU`],
  ["Network", grant.hosts?.map((host) => chip([host.host, !host.inspect && " (not inspected)"])) ?? "none"],
  ["Repositories", grant.repositories?.map((repo) => chip([repo.url, repo.push && ` → ${repo.push}`]))],
  ["Secrets", grant.secrets?.map(chip)],
  ["Packages", grant.packages && "may be installed"],
  ["Session", grant.session && `lasts up to ${grant.session.max_lifetime}`],
  ["Previews", grant.previews && (grant.previews.ports?.map(chip) ?? "any port")],
]);

/** @param {string} tone @param {Reason[] | undefined} reasons */
export const reasonNotices = (tone, reasons) =>
  reasons?.map((reason) => notice(tone, reason.message, " ", muted(`${reason.stage}/${reason.rule}`)));

/**
 * Returns the time spent at each step, waiting included, from the times of the audit records.
 * @param {AuditRecord[]} records
 */
function spansOf(records) {
  const steps = records.filter((record) => record.next && record.kind !== "purge");
  const titles = new Map([["admission", "Admission"], ["analysis", "Analysis"],
    ["held", "Held"], ["running", "Running"], ["canceling", "Running"]]);
  /** @type {Map<string, number>} */
  const spans = new Map();
  steps.slice(1).forEach((record, i) => {
    const title = titles.get(steps[i].next ?? "") ?? "Queue and start";
    spans.set(title, (spans.get(title) ?? 0) + Math.max(0, Date.parse(record.time) - Date.parse(steps[i].time)));
  });
  return spans;
}

/** @param {Map<string, number>} spans */
function timeBar(spans) {
  const colours = ["Admission", "Analysis", "Held", "Queue and start", "Running"];
  const coloured = (/** @type {string} */ title) => h("i", { class: `series-${colours.indexOf(title)}` });
  return spans.size > 0 && h("div", { class: "timebar" },
    h("div", { class: "segments", "aria-hidden": "true" },
      [...spans].map(([title, ms]) => styled(coloured(title), "flex-grow", Math.max(ms, 1)))),
    h("div", { class: "legend" }, muted("Elapsed, with waiting"),
      [...spans].map(([title, ms]) => h("span", {}, coloured(title), `${title} `, muted(duration(ms))))));
}

/** @param {Execution} execution @param {Result} result @param {AuditRecord[]} records */
export function gatePath(execution, result, records) {
  const { timings, grant, hold } = result;
  const spans = spansOf(records);
  const sum = (/** @type {{count: number}[] | undefined} */ found) => found?.reduce((total, one) => total + one.count, 0) ?? 0;
  const times = timings
    ? [timings.admission_ms, timings.analysis_ms, timings.dispatch_ms + timings.run_ms, timings.dlp_ms]
    : [spans.get("Admission"), spans.get("Analysis"), spans.get("Running"), 0];
  const notes = [
    grant && `Granted ${grant.timeout}, ${grant.memory_mb} MB and ${grant.hosts ? counted(grant.hosts.length, "host") : "no network"}`,
    [counted(result.findings?.length ?? 0, "finding"), hold?.approved_by && `, approved by ${hold.approved_by}`,
      hold?.rejected_by && `, rejected by ${hold.rejected_by}`],
    [execution.backend, result.warm && ", warm", (result.exit_code ?? -1) >= 0 && `, exit code ${result.exit_code}`],
    execution.ended &&
      `${sum(result.redactions)} ${execution.status === "blocked" ? "masked or blocked" : "masked"}, ${sum(result.reported)} reported`,
  ];
  return h("section", { class: "card path" },
    h("ol", { class: "gates" }, statesOf(execution).map((state, i) => {
      const time = times[i];
      return h("li", { class: state.tone },
        h("div", { class: "gate" }, h("i"), h("h2", {}, names[i]), time ? muted(duration(time)) : ""),
        h("strong", {}, state.text), h("p", {}, state.tone !== "unreached" && state.text !== "waiting" && notes[i]));
    })),
    timeBar(spans));
}
