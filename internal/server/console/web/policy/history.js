// The revisions that have been live, and the one in shadow mode.

import { call } from "../api.js";
import { h, href } from "../dom.js";
import { ago, short } from "../format.js";
import { action, badge, card, dialog, notice, table, toast } from "../widgets.js";
import { diffCards } from "./publish.js";

/** @import {Revision} from "../types.js" */

/** @param {Revision} revision @param {() => void} done */
async function rollbackDialog({ digest }, done) {
  const { files } = await call("policy-get", { digest });
  const patches = await call("policy-diff", { files, digest: "live" });
  const trouble = h("div");
  const confirm = action(`Make ${short(digest)} live`, { id: "roll-back", class: "primary" }, trouble, async () => {
    await call("rollback", { kind: "policy", name: "live", digest });
    toast(`${short(digest)} is live`);
    done();
  });
  dialog("Roll the policy back", diffCards(patches.files), h("div", { class: "closing" }, trouble, h("div", {}, confirm)));
}

/** @param {Revision | undefined} shadow @param {boolean} mayChange @param {() => void} done */
export function shadowNotice(shadow, mayChange, done) {
  const trouble = h("div");
  return shadow?.digest && notice("hold",
    h("a", { class: "mono", href: href(["policy", short(shadow.digest)]) }, short(shadow.digest)),
      " is in shadow mode, and decides nothing. ",
    h("a", { href: href(["audit"], { kind: "shadow" }) }, "See where it differs"), " ",
    mayChange && action("End shadow mode", { id: "end-shadow" }, trouble,
      () => call("remove", { kind: "policy", name: "shadow" }).then(done)), trouble);
}

/** @param {Revision[]} revisions newest first @param {boolean} mayChange @param {() => void} done */
export function historyCard(revisions, mayChange, done) {
  const trouble = h("div");
  return card("History", "", trouble, table(["Revision", "Why", "By", ">Published", ">"], revisions.map((revision, i) => [
    [h("a", { class: "row mono", href: href(["policy", short(revision.digest)]) }, short(revision.digest)), " ", i === 0 && badge("live")],
    revision.comment, revision.actor, ago(revision.time),
    mayChange && revision.digest !== revisions[0].digest &&
      action("Roll back…", { class: "quiet rollback" }, trouble, () => rollbackDialog(revision, done)),
  ])));
}
