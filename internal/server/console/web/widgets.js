// The pieces that pages are made of.

import { fill, h, href } from "./dom.js";
import { periods, words } from "./format.js";

/** @import {Attributes, Child} from "./dom.js" */

const tones = {
  good: ["succeeded", "allowed", "up", "live", "passed"],
  bad: ["denied", "blocked", "error", "down", "critical", "high", "block", "invalid"],
  warn: ["failed", "timeout", "out_of_memory", "output_limit", "interrupted", "medium", "redact"],
  hold: ["held", "shadow"],
  busy: ["running", "accepted"],
};

/** Returns the colour of a status, severity or action. @param {string} name */
export const toneOf = (name) => Object.entries(tones).find(([, names]) => names.includes(name))?.[0] ?? "plain";

/** @param {string} name @param {string} [tone] */
export const badge = (name, tone = toneOf(name)) => h("span", { class: `badge ${tone}` }, words(name));

/** @param {Child} text */
export const chip = (text) => h("span", { class: "chip" }, text);

/** @param {Child[]} text */
export const muted = (...text) => h("span", { class: "muted" }, text);

/** @param {string} tone @param {Child[]} content */
export const notice = (tone, ...content) => h("div", { class: `notice ${tone}` }, content);

/** @param {unknown} error @param {string} [more] */
export function problem(error, more = "") {
  const message = error instanceof Error ? error.message : String(error);
  const sentence = message.charAt(0).toUpperCase() + message.slice(1) + (/[.\n]/.test(message) ? "" : ".");
  return h("div", { class: "notice bad problem", role: "alert" }, `${sentence} ${more}`);
}

/** @param {string} title @param {Child[]} advice */
export const empty = (title, ...advice) => h("div", { class: "empty" }, h("strong", {}, title), h("div", {}, advice));

/** @param {Child} title @param {Child} about @param {Child[]} tools */
export const heading = (title, about, ...tools) =>
  h("div", { class: "heading" }, h("div", {}, h("h1", {}, title), h("p", {}, about)), h("div", { class: "tools" }, tools));

/** @param {Child} title @param {Child} aside @param {Child[]} content */
export const card = (title, aside, ...content) =>
  h("section", { class: "card" }, title && h("header", {}, h("h2", {}, title), h("div", { class: "aside" }, aside)), content);

/** @param {Child[]} content */
export const padded = (...content) => h("div", { class: "padded" }, content);

/** Lists names and values, but for those with no value. @param {[string, Child][]} entries */
export const facts = (entries) =>
  h("dl", { class: "facts" }, entries.filter(([, value]) => value).map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]));

/** @param {string} label @param {string} value @param {string} [link] */
export const tile = (label, value, link) => h(link ? "a" : "div", { class: "tile", href: link }, muted(label), h("strong", {}, value));

/**
 * A heading that begins with ">" is that of a column of numbers. A click on a row follows its link of class "row".
 * @param {string[]} headings @param {Child[][]} rows
 */
export function table(headings, rows) {
  const classes = headings.map((title) => title.startsWith(">") && "number");
  /** @param {MouseEvent & {target: Element}} event */
  const click = (event) => {
    const link = event.target.closest("tr")?.querySelector("a.row");
    if (link instanceof HTMLElement && !event.target.closest("a, button") && getSelection()?.isCollapsed) link.click();
  };
  return h("div", { class: "scroll" }, h("table", { click },
    h("thead", {}, h("tr", {}, headings.map((title, i) => h("th", { scope: "col", class: classes[i] }, title.replace(">", ""))))),
    h("tbody", {}, rows.map((row) => h("tr", {}, row.map((cell, i) => h("td", { class: classes[i] }, cell)))))));
}

/** @param {{tenant?: string, id?: string}} execution @param {string} [kind] */
export const executionLink = ({ tenant = "", id = "" }, kind = "row") =>
  h("a", { class: `${kind} mono`, href: href(["executions", tenant, id]) }, id);

/** @param {string} label @param {HTMLElement} control */
export const field = (label, control) => h("label", { class: "field" }, h("span", {}, label), control);

/** @param {string} name @param {Attributes} [attributes] */
export const input = (name, attributes = {}) =>
  h("input", { name, autocomplete: "off", autocapitalize: "off", spellcheck: "false", ...attributes });

/** @param {string} name @param {string[][]} options each a value and its label */
export const select = (name, options) => h("select", { name }, options.map(([value, label]) => h("option", { value }, label)));

export const periodOptions = () =>
  [...periods].map(([name, hours]) => [name, hours === 1 ? "Last hour" : `Last ${name.replace("h", " hours").replace("d", " days")}`]);

/**
 * Makes a form of filters whose values are kept in the address, so that a view can be passed on.
 * @param {string} page @param {URLSearchParams} query @param {() => void} changed @param {HTMLElement[]} fields
 */
export function filters(page, query, changed, fields) {
  const values = () => Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, String(value).trim()]));
  let timer = 0;
  const form = h("form", {
    class: "filters", role: "search",
    submit: (/** @type {Event} */ event) => event.preventDefault(),
    input: () => {
      history.replaceState(null, "", href([page], values()));
      clearTimeout(timer);
      timer = setTimeout(changed, 200);
    },
  }, fields);
  for (const control of form.querySelectorAll("input, select")) {
    if (!(control instanceof HTMLInputElement || control instanceof HTMLSelectElement)) continue;
    const usual = control.value;
    control.value = query.get(control.name) ?? usual;
    control.value ||= usual;
  }
  return { form, values };
}

/**
 * Makes a button that takes no second press while its work is under way, and shows a failure in a given place.
 * @param {string} label @param {Attributes} attributes @param {HTMLElement} place @param {() => Promise<unknown>} work
 */
export function action(label, attributes, place, work) {
  const button = h("button", { type: "button", ...attributes }, label);
  button.addEventListener("click", async () => {
    if (button.ariaBusy) return;
    button.ariaBusy = "true";
    try {
      await work();
    } catch (error) {
      fill(place, problem(error));
    }
    button.ariaBusy = null;
  });
  return button;
}

/** Opens a modal dialog, which goes away when it closes or the page changes. @param {string} title @param {Child[]} content */
export function dialog(title, ...content) {
  /** @type {HTMLDialogElement} */
  const element = h("dialog", { "aria-label": title, close: () => element.remove() },
    h("header", {}, h("h2", {}, title), h("button", { type: "button", class: "quiet", click: () => element.close() }, "Close")),
    h("div", { class: "padded" }, content));
  document.querySelector("main")?.append(element);
  element.showModal();
  return element;
}

/** Says for a few seconds that something is done. @param {string} text */
export function toast(text) {
  const message = h("div", {}, text);
  document.getElementById("toast")?.replaceChildren(message);
  setTimeout(() => message.remove(), 6000);
}
