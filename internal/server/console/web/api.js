// Calls to the server, and the session's token.

/** @import * as T from "./types.js" */

/**
 * @typedef {{
 *   "sign-in": T.Session & {token: string}, "sign-out": object, session: T.Session,
 *   executions: T.ExecutionPage, inspect: T.Inspected, "audit-search": T.Found,
 *   approvals: T.Held[], review: T.Reviewed, approve: T.Held, reject: T.Held,
 *   usage: T.Total[], status: T.Status, list: Record<string, T.Revision[]>, rollback: T.Revision, remove: object,
 *   "policy-get": T.Bundle, "policy-diff": T.Bundle, "policy-check": T.Checked, "policy-eval": T.Outcome,
 *   "policy-replay": T.Replayed, "policy-push": T.Revision,
 * }} Replies
 */

const tokenKey = "sluice.token";

/** An error with the server's code for it. */
export class Failure extends Error {
  /** @param {string} code @param {string} message */
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

/** Fires "ended" when the server no longer knows the session. */
export const sessionEvents = new EventTarget();

export const hasToken = () => localStorage.getItem(tokenKey) !== null;

/**
 * @template {keyof Replies} Name
 * @param {Name} operation
 * @param {object} [request]
 * @param {AbortSignal} [signal]
 * @returns {Promise<Replies[Name]>}
 */
export async function call(operation, request = {}, signal) {
  const token = localStorage.getItem(tokenKey);
  let response, reply;
  try {
    response = await fetch(`api/${operation}`, {
      method: "POST",
      headers: { "Content-Type": "application/json", Authorization: `Bearer ${token ?? ""}` },
      body: JSON.stringify(request),
      signal,
    });
    reply = await response.json();
  } catch {
    signal?.throwIfAborted();
    throw new Failure("unavailable", "Sluice cannot be reached. Check that the server is running.");
  }
  if (response.ok) return reply;
  if (response.status === 401 && operation !== "sign-in" && token === localStorage.getItem(tokenKey)) {
    localStorage.removeItem(tokenKey);
    sessionEvents.dispatchEvent(new Event("ended"));
  }
  throw new Failure(reply.code, reply.message);
}

/**
 * @param {{name: string, password: string} | {link: string}} login
 * @returns {Promise<T.Session>}
 */
export async function signIn(login) {
  const { token, ...session } = await call("sign-in", login);
  localStorage.setItem(tokenKey, token);
  return session;
}

/** Forgets the token and any draft, even if the server cannot be told. */
export async function signOut() {
  await call("sign-out").catch(() => {});
  localStorage.removeItem(tokenKey);
  sessionStorage.clear();
}
