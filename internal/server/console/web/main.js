// Signs in, and shows the page that the address names.

import { call, hasToken, sessionEvents, signIn, signOut } from "./api.js";
import { fill, h, href } from "./dom.js";
import { listKeys, watchKeys } from "./keys.js";
import { live } from "./live.js";
import { approvalsPage } from "./pages/approvals.js";
import { auditPage } from "./pages/audit.js";
import { executionsPage } from "./pages/executions.js";
import { policyPage } from "./pages/policy.js";
import { signInPage } from "./pages/signin.js";
import { usagePage } from "./pages/usage.js";
import { workersPage } from "./pages/workers.js";
import { empty } from "./widgets.js";

/** @import {Session, Visit} from "./types.js" */

/** @type {{name: string, title: string, role: string, draw: (visit: Visit) => import("./dom.js").Child}[]} */
const pages = [
  { name: "executions", title: "Executions", role: "auditor", draw: executionsPage },
  { name: "approvals", title: "Approvals", role: "approver", draw: approvalsPage },
  { name: "policy", title: "Policy", role: "auditor", draw: policyPage },
  { name: "usage", title: "Usage", role: "auditor", draw: usagePage },
  { name: "audit", title: "Audit log", role: "auditor", draw: auditPage },
  { name: "workers", title: "Workers", role: "auditor", draw: workersPage },
];

const app = document.getElementById("app") ?? document.body;
/** @type {Session | undefined} */
let session;
let visit = new AbortController();

/** @param {unknown} [error] why the operator has to sign in */
function show(error) {
  visit.abort();
  visit = new AbortController();
  if (!session) {
    document.title = "Sign in · Sluice";
    fill(app, signInPage(error, (began) => {
      session = began;
      show();
    }));
    app.querySelector("input")?.focus();
    return;
  }
  const { role } = session;
  const offered = pages.filter((page) => role === "admin" || role === page.role);
  const [, where = "", search = ""] = /^#\/([^?]*)\??(.*)/.exec(location.hash) ?? [];
  const [name, ...path] = where.split("/"); // No name of a tenant or an execution needs escaping.
  const page = name ? pages.find((page) => page.name === name) : offered[0];
  const main = h("main", { tabindex: -1 });
  if (page && offered.includes(page)) {
    fill(main, page.draw({ session, path, query: new URLSearchParams(search), signal: visit.signal }));
  } else {
    const home = h("a", { href: href([offered[0].name]) }, `Go to ${offered[0].title}`);
    fill(main, page ? empty(`The role ${role} cannot open ${page.title}`, home) : empty("There is no such page", home));
  }
  document.title = [path.at(-1), page?.title, "Sluice"].filter(Boolean).join(" · ");
  fill(app, topBar(session, offered, page), main);
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
}

/** @param {Session} who @param {typeof pages} offered @param {typeof pages[0] | undefined} current */
function topBar(who, offered, current) {
  const waiting = () => live(visit.signal, {
    load: (signal) => call("approvals", {}, signal).then((held) => held.length),
    draw: (count) => count > 0 && h("span", { class: "count", title: "Waiting for approval" }, count),
    every: 5000,
    quiet: true,
  }).element;
  const leave = async () => {
    visit.abort();
    await signOut();
    session = undefined;
    show();
  };
  return h("header", { class: "top" },
    h("a", { class: "brand", href: href([]) }, h("img", { src: "icon.svg", alt: "" }), "Sluice"),
    h("nav", { "aria-label": "Pages" }, offered.map((page) =>
      h("a", { href: href([page.name]), "aria-current": page === current && "page" }, page.title, page.name === "approvals" && waiting()))),
    h("div", { class: "who" },
      h("span", {}, who.name), h("span", { class: "chip" }, who.role),
      h("button", { type: "button", class: "quiet", click: listKeys }, "Keys"),
      h("button", { type: "button", class: "quiet", id: "sign-out", click: leave }, "Sign out")));
}

async function start() {
  const link = /^#link=(\w+)$/.exec(location.hash)?.[1];
  let error;
  if (link) {
    history.replaceState(null, "", location.pathname);
    try {
      session = await signIn({ link });
    } catch (failure) {
      error = failure;
    }
  }
  try {
    if (!session && hasToken()) session = await call("session");
  } catch (failure) {
    error ??= failure;
  }
  show(error);
}

sessionEvents.addEventListener("ended", () => {
  session = undefined;
  show("Your session has ended. Sign in again.");
});
addEventListener("hashchange", start);
watchKeys();
start();
