// A chart of stacked bars, made of plain elements.

import { fill, h, styled } from "./dom.js";
import { card, muted } from "./widgets.js";

/** @typedef {{name: string, colour: string, values: number[]}} Series */

/** Returns a round number at or above n, which halves cleanly. @param {number} n */
function ceiling(n) {
  const unit = 10 ** Math.floor(Math.log10(n));
  return unit * ([2, 4, 6, 8, 10].find((step) => step * unit >= n) ?? 10);
}

/**
 * The pointer and the arrow keys both read out a bar.
 * @param {string} title @param {string[]} labels one for each bar @param {Series[]} series @param {(n: number) => string} format
 */
export function barChart(title, labels, series, format) {
  const totals = labels.map((_, i) => series.reduce((sum, one) => sum + one.values[i], 0));
  const top = ceiling(Math.max(...totals) || 1);
  const reading = h("div", { class: "legend", "aria-live": "polite" });
  const when = muted();
  let at = -1;
  /** @param {number} i a bar, or -1 for the whole period */
  function read(i) {
    at = i;
    bars.forEach((bar, j) => bar.classList.toggle("read", j === i));
    fill(when, labels[i] ?? "The whole period");
    fill(reading, series.map(({ name, colour, values }) =>
      h("span", {}, h("i", { class: colour }), name, " ", muted(format(values[i] ?? values.reduce((sum, n) => sum + n, 0))))));
  }
  const bars = labels.map((_, i) => h("div", { class: "bar", pointerenter: () => read(i) },
    series.map(({ colour, values }) => values[i] > 0 && styled(h("i", { class: colour }), "height", `${(100 * values[i]) / top}%`))));
  /** @param {KeyboardEvent} event */
  function keydown(event) {
    const to = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: bars.length - 1 }[event.key];
    if (to === undefined) return;
    event.preventDefault();
    read(Math.min(Math.max(to, 0), bars.length - 1));
  }
  read(-1);
  return card(title, when, h("div", { class: "chart" },
    h("div", { class: "axis" }, [top, top / 2, 0].map((n) => h("span", {}, format(n)))),
    h("div", {
      class: "bars", id: `chart-${title.replaceAll(" ", "-")}`, tabindex: 0,
        role: "group", "aria-label": `${title}. The arrow keys read each bar.`,
      keydown, focus: () => read(bars.length - 1), blur: () => read(-1), pointerleave: () => read(-1),
    }, bars),
    h("div", { class: "dates" }, [0, labels.length >> 1, labels.length - 1].map((i) => h("span", {}, labels[i]))),
    reading));
}
