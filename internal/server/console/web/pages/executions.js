// The executions of all tenants, as they happen.

import { call } from "../api.js";
import { h, href } from "../dom.js";
import { ago, duration, money, number, since, words } from "../format.js";
import { gateMarks } from "../gates.js";
import { live } from "../live.js";
import { badge, card, chip, empty, executionLink, field, filters, heading,
  input, muted, periodOptions, select, table, tile } from "../widgets.js";
import { executionPage } from "./execution.js";

/** @import {Execution, Strings, Visit} from "../types.js" */

const statuses = ["accepted", "held", "running", "succeeded", "failed", "timeout",
  "out_of_memory", "output_limit", "denied", "blocked", "canceled", "interrupted", "error"];

/** @param {Strings} values */
function filterOf({ label, period, status, ...exact }) {
  const [name, ...value] = label.split("=");
  if (label && !value.length) throw new Error("Write a label as name=value.");
  return { ...exact, outcome: status, since: since(period), labels: label ? { [name]: value.join("=") } : undefined };
}

/** @param {Execution} execution */
const row = (execution) => [
  badge(execution.status),
  [executionLink(execution), " ", Object.entries(execution.labels ?? {}).slice(0, 2).map(([name, value]) => chip(`${name}=${value}`))],
  gateMarks(execution),
  execution.tenant,
  [execution.caller, execution.user && muted(" for ", execution.user)],
  execution.backend,
  execution.ended && duration(Date.parse(execution.ended) - Date.parse(execution.accepted)),
  execution.used.usd > 0 && money(execution.used.usd),
  ago(execution.accepted),
];

/** @param {AbortSignal} signal */
const summary = (signal) => live(signal, {
  load: async (signal) => {
    const [totals, status] = await Promise.all([call("usage", { filter: { since: since("24h") }, by: ["status"] }, signal),
      call("status", {}, signal)]);
    return { totals, queues: status.queues };
  },
  draw: ({ totals, queues }) => {
    const count = (/** @type {{executions: number}[]} */ groups) => number(groups.reduce((sum, group) => sum + group.executions, 0));
    const link = (/** @type {string} */ status, period = "") => href(["executions"], { status, period });
    return h("div", { class: "tiles" },
      ["running", "held"].map((step) =>
        tile(step === "held" ? "Held for approval" : "Running now", count(queues.filter((queue) => queue.step === step)), link(step))),
      tile("Finished in 24 h", count(totals), link("", "24h")),
      [["denied", "Denied in 24 h"], ["blocked", "Blocked by DLP in 24 h"]].map(([status, title]) =>
        tile(title, count(totals.filter((total) => total.group[0] === status)), link(status, "24h"))));
  },
  every: 4000,
  quiet: true,
}).element;

/** @param {Visit} visit */
export function executionsPage(visit) {
  if (visit.path.length) return executionPage(visit);
  /** Where each older page that has been opened begins. @type {number[]} */
  let cursors = [];
  const turn = (/** @type {number[]} */ to) => {
    cursors = to;
    list.refresh();
  };
  const { form, values } = filters("executions", visit.query, () => turn([]), [
    field("Id", input("id")),
    field("Status", select("status", [["", "Any"], ...statuses.map((status) => [status, words(status)])])),
    field("Tenant", input("tenant")), field("Caller", input("caller")), field("User", input("user")), field("Back end", input("backend")),
    field("Label", input("label", { placeholder: "name=value" })),
    field("Accepted", select("period", [["", "Any time"], ...periodOptions()])),
  ]);
  const following = h("input", { type: "checkbox", checked: true });
  const list = live(visit.signal, {
    load: async (signal) =>
      ({ ...await call("executions", { filter: filterOf(values()), before: cursors.at(-1) }, signal), cursors, asked: values() }),
    paused: () => !following.checked,
    draw: ({ executions, next, asked }) => {
      if (!executions.length && Object.values(asked).some(Boolean)) {
        return card("", "", empty("No execution matches", "A filter matches a whole value. ",
          h("a", { href: href(["executions"]) }, "Clear the filters")));
      }
      if (!executions.length) {
        return card("", "", empty("Nothing has run yet", "Send a request, and it will appear here.",
          h("pre", {}, `curl ${location.origin}/v1/run -d '{"language": "python", "code": "print(6 * 7)"}'`)));
      }
      return [
        card("", "", table(["Status", "Execution", "Gates", "Tenant", "Caller", "Back end", ">Took", ">Cost", ">Accepted"],
          executions.map(row))),
        h("div", { class: "tools" },
          cursors.length > 0 && h("button", { type: "button", id: "newer", click: () => turn(cursors.slice(0, -1)) }, "Newer"),
          next && h("button", { type: "button", id: "older", click: () => turn([...cursors, next]) }, "Older")),
      ];
    },
  });
  return [
    heading("Executions", "Every request, and how far it got through the four gates.", h("label", { class: "switch" }, following, "Live")),
    summary(visit.signal), form, list.element,
  ];
}
