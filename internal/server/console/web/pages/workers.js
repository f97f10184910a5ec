// The workers, what waits for them, and the revisions in force.

import { call } from "../api.js";
import { h, href, styled } from "../dom.js";
import { ago, number, short } from "../format.js";
import { live } from "../live.js";
import { badge, card, empty, facts, heading, muted, padded, table } from "../widgets.js";

/** @import {Backend, Status, Visit} from "../types.js" */

/** @param {boolean} up whether its worker is @param {Backend} backend */
function stateOf(up, backend) {
  if (!up) return badge("down");
  if (!backend.up) return badge("draining", "warn");
  return backend.trouble ? badge(backend.trouble, "warn") : badge("up");
}

/** @param {Status["workers"]} workers */
function workersCard(workers) {
  const rows = workers.flatMap((worker) => (worker.backends ?? []).map((backend) => [
    stateOf(worker.up, backend), worker.name, [backend.name, backend.region && muted(" in ", backend.region)],
    [backend.isolation, backend.soft_limits && muted(", soft limits")], backend.runtime, ago(worker.started),
  ]));
  return card("Workers", `${workers.filter((worker) => worker.up).length} of ${workers.length} up`, rows.length
    ? table(["State", "Worker", "Back end", "Isolation", "Runtime", ">Started"], rows)
    : empty("No worker has announced itself", "Nothing can run until one starts: ", h("code", {}, "sluice serve --stages dispatch")));
}

/** @param {Status["queues"]} queues */
function queuesCard(queues) {
  const most = Math.max(...queues.map((queue) => queue.executions));
  return card("Queues", "Executions with no final result", queues.length
    ? table(["Tenant", "Step", "", ">Executions"], queues.map(({ tenant, step, executions }) => [
      h("a", { class: "row", href: href(["executions"], { tenant, status: ["held", "running"].includes(step) ? step : "accepted" }) },
        tenant),
      step, styled(h("span", { class: "meter" }), "--share", executions / most), number(executions),
    ]))
    : empty("The queues are empty", "Nothing is waiting or running."));
}

/** @param {string | undefined} digest */
const policyLink = (digest) => digest && h("a", { class: "mono", href: href(["policy", short(digest)]) }, short(digest));

/** @param {Visit} visit */
export const workersPage = ({ signal }) => [
  heading("Workers and queues", "What can run code, and what is waiting for it."),
  live(signal, {
    load: (signal) => call("status", {}, signal),
    draw: (status) => [
      workersCard(status.workers),
      h("div", { class: "columns" }, queuesCard(status.queues), card("In force", "", padded(facts([
        ["Policy", policyLink(status.policy)], ["Shadow policy", policyLink(status.shadow)],
        ["Plugins", Object.keys(status.plugins).length ? Object.entries(status.plugins).map(([name, digest]) =>
          h("div", {}, name, " ", h("code", {}, short(digest)))) : "the built-in ones"],
        ["Audit key", h("code", {}, status.audit_key)],
      ])))),
    ],
  }).element,
];
