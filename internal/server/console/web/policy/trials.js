// The ways to try a draft before it is published: check, evaluate and replay.

import { call } from "../api.js";
import { fill, h } from "../dom.js";
import { counted, number, short } from "../format.js";
import { grantFacts, reasonNotices } from "../gates.js";
import { findingRow } from "../listing.js";
import { action, badge, executionLink, facts, field, input, muted, notice, select } from "../widgets.js";

/** @import {Child} from "../dom.js" */
/** @import {Checked, Outcome, Replayed, Strings} from "../types.js" */
/** @import {Draft} from "./draft.js" */
/** @typedef {(file: string, line: number) => void} GoTo */

/** Makes a button of each "file:line" in a message. @param {string} message @param {GoTo} goTo */
const located = (message, goTo) => message.split(/([\w./-]+\.(?:rego|ya?ml|json):\d+)/).map((part, i) => {
  const [file, line] = part.split(":");
  return i % 2 ? h("button", { type: "button", class: "link mono", click: () => goTo(file, Number(line)) }, part) : part;
});

/** @param {Checked} checked @param {GoTo} goTo */
export function checkReport({ digest, mistakes, tests }, goTo) {
  if (!tests) return mistakes.map((mistake) => notice("bad", located(mistake, goTo)));
  return [
    notice("good", `No mistakes. This is revision ${short(digest)}.`),
    notice(tests.failures.length ? "warn" : "good",
      `${counted(tests.passed, "test")} passed and ${tests.failures.length} failed, covering ${number(tests.coverage)}% of lines.`),
    tests.failures.map((failure) => notice("warn", located(failure, goTo))),
  ];
}

/** @param {Outcome} outcome @param {GoTo} goTo */
const outcomeReport = (outcome, goTo) => [
  facts([["Decision", badge(outcome.decision)], ["Back ends", outcome.backends?.join(", ")]]),
  reasonNotices(outcome.decision === "held" ? "hold" : "bad", outcome.reasons), reasonNotices("warn", outcome.warnings),
  outcome.decision !== "denied" && outcome.grant && grantFacts(outcome.grant),
  outcome.analysis?.findings?.map((finding) => findingRow(finding)),
  h("details", {}, h("summary", {}, "Rules that fired"), outcome.fired?.map((rule) => h("div", {}, located(rule, goTo)))),
];

/** Replays the newest executions, a page at a time. @param {Strings} files @param {number} limit @param {AbortSignal} signal */
export async function replay(files, limit, signal) {
  /** @type {Replayed} */
  const all = { compared: 0, skipped: 0, changes: [] };
  do {
    const page = await call("policy-replay", { files, before: all.next, limit: limit - all.compared - all.skipped }, signal);
    Object.assign(all, { compared: all.compared + page.compared,
      skipped: all.skipped + page.skipped, changes: [...all.changes, ...page.changes], next: page.next });
  } while (all.next && all.compared + all.skipped < limit);
  return all;
}

/** @param {Replayed} replayed */
export function replayReport({ compared, skipped, changes }) {
  const shown = 50;
  return [
    compared === 0
      ? notice("plain", "There is no past execution to replay.")
      : notice(changes.length ? "warn" : "good",
        `${number(changes.length)} of ${counted(compared, "execution")} would be treated differently.`),
    skipped > 0 && muted(`${number(skipped)} could not be replayed: they were never judged, or their request is gone.`),
    changes.slice(0, shown).map((change) => h("div", { class: "change" },
      h("div", {}, executionLink(change, "plain-link"), muted(" in ", change.tenant)),
      change.differences.map(({ gate, was, now }) => facts([["Gate", gate], ["Was", was], ["Now", h("strong", {}, now)]])))),
    changes.length > shown && muted(`The first ${shown} are listed. `, h("code", {}, "sluice policy replay"), " lists them all."),
  ];
}

const sample = JSON.stringify({ language: "python", code: "import os\nos.system('ls')", timeout: "30s" }, null, 2);

/** @param {Draft} draft @param {GoTo} goTo @param {AbortSignal} signal */
export function trialsCard(draft, goTo, signal) {
  /** @param {string} title @param {string} about @param {Child} controls @param {(files: Strings) => Promise<Child>} run */
  function trial(title, about, controls, run) {
    const id = title.toLowerCase();
    const report = h("div", { class: "report", "aria-live": "polite" });
    let edits = 0;
    draft.addEventListener("change", () => {
      edits++;
      report.classList.add("stale");
    });
    const button = action(title, { id }, report, async () => {
      const before = edits;
      report.classList.remove("stale");
      fill(report, await run(draft.texts()));
      report.classList.toggle("stale", edits !== before);
    });
    const panel = h("div", { class: "padded", role: "tabpanel", "aria-labelledby": `tab-${id}` },
      muted(about), controls, h("div", {}, button), report);
    return { button, panel, tab: h("button", { type: "button", role: "tab", id: `tab-${id}` }, title) };
  }

  const tenant = input("tenant", { value: "default" });
  const caller = input("caller", { value: "anonymous" });
  const request = h("textarea", { name: "request", class: "mono", rows: 6, spellcheck: "false" }, sample);
  const depth = select("limit", [200, 2000, 20000].map((n) => [String(n), `The last ${number(n)} executions`]));
  const trials = [
    trial("Check", "Finds misspelt fields, settings and rules, then runs the policy's tests.", "",
      async (files) => checkReport(await call("policy-check", { files }, signal), goTo)),
    trial("Evaluate", "Admits, analyses and places a request. Nothing is run.",
      [h("div", { class: "pair" }, field("Tenant", tenant), field("Caller", caller)), field("Request", request)],
      async (files) => outcomeReport(await call("policy-eval",
        { files, tenant: tenant.value, caller: caller.value, request: request.value }, signal), goTo)),
    trial("Replay", "Makes past decisions again under this draft, on the findings of the time.", field("Over", depth),
      async (files) => replayReport(await replay(files, Number(depth.value), signal))),
  ];
  /** @param {number} chosen */
  function choose(chosen) {
    trials.forEach(({ tab, panel }, i) => {
      tab.ariaSelected = String(i === chosen);
      panel.hidden = i !== chosen;
    });
  }
  trials.forEach(({ tab }, i) => tab.addEventListener("click", () => choose(i)));
  choose(0);
  addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
    choose(0);
    trials[0].button.click();
  }, { signal });
  return h("section", { class: "card trials" },
    h("div", { role: "tablist" }, trials.map(({ tab }) => tab)), trials.map(({ panel }) => panel));
}
