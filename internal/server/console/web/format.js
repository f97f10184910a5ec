// Numbers, times and names as people read them.

import { h } from "./dom.js";

/** @param {number} n @param {number} [digits] */
export const number = (n, digits = 0) => n.toLocaleString("en-US", { maximumFractionDigits: digits });

/** @param {number} n @param {string} noun */
export const counted = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;

/** @param {number} ms */
export function duration(ms) {
  if (ms < 999.5) return `${number(ms, ms < 10 ? 1 : 0)} ms`;
  if (ms < 60e3) return `${number(ms / 1e3, ms < 10e3 ? 2 : 1)} s`;
  return ms < 3600e3 ? `${number(ms / 60e3, 1)} min` : `${number(ms / 3600e3, 1)} h`;
}

/** @param {number} n */
export function bytes(n) {
  const power = Math.min(Math.floor(Math.log2(Math.max(n, 1)) / 10), 3);
  return `${number(n / 1024 ** power, 1)} ${["B", "KiB", "MiB", "GiB"][power]}`;
}

/** @param {number} usd */
export function money(usd) {
  const digits = usd > 0 && usd < 0.1 ? { maximumSignificantDigits: 2 } : {};
  return usd.toLocaleString("en-US", { style: "currency", currency: "USD", ...digits });
}

/** @param {string} digest */
export const short = (digest) => digest.replace("sha256:", "").slice(0, 12);

/** @param {string} name */
export const words = (name) => name.replaceAll("_", " ");

/** Writes a time in UTC, as the audit log does. @param {string} time */
export const utc = (time) => new Date(time).toISOString().replace("T", " ").replace("Z", "");

/** @param {string} time */
function relative(time) {
  const ahead = (Date.parse(time) - Date.now()) / 1e3;
  /** @type {[number, string][]} */
  const units = [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"]];
  const [size, unit] = units.find(([size]) => Math.abs(ahead) >= size) ?? [1, "s"];
  const span = `${Math.floor(Math.abs(ahead) / size)} ${unit}`;
  if (Math.abs(ahead) < 5) return "just now";
  return ahead > 0 ? `in ${span}` : `${span} ago`;
}

/** Shows how long ago a time was, or how soon it is, and keeps that current. @param {string} time */
export const ago = (time) => h("time", { datetime: time, title: `${utc(time)} UTC` }, relative(time));

setInterval(() => {
  for (const element of document.querySelectorAll("time")) element.textContent = relative(element.dateTime);
}, 5000);

/** The periods that a page can look back over, in hours. */
export const periods = new Map([["1h", 1], ["24h", 24], ["7d", 7 * 24], ["30d", 30 * 24], ["90d", 90 * 24]]);

/** Returns when a period began, or undefined for all time. @param {string} period */
export function since(period) {
  const hours = periods.get(period);
  return hours ? new Date(Date.now() - hours * 3600e3).toISOString() : undefined;
}
