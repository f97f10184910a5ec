// A text area over a coloured copy of its text.

import { fill, h, hiddenIn } from "../dom.js";
import { notice } from "../widgets.js";

const tokens = /("(?:[^"\\]|\\.)*"|`[^`]*`)|((?<!\S)#.*)|\b(package|import|default|if|else|contains|some|every|in|not|with|as|true|false|null)\b|(^\s*[\w-]+(?=:(?:\s|$)))/g;

/** Draws a line with the widths that the text area gives it, so hidden characters stay as they are. @param {string} text */
function colour(text) {
  const line = h("div", { class: "line" });
  let done = 0;
  for (const match of text.matchAll(tokens)) {
    const token = h("span", { class: ["string", "comment", "keyword", "key"][match.slice(1).findIndex(Boolean)] });
    token.textContent = match[0];
    line.append(text.slice(done, match.index), token);
    done = match.index + match[0].length;
  }
  line.append(text.slice(done));
  return line;
}

/** @param {Event} event @param {string} text */
function typeInstead(event, text) {
  event.preventDefault();
  document.execCommand("insertText", false, text); // Unlike setRangeText, it can be undone.
}

/**
 * @param {object} options
 * @param {boolean} options.readOnly
 * @param {(text: string) => void} options.edited
 */
export function createEditor({ readOnly, edited }) {
  const copy = h("div", { class: "copy", "aria-hidden": "true" });
  const warning = h("div");
  const area = h("textarea", { id: "editor", wrap: "off", spellcheck: "false", autocapitalize: "off", readonly: readOnly });
  const view = h("div", { class: "editor" }, h("div", {}, copy, area));
  /** @type {string[]} */
  let drawn = [];
  let indent = "\t";
  let leaving = false;

  /** Draws again the lines between the first and the last that changed. */
  function draw() {
    const lines = area.value.split("\n");
    let [first, same] = [0, 0];
    const shared = Math.min(lines.length, drawn.length);
    while (first < shared && lines[first] === drawn[first]) first++;
    while (first + same < shared && lines.at(-1 - same) === drawn.at(-1 - same)) same++;
    for (const stale of [...copy.children].slice(first, drawn.length - same)) stale.remove();
    const after = copy.children.item(first);
    for (const text of lines.slice(first, lines.length - same)) copy.insertBefore(colour(text), after);
    drawn = lines;
    const hidden = hiddenIn(area.value);
    fill(warning, hidden.length > 0 && notice("warn", `This file has characters that do not show here: ${hidden.join(", ")}.`));
  }

  area.addEventListener("input", () => {
    draw();
    edited(area.value);
  });
  area.addEventListener("keydown", (event) => {
    if (event.key === "Tab" && !event.shiftKey && !leaving && !readOnly) typeInstead(event, indent);
    leaving = event.key === "Escape";
  });
  area.addEventListener("beforeinput", (event) => {
    if (event.inputType !== "insertLineBreak") return;
    const line = area.value.slice(0, area.selectionStart).split("\n").at(-1) ?? "";
    typeInstead(event, `\n${/^[\t ]*/.exec(line)?.[0]}`);
  });

  return {
    element: [warning, view],
    /** @param {string} name @param {string} text @param {number} [line] one to go to */
    open(name, text, line) {
      indent = name.endsWith(".rego") ? "\t" : "  ";
      area.ariaLabel = name;
      if (area.value !== text) area.value = text;
      draw();
      view.scrollTo(0, 0);
      copy.querySelector(".flagged")?.classList.remove("flagged");
      const target = line && copy.children.item(Math.min(line, drawn.length) - 1);
      const at = line ? drawn.slice(0, line - 1).reduce((length, before) => length + before.length + 1, 0) : 0;
      area.setSelectionRange(at, at);
      if (!(target instanceof HTMLElement)) return;
      target.classList.add("flagged");
      area.focus({ preventScroll: true });
      view.scrollTo(0, target.offsetTop - view.clientHeight / 2);
    },
  };
}
