// The little of the module cloudflare:workers that the bridge needs to load.
export class DurableObject {
  constructor(ctx, env) {
    Object.assign(this, { ctx, env });
  }
}
export class RpcTarget {}
export class WorkerEntrypoint {}
export const env = { Sandbox: {}, WarmPool: {} };
export const tracing = undefined;
