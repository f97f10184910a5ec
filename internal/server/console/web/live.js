// Keeps part of a page in step with the server, by polling. Each refresh is an ordinary operation under the
// operator's role, so an auditor needs no right to hear the journal. A page can be two seconds behind, and each
// refresh costs a pass over the audit index.

import { fill, h } from "./dom.js";
import { problem } from "./widgets.js";

/** @import {Child} from "./dom.js" */

/**
 * Shows what load returns, and asks again while the tab is visible. The content is
 * drawn again only when the reply changes, and stays while the server is away.
 * @template Data
 * @param {AbortSignal} signal
 * @param {object} source
 * @param {(signal: AbortSignal) => Promise<Data>} source.load
 * @param {(data: Data) => Child} source.draw
 * @param {(data: Data) => boolean} [source.settled] whether it will change no more
 * @param {() => boolean} [source.paused]
 * @param {boolean} [source.quiet] whether to leave it to another part of the page to report a failure
 * @param {number} [source.every] milliseconds
 */
export function live(signal, { load, draw, settled, paused, quiet, every = 2000 }) {
  const trouble = h("div", { class: "trouble" });
  const content = h("div", { class: "stack" }, h("p", { class: "loading" }, "Loading…"));
  let shown = "";
  let asked = new AbortController();
  let timer = 0;

  async function refresh() {
    clearTimeout(timer);
    asked.abort();
    asked = new AbortController();
    const current = AbortSignal.any([signal, asked.signal]);
    try {
      const data = await load(current);
      current.throwIfAborted();
      fill(trouble);
      const text = JSON.stringify(data);
      if (text !== shown) fill(content, draw(data));
      shown = text;
      if (settled?.(data)) return;
    } catch (error) {
      if (current.aborted) return;
      const notice = problem(error, shown ? "What is below may be out of date. Trying again." : "");
      if (!quiet && trouble.textContent !== notice.textContent) fill(trouble, notice);
      if (!shown) fill(content);
    }
    wait();
  }

  function wait() {
    if (!signal.aborted) timer = setTimeout(() => (document.hidden || paused?.() ? wait() : refresh()), every);
  }

  refresh();
  return { element: h("div", {}, trouble, content), refresh };
}
