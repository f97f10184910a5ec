// What finished executions used and cost.

import { call } from "../api.js";
import { barChart } from "../chart.js";
import { h, styled } from "../dom.js";
import { duration, money, number, periods, words } from "../format.js";
import { live } from "../live.js";
import { card, empty, field, filters, heading, input, periodOptions, select, table, tile } from "../widgets.js";

/** @import {Total, Visit} from "../types.js" */
/** @typedef {"executions" | "usd" | "cpu_seconds" | "memory_gb_seconds"} Measure */

const groupings = [["status", "Status"], ["tenant", "Tenant"], ["caller", "Caller"], ["user", "User"], ["backend", "Back end"]];
const mostSeries = 6;
const mostRows = 100;

/** Returns the hours or days of a period, in UTC and as the server names them. @param {string} period */
function bucketsOf(period) {
  const hours = periods.get(period) ?? 24;
  const [unit, size, length] = hours <= 24 ? ["hour", 1, 13] : ["day", 24, 10];
  const last = Math.floor(Date.now() / (size * 3600e3));
  const starts = Array.from({ length: hours / size }, (_, i) => new Date((last + 1 - hours / size + i) * size * 3600e3).toISOString());
  return { unit, since: starts[0], keys: starts.map((start) => start.slice(0, length)) };
}

/** @param {Total[]} totals @param {Measure} measure */
const sum = (totals, measure) => totals.reduce((all, total) => all + total[measure], 0);

/** @param {number} seconds */
const cpu = (seconds) => duration(seconds * 1e3);

/** @param {{totals: Total[], keys: string[], by: string}} loaded */
function draw({ totals, keys, by }) {
  if (!totals.length) return card("", "", empty("Nothing finished in this period", "An execution is counted when it ends."));
  const groups = [...Map.groupBy(totals, (total) => total.group[1])].sort(([, a], [, b]) => sum(b, "executions") - sum(a, "executions"));
  const nameOf = (/** @type {string} */ name) => (by === "status" ? words(name) : name || "(none)");
  const statusColours = new Map([["succeeded", "good"], ["denied", "bad"], ["failed", "warn"]]);
  const drawn = groups.slice(0, mostSeries).map(([name, own], i) =>
    ({ name: nameOf(name), colour: (by === "status" && statusColours.get(name)) || `series-${i}`, own }));
  if (groups.length > mostSeries) drawn.push({ name: "(others)",
    colour: "plain", own: groups.slice(mostSeries).flatMap(([, own]) => own) });
  const labels = keys.map((key) => (key.includes("T") ? `${key.slice(11)}:00 UTC` : key));
  /** @param {string} title @param {Measure} measure @param {(n: number) => string} format */
  const chart = (title, measure, format) => barChart(title, labels, drawn.map(({ name, colour, own }) => {
    const byKey = Map.groupBy(own, (total) => total.group[0]);
    return { name, colour, values: keys.map((key) => sum(byKey.get(key) ?? [], measure)) };
  }), format);
  const title = groupings.find(([name]) => name === by)?.[1] ?? by;
  return [
    h("div", { class: "tiles" },
      tile("Executions", number(sum(totals, "executions"))), tile("Cost", money(sum(totals, "usd"))),
      tile("CPU time", cpu(sum(totals, "cpu_seconds"))), tile("Memory granted", `${number(sum(totals, "memory_gb_seconds"), 1)} GB·s`)),
    chart("Executions", "executions", number),
    h("div", { class: "halves" },
      sum(totals, "usd") > 0 ? chart("Cost", "usd", money)
        : card("Cost", "", empty("Nothing has a cost", "Give each back end its ", h("code", {}, "prices"), " in the configuration.")),
      chart("CPU time", "cpu_seconds", cpu)),
    card(`By ${title.toLowerCase()}`, groups.length > mostRows && `The first ${mostRows} of ${number(groups.length)}`,
      table([title, "", ">Executions", ">CPU time", ">GB·s", ">Cost"], groups.slice(0, mostRows).map(([name, own]) => [
        nameOf(name), styled(h("span", { class: "meter" }), "--share", sum(own, "executions") / sum(groups[0][1], "executions")),
        number(sum(own, "executions")), cpu(sum(own, "cpu_seconds")), number(sum(own, "memory_gb_seconds"), 1), money(sum(own, "usd")),
      ]))),
  ];
}

/** @param {Visit} visit */
export function usagePage({ query, signal }) {
  const { form, values } = filters("usage", query, () => usage.refresh(), [
    field("Period", select("period", periodOptions().slice(1))), field("Group by", select("by", groupings)),
    field("Tenant", input("tenant")), field("Caller", input("caller")),
  ]);
  const usage = live(signal, {
    load: async (signal) => {
      const { period, by, ...exact } = values();
      const { unit, since, keys } = bucketsOf(period);
      return { totals: await call("usage", { filter: { ...exact, since }, by: [unit, by] }, signal), keys, by };
    },
    draw,
    every: 15000,
  });
  return [heading("Usage and cost", "Finished executions, counted when they ended."), form, usage.element];
}
