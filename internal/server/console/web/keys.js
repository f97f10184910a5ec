// The keyboard's shortcuts. None of them decides or changes anything.

import { h } from "./dom.js";
import { dialog, table } from "./widgets.js";

export function listKeys() {
  dialog("Keys", table(["Key", "Does"], [
    ["1 to 6", "Opens a page"],
    ["/", "Goes to the filters"],
    ["j, k", "Goes to the next or previous row, which Enter opens"],
    ["← →", "Reads a chart, bar by bar"],
    ["Ctrl+Enter", "Checks the policy in the editor"],
    ["Esc, then Tab", "Leaves the editor, where Tab indents"],
    ["?", "Shows this list"],
  ].map(([key, does]) => [h("kbd", {}, key), does])));
}

/** @param {string} selector */
const all = (selector) => [...document.querySelectorAll(selector)].filter((element) => element instanceof HTMLElement);

/** @param {number} step */
function moveRow(step) {
  const rows = all("main a.row");
  rows[Math.max(0, rows.findIndex((row) => row === document.activeElement) + step)]?.focus();
}

export function watchKeys() {
  addEventListener("keydown", (event) => {
    const typing = event.target instanceof Element && event.target.closest("input, textarea, select, dialog");
    if (typing || event.ctrlKey || event.metaKey || event.altKey || !document.querySelector(".top")) return;
    if (/^[1-9]$/.test(event.key)) all(".top nav a")[Number(event.key) - 1]?.click();
    else if (event.key === "/") all(".filters input")[0]?.focus();
    else if (event.key === "j") moveRow(1);
    else if (event.key === "k") moveRow(-1);
    else if (event.key === "?") listKeys();
    else return;
    event.preventDefault();
  });
}
