// The dialog that publishes a draft, after showing what it changes.

import { call } from "../api.js";
import { fill, h } from "../dom.js";
import { short } from "../format.js";
import { action, card, dialog, field, input, notice, problem, toast } from "../widgets.js";
import { Draft } from "./draft.js";
import { checkReport, replay, replayReport } from "./trials.js";

/** @import {Strings} from "../types.js" */

const replayed = 500;

/** @param {Strings} patches */
export const diffCards = (patches) => Object.entries(patches).map(([name, patch]) =>
  card(h("span", { class: "mono" }, name), "", h("div", { class: "diff" }, patch.trimEnd().split("\n").map((line) =>
    h("code", { class: { "+": "good", "-": "bad", "@": "plain" }[line[0]] }, line)))));

/**
 * @param {Draft} draft
 * @param {{goTo: import("./trials.js").GoTo, done: () => void}} page
 */
export async function publishDialog(draft, { goTo, done }) {
  const files = draft.texts();
  const body = h("div", { class: "stack" }, h("p", { class: "loading" }, "Checking the draft, and replaying past executions…"));
  const element = dialog("Publish the policy", body);
  const open = new AbortController();
  element.addEventListener("close", () => open.abort());
  try {
    const checked = await call("policy-check", { files }, open.signal);
    const report = checkReport(checked, (file, line) => {
      element.close();
      goTo(file, line);
    });
    if (checked.mistakes.length) return fill(body, "The draft has mistakes, so it cannot be published.", report);
    const [patches, past] = await Promise.all([call("policy-diff", { files, digest: "live" }, open.signal),
      replay(files, replayed, open.signal)]);

    const comment = input("comment", { maxlength: 200 });
    const trouble = h("div");
    const push = (/** @type {boolean} */ shadow) => async () => {
      const revision = await call("policy-push", { files, shadow, comment: comment.value, replaces: patches.digest });
      if (!shadow) Draft.discard();
      toast(`${short(revision.digest)} is ${shadow ? "in shadow mode" : "live"}`);
      element.close();
      done();
    };
    fill(body,
      patches.digest !== draft.base.digest &&
        notice("bad", `The live policy is ${short(patches.digest)}, and this draft began from ${short(draft.base.digest)}. ` +
          "Publishing undoes what they differ in, as the changes below show."),
      report, h("h3", {}, "Changes to the live policy"), diffCards(patches.files),
        h("h3", {}, "Effect on past executions"), replayReport(past),
      h("div", { class: "closing" },
        field("Why, for the audit log", comment),
        checked.needs_signature && notice("plain", "Only a signed policy can go live here. Put it in shadow mode, then run ",
          h("code", {}, "sluice policy pull DIR shadow"), " and ", h("code", {}, "sluice policy push DIR --key FILE"), "."),
        trouble,
        h("div", { class: "tools" },
          action("Make it live", { id: "go-live", class: "primary", disabled: checked.needs_signature }, trouble, push(false)),
          action("Try it in shadow mode", { id: "go-shadow" }, trouble, push(true)))));
  } catch (error) {
    fill(body, problem(error));
  }
}
