// A search of the audit log.

import { call } from "../api.js";
import { h } from "../dom.js";
import { since, utc } from "../format.js";
import { live } from "../live.js";
import { badge, card, chip, empty, executionLink, field, filters, heading,
  input, muted, periodOptions, select, table } from "../widgets.js";

/** @import {AuditRecord, Visit} from "../types.js" */

const limit = 200;

/** @param {AuditRecord} record */
const row = (record) => [
  h("span", { class: "nowrap" }, utc(record.time)),
  h("span", { class: "nowrap" }, record.kind),
  record.outcome === "accepted" ? h("span", { class: "muted nowrap" }, `on to ${record.next}`) : record.outcome && badge(record.outcome),
  record.tenant, record.id && executionLink(record), record.actor,
  [
    [...record.result?.reasons ?? [], ...record.result?.hold?.reasons ?? []].map((reason) => h("div", {}, reason.message)),
    Object.entries(record.details ?? {}).map(([name, value]) => chip([muted(name, " "), value.replace(/^sha256:(\w{12})\w{52}$/, "$1")])),
  ],
];

/** @param {Visit} visit */
export function auditPage({ query, signal }) {
  const { form, values } = filters("audit", query, () => found.refresh(), [
    field("Execution", input("id")), field("Kind", input("kind", { placeholder: "such as call" })), field("Outcome", input("outcome")),
    field("Tenant", input("tenant")), field("Actor", input("actor")),
      field("When", select("period", [["", "Any time"], ...periodOptions()])),
  ]);
  const found = live(signal, {
    load: (signal) => {
      const { period, ...exact } = values();
      return call("audit-search", { ...exact, since: since(period), limit }, signal);
    },
    draw: ({ records, more }) => [
      card("", "", records.length === 0
        ? empty("No record matches", "A filter matches a whole value.")
        : table(["Time (UTC)", "Kind", "Outcome", "Tenant", "Execution", "Actor", "Details"], records.toReversed().map(row))),
      more && muted("These are the newest matches. Narrow the search, or take the whole signed log with ",
        h("code", {}, "sluice audit export"), "."),
    ],
    every: 5000,
  });
  return [heading("Audit log", "Every decision, newest first. A record holds no code, output or secret."), form, found.element];
}
