// The executions that wait for a person, and the review of one.

import { call } from "../api.js";
import { h, href } from "../dom.js";
import { ago } from "../format.js";
import { grantFacts, reasonNotices } from "../gates.js";
import { settingsCard, sourceCards } from "../listing.js";
import { live } from "../live.js";
import { action, card, chip, empty, facts, field, heading, muted, notice, padded, table, toast } from "../widgets.js";

/** @import {Reviewed, Session, Visit} from "../types.js" */

/** @param {Reviewed} held @param {Session} session */
function decisionCard({ tenant, id, caller, user, expires }, session) {
  const comment = h("textarea", { name: "comment", rows: 3, maxlength: 1000 });
  const trouble = h("div");
  /** @param {"approve" | "reject"} operation @param {string} done */
  const decide = (operation, done) => async () => {
    await call(operation, { tenant, id, comment: comment.value });
    toast(`${done} ${id}`);
    location.hash = href(["approvals"]);
  };
  const own = [caller, user].includes(session.name.split("+")[0]);
  return card("Decision", ["Expires ", ago(expires)], padded(
    own && notice("plain", "You asked for this execution, so someone else must approve it."),
    field("Comment, for the caller and the audit log", comment), trouble,
    h("div", { class: "tools" },
      action("Approve and run", { id: "approve", class: "primary", disabled: own }, trouble, decide("approve", "Approved")),
      action("Reject", { id: "reject", class: "danger" }, trouble, decide("reject", "Rejected")))));
}

/** @param {Visit} visit */
function reviewPage({ path: [tenant, id], session, signal }) {
  return [
    h("a", { class: "back", href: href(["approvals"]) }, "← All approvals"),
    live(signal, {
      load: (signal) => call("review", { tenant, id }, signal),
      settled: () => true,
      draw: (held) => [
        heading(h("span", { class: "mono" }, held.id),
          ["Sent by ", h("strong", {}, held.caller),
            held.user && [" for ", h("strong", {}, held.user)], " in tenant ", h("strong", {}, held.tenant)]),
        Boolean(held.request.session) &&
          notice("warn", "This is a turn of a session. " +
            "Its code can use the files, variables and processes that earlier turns left, and those are not shown here."),
        reasonNotices("hold", held.result.hold?.reasons), reasonNotices("warn", held.result.warnings),
        h("div", { class: "columns" },
          h("div", { class: "stack" }, sourceCards(held.request, held.result.findings ?? []), settingsCard(held.request)),
          h("div", { class: "stack sticky" },
            held.result.grant && card("If you approve, it gets", "", padded(grantFacts(held.result.grant))),
            held.result.capabilities && card("Analysis", "", padded(facts([["Capabilities", held.result.capabilities.map(chip)]]))),
            decisionCard(held, session))),
      ],
    }).element,
  ];
}

/** @param {Visit} visit */
export function approvalsPage(visit) {
  if (visit.path.length) return reviewPage(visit);
  return [
    heading("Approvals", "Executions that policy holds until a person decides, oldest first."),
    live(visit.signal, {
      load: (signal) => call("approvals", {}, signal),
      draw: (waiting) => card("", "", waiting.length === 0
        ? empty("Nothing is waiting", "Policy holds an execution with a ",
          h("code", {}, "hold"), " rule, or the setting ", h("code", {}, "analysis.hold_severities"), ".")
        : table(["Execution", "Why it is held", "Tenant", "Caller", ">Expires"], waiting.map((held) => [
          h("a", { class: "row mono", href: href(["approvals", held.tenant, held.id]) }, held.id),
          held.reasons?.map((reason) => h("div", {}, reason)), held.tenant,
            [held.caller, held.user && muted(" for ", held.user)], ago(held.expires),
        ]))),
    }).element,
  ];
}
