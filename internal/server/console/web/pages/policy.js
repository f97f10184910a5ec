// The policy: an editor for an admin, and a reader for an auditor or for a past revision.

import { call } from "../api.js";
import { fill, h, href } from "../dom.js";
import { counted, short } from "../format.js";
import { live } from "../live.js";
import { Draft } from "../policy/draft.js";
import { createEditor } from "../policy/editor.js";
import { historyCard, shadowNotice } from "../policy/history.js";
import { publishDialog } from "../policy/publish.js";
import { trialsCard } from "../policy/trials.js";
import { dialog, field, heading, input, muted, notice, problem } from "../widgets.js";

/** @import {Bundle, Revision, Visit} from "../types.js" */

const reload = () => dispatchEvent(new Event("hashchange"));

/** @param {string} question @param {string} answer @param {() => void} act */
function confirm(question, answer, act) {
  const element = dialog(question, h("div", {}, h("button", {
    type: "button", class: "danger", id: "confirm",
    click: () => {
      element.close();
      act();
    },
  }, answer)));
}

/** @param {Draft} draft @param {(name: string) => void} made */
function newFileDialog(draft, made) {
  const name = input("file", { placeholder: "team.rego", required: true, autofocus: true });
  const trouble = h("div");
  /** @param {Event} event */
  function submit(event) {
    event.preventDefault();
    if (!/^(\w[\w-]*\/)*(\w[\w-]*\.rego|data\.(yaml|json))$/.test(name.value)) return fill(trouble,
      problem("Name it NAME.rego, data.yaml or data.json, in a folder if you like."));
    if (draft.files.has(name.value)) return fill(trouble, problem("That file exists already."));
    draft.set(name.value, name.value.endsWith(".rego") ? "package sluice.admission\n\n" : "");
    element.close();
    made(name.value);
  }
  const element = dialog("New file",
    h("form", { class: "stack", submit }, field("Name", name), trouble, h("div", {}, h("button", { class: "primary" }, "Add"))));
}

/** The list of files beside the editor. @param {Draft} draft @param {boolean} editable */
function workbench(draft, editable) {
  const list = h("div", { class: "files" });
  const title = h("h2", { class: "mono" });
  let current = "";
  const editor = createEditor({ readOnly: !editable, edited: (text) => draft.set(current, text) });
  const first = () => (draft.files.has("data.yaml") ? "data.yaml" : [...draft.files.keys()][0]);

  function drawList() {
    const changed = draft.changed();
    fill(list, [...draft.files.keys()].sort().map((name) =>
      h("button", { type: "button", id: `file-${name}`, "aria-current": name === current && "true", click: () => goTo(name) },
        name, changed.includes(name) && h("i", { role: "img", "aria-label": "edited", title: "Edited" }))));
  }
  /** @param {string} name @param {number} [line] */
  function goTo(name, line) {
    const text = draft.files.get(name);
    if (text === undefined) return;
    current = name;
    fill(title, name);
    editor.open(name, text, line);
    drawList();
  }
  const remove = () => draft.files.size > 1 && confirm(`Delete ${current} from the draft?`, "Delete", () => {
    draft.set(current, undefined);
    goTo(first());
  });
  draft.addEventListener("change", drawList);
  goTo(first());
  const tools = editable && [
    h("button", { type: "button", class: "quiet", id: "new-file", click: () => newFileDialog(draft, (name) => goTo(name, 3)) }, "New file"),
    h("button", { type: "button", class: "quiet", id: "delete-file", click: remove }, "Delete"),
  ];
  return { goTo, element: h("section", { class: "card bench" }, list,
    h("div", {}, h("header", {}, title, h("div", { class: "aside" }, tools)), editor.element)) };
}

/** @param {Visit} visit @param {{bundle: Bundle, histories: Record<string, Revision[] | undefined>}} loaded */
function draw({ session, path, signal }, { bundle, histories }) {
  const admin = session.role === "admin";
  const editable = admin && !path.length;
  const draft = editable ? Draft.resume(bundle) : new Draft(bundle);
  const revisions = histories.live ?? [];
  const { goTo, element } = workbench(draft, editable);
  const tools = h("div", { class: "tools" });
  function drawTools() {
    const changed = draft.changed().length;
    const discard = () => confirm("Discard every edit in this draft?", "Discard", () => {
      Draft.discard();
      reload();
    });
    fill(tools, muted(changed ? `${counted(changed, "file")} changed` : "No changes"),
      h("button", { type: "button", id: "discard", disabled: !changed, click: discard }, "Discard"),
      h("button", { type: "button", id: "publish", class: "primary", disabled: !changed,
        click: () => publishDialog(draft, { goTo, done: reload }) }, "Review and publish…"));
  }
  draft.addEventListener("change", drawTools);
  drawTools();
  const revision = h("code", { title: bundle.digest }, short(bundle.digest));
  return [
    heading("Policy", ["Revision ", revision, bundle.digest === revisions[0]?.digest ? " is live." : " is not live."],
      editable ? tools : path.length > 0 &&
        h("a", { class: "button", href: href(["policy"]) }, admin ? "Edit the live policy" : "See the live policy")),
    editable && draft.base.digest !== bundle.digest &&
      notice("warn", `The live policy has changed since this draft began from ${short(draft.base.digest)}.`),
    editable && revisions[0]?.comment === "from the policy folder" &&
      notice("plain", "The live policy came from the server's policy folder. " +
        "An edit there, or a restart, replaces what is published here."),
    shadowNotice(histories.shadow?.[0], admin, reload),
    editable ? h("div", { class: "columns" }, element, trialsCard(draft, goTo, signal)) : element,
    historyCard(revisions, admin, reload),
  ];
}

/** @param {Visit} visit */
export const policyPage = (visit) => live(visit.signal, {
  load: async (signal) => {
    const [bundle, histories] = await Promise.all([call("policy-get", { digest: visit.path[0] ?? "live" }, signal),
      call("list", { kind: "policy" }, signal)]);
    return { bundle, histories };
  },
  settled: () => true,
  draw: (loaded) => draw(visit, loaded),
}).element;
