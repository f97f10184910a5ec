// One execution. An auditor sees what the audit log holds, and an admin its content too.

import { call, Failure } from "../api.js";
import { h, href } from "../dom.js";
import { ago, bytes, duration, money, number, short, utc, words } from "../format.js";
import { gatePath, grantFacts, reasonNotices } from "../gates.js";
import { findingRow, listing, settingsCard, sourceCards } from "../listing.js";
import { live } from "../live.js";
import { badge, card, chip, empty, facts, heading, muted, notice, padded, table, toneOf } from "../widgets.js";

/** @import {AuditRecord, Execution, Inspected, Result, Visit} from "../types.js" */

const mostRecords = 300;

/** @param {Visit} visit @param {AbortSignal} signal */
async function load({ path: [tenant, id = "?"], session }, signal) {
  const execution = (await call("executions", { filter: { tenant, id }, limit: 1 }, signal)).executions.at(0);
  if (!execution) return null;
  /** @type {Inspected | undefined} */
  const content = session.role !== "admin" ? undefined : await call("inspect", { tenant, id }, signal).catch((error) => {
    if (error instanceof Failure && error.code === "not_found") return undefined;
    throw error;
  });
  const own = { tenant, id, since: execution.accepted };
  const { records, more } = await call("audit-search", { ...own, forward: true, limit: mostRecords }, signal);
  if (more) { // Calls fill the middle, and the ending comes after them.
    const { records: last } = await call("audit-search", { ...own, limit: 20 }, signal);
    records.push(...last.filter((record) => record.seq > (records.at(-1)?.seq ?? 0)));
  }
  return { execution, content, records, more };
}

/** @param {AuditRecord[]} records @param {boolean} more */
function callsCard(records, more) {
  const ended = new Set(records.filter((record) => record.kind === "call").map((record) => record.details?.call));
  const calls = records.filter(({ kind, details }) => kind === "call" || (kind === "call-start" && !ended.has(details?.call)));
  const rows = calls.map(({ outcome = "started", details: call = {} }) => [
    badge(outcome),
    [
      h("span", { class: "mono" }, call.method, " ",
        call.repository ?? [call.host, call.port && call.port !== "443" && `:${call.port}`, call.path], " ", call.ref),
      call.uninspected && badge("not inspected", "warn"), call.reason && h("div", { class: "muted" }, call.reason),
    ],
    call.kind, call.status, bytes(Number(call.bytes_sent ?? 0)), bytes(Number(call.bytes_received ?? 0)),
  ]);
  return rows.length > 0 && card("Outbound calls", more ? "Some are left out. The audit log has them all." : "",
    table(["Decision", "To", "Kind", ">Status", ">Sent", ">Received"], rows));
}

/** @param {Result} result */
function releaseCard({ redactions = [], reported = [] }) {
  const rows = [...redactions, ...reported].map((found) =>
    [badge(found.action ?? ""), [found.class, h("div", { class: "muted" }, found.place)], number(found.count)]);
  return rows.length > 0 && card("Found by DLP", "", table(["Action", "What and where", ">Count"], rows));
}

/**
 * @param {Result} result
 * @param {string} [input]
 */
function outputCards(result, input) {
  const aside = result.truncated ? "As released by DLP, and cut short" : "As released by DLP";
  const texts = [
    ["Live input", input], ["Output", result.stdout], ["End of the output", result.stdout_tail],
      ["Errors", result.stderr], ["End of the errors", result.stderr_tail],
    ["Diff", result.repo?.diff], ["Withheld from the diff", result.repo?.diff_withheld],
    ...(result.displays ?? []).map(({ data = {}, objects = {} }) =>
      ["Display", data["text/plain"] ?? Object.keys({ ...data, ...objects }).join(", ")]),
  ];
  return [
    texts.map(([title, text]) => text && card(title, aside, listing(text, { output: true }))),
    result.artifacts && card("Artifacts", "", table(["Path", "SHA-256", ">Size"], result.artifacts.map((artifact) => [
      [h("span", { class: "mono" }, artifact.path), " ",
        artifact.uninspected && badge("not inspected", "warn"), artifact.masked && badge("masked", "warn"),
        artifact.withheld && h("div", { class: "muted" }, "Withheld: ", artifact.withheld)],
      h("code", { title: artifact.sha256 }, short(artifact.sha256 ?? "")), bytes(artifact.size),
    ]))),
  ];
}

/** @param {Execution} execution @param {Result} result @param {AuditRecord[]} records */
function sideCards(execution, result, records) {
  const { used } = execution;
  const revision = records.find((record) => record.policy_revision)?.policy_revision;
  return [
    releaseCard(result),
    card("Details", "", padded(facts([
      ["Accepted", `${utc(execution.accepted).slice(0, 19)} UTC`],
      ["Labels", execution.labels && Object.entries(execution.labels).map(([name, value]) => chip(`${name}=${value}`))],
      ["Session", result.session && `${result.session}, turn ${result.turn}`],
      ["Policy", revision && h("a", { class: "mono", href: href(["policy", short(revision)]) }, short(revision))],
      ["Capabilities", result.capabilities?.map(chip)],
      ["Passed over", result.attempts?.filter((attempt) => attempt.outcome !== "started").map((attempt) =>
        `${attempt.backend}: ${attempt.message ?? attempt.outcome}`).join("; ")],
      ["CPU time", used.wall_seconds > 0 && duration(used.cpu_seconds * 1e3)],
      ["Peak memory", result.usage?.peak_memory_bytes && bytes(result.usage.peak_memory_bytes)],
      ["Cost", used.usd > 0 && money(used.usd)],
      ["Limits by", result.soft_limits && "rlimits and a watchdog"],
      ["Commit", result.repo?.commit && h("code", {}, short(result.repo.commit))],
      ["Pull request", result.repo?.pull_request_url],
    ]))),
    result.grant && card("Grant", "", padded(grantFacts(result.grant))),
    card("Audit trail", h("a", { href: href(["audit"], { tenant: execution.tenant, id: execution.id }) }, "All records"),
      h("ol", { class: "trail" }, records.filter((record) => !record.kind.startsWith("call")).slice(0, 30).map((record) =>
        h("li", {}, h("span", {}, h("strong", {}, record.kind), " ", record.outcome !== "accepted" && words(record.outcome ?? ""),
          record.actor && muted(" by ", record.actor)), muted(utc(record.time).slice(11)))))),
  ];
}

/** @param {Visit} visit @param {NonNullable<Awaited<ReturnType<typeof load>>>} loaded */
function draw({ session }, { execution, content, records, more }) {
  const parts = [...records.map((record) => record.result), content?.result];
  /** An erased result has empty lists where the audit log still has facts. @type {Result} */
  const result = Object.fromEntries(parts.flatMap((part) =>
    Object.entries(part ?? {})).filter(([, value]) => !Array.isArray(value) || value.length));
  const { findings = [], hold } = result;
  const why = session.role === "admin" ? content?.missing ?? "The request and its output are no longer kept."
    : "Code and output are shown to the role admin only.";
  return [
    heading([h("span", { class: "mono" }, execution.id), badge(execution.status)],
      ["Sent by ", h("strong", {}, execution.caller), execution.user && [" for ", h("strong", {}, execution.user)],
        " in tenant ", h("strong", {}, execution.tenant), ", ", ago(execution.accepted)],
      execution.status === "held" && session.role === "admin" &&
        h("a", { class: "button primary", href: href(["approvals", execution.tenant, execution.id]) }, "Review")),
    gatePath(execution, result, records),
    reasonNotices(execution.status === "succeeded" ? "warn" : toneOf(execution.status), result.reasons),
    reasonNotices("hold", hold?.reasons), reasonNotices("warn", result.warnings),
    hold?.approved_by && notice("good", `Approved by ${hold.approved_by}`, hold.comment && `: ${hold.comment}`),
    result.uninspected_egress && notice("warn", "Some traffic left through a tunnel that DLP could not read."),
    result.purged && notice("plain", "The output has been erased."),
    h("div", { class: "columns" },
      h("div", { class: "stack" },
        content?.request ? sourceCards(content.request, findings)
          : card("Findings", "", padded(muted(why), findings.map((finding) => findingRow(finding)))),
        outputCards(result, content?.input), callsCard(records, more), content?.request && settingsCard(content.request)),
      h("div", { class: "stack" }, sideCards(execution, result, records))),
  ];
}

/** @param {Visit} visit */
export function executionPage(visit) {
  return live(visit.signal, {
    load: (signal) => load(visit, signal),
    settled: (loaded) => Boolean(loaded?.execution.ended),
    draw: (loaded) => (loaded ? draw(visit, loaded) : card("", "", empty("There is no such execution",
      "It may have passed out of the audit log. ", h("a", { href: href(["executions"]) }, "See all executions")))),
  }).element;
}
