// The shapes of what the server sends. Only the fields that a page reads are listed.

/**
 * @typedef {{name: string, role: "admin" | "approver" | "auditor"}} Session
 * @typedef {{session: Session, path: string[], query: URLSearchParams, signal: AbortSignal}} Visit
 *   One stay on a page. The signal ends when the operator leaves it.
 * @typedef {Record<string, string>} Strings
 */

/**
 * @typedef {{cpu_seconds: number, wall_seconds: number, memory_gb_seconds: number, usd: number}} Used
 * @typedef {Used & {group: string[], executions: number}} Total
 * @typedef {{tenant: string, id: string, caller: string, user?: string, labels?: Strings, status: string,
 *   backend?: string, reached: string, accepted: string, ended?: string, used: Used}} Execution
 * @typedef {{executions: Execution[], next?: number}} ExecutionPage
 */

/**
 * @typedef {{stage: string, rule: string, message: string}} Reason
 * @typedef {{rule: string, severity: string, line: number, column: number, message: string, path?: string,
 *   analyzer?: string, advisory?: boolean}} Finding
 * @typedef {{class: string, place: string, action?: string, count: number}} Detection
 * @typedef {{path: string, size: number, sha256?: string, withheld?: string, uninspected?: boolean, masked?: string[]}} Artifact
 * @typedef {{timeout?: string, memory_mb?: number, cpus?: number, hosts?: {host: string, inspect: boolean}[],
 *   repositories?: {url: string, push?: string}[], secrets?: string[], packages?: boolean,
 *   session?: {max_lifetime: string}, previews?: {ports?: number[]}}} Grant
 * @typedef {{admission_ms: number, analysis_ms: number, dispatch_ms: number, run_ms: number, dlp_ms: number}} Timings
 * @typedef {{exit_code?: number, stdout?: string, stderr?: string, stdout_tail?: string, stderr_tail?: string,
 *   truncated?: boolean, purged?: boolean,
 *   reasons?: Reason[], warnings?: Reason[], findings?: Finding[], capabilities?: string[], grant?: Grant,
 *   redactions?: Detection[], reported?: Detection[], artifacts?: Artifact[], timings?: Timings,
 *   attempts?: {backend: string, outcome: string, message?: string}[], session?: string, turn?: number,
 *   displays?: {data?: Strings, objects?: Strings}[], usage?: {peak_memory_bytes: number},
 *   repo?: {commit?: string, diff?: string, diff_withheld?: string, pull_request_url?: string},
 *   hold?: {reasons?: Reason[], approved_by?: string, rejected_by?: string, comment?: string},
 *   warm?: boolean, soft_limits?: boolean, uninspected_egress?: boolean}} Result
 * @typedef {{path: string, text?: string, base64?: string, object?: string, mode?: string}} RequestFile
 * @typedef {{language?: string, code?: string, files?: RequestFile[]} & Record<string, unknown>} Request
 * @typedef {{result: Result, request?: Request, missing?: string, input?: string}} Inspected
 * @typedef {{tenant: string, id: string, caller: string, user?: string, reasons: string[] | null, expires: string}} Held
 * @typedef {Held & {request: Request, result: Result}} Reviewed
 */

/**
 * @typedef {{seq: number, time: string, kind: string, outcome?: string, actor?: string, tenant?: string, id?: string,
 *   next?: string, policy_revision?: string, details?: Strings, result?: Result}} AuditRecord
 * @typedef {{records: AuditRecord[], more: boolean}} Found
 */

/**
 * @typedef {{digest: string, files: Strings}} Bundle
 * @typedef {{digest: string, time: string, actor: string, comment?: string}} Revision
 * @typedef {{digest: string, mistakes: string[], needs_signature?: boolean,
 *   tests?: {passed: number, failures: string[], coverage: number}}} Checked
 * @typedef {{decision: string, reasons: Reason[], warnings: Reason[], grant?: Grant, backends?: string[],
 *   analysis?: {findings: Finding[] | null}, fired: string[] | null}} Outcome
 * @typedef {{tenant: string, id: string, differences: {gate: string, was: string, now: string}[]}} Change
 * @typedef {{compared: number, skipped: number, changes: Change[], next?: number}} Replayed
 */

/**
 * @typedef {{name: string, isolation: string, runtime: string, up: boolean, soft_limits: boolean, region?: string,
 *   trouble?: string}} Backend
 * @typedef {{policy: string, shadow?: string, plugins: Strings, audit_key: string,
 *   workers: {name: string, up: boolean, started: string, backends: Backend[] | null}[],
 *   queues: {tenant: string, step: string, executions: number}[]}} Status
 */

export {};
