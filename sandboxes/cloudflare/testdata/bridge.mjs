// Serves Cloudflare's own bridge and WarmPool under Node. Only the Sandbox object
// is a stand-in: it passes each call to the test, which runs the containers.
import { createServer } from "node:http";
import { createInterface } from "node:readline";
import { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { bridge, WarmPool } from "@cloudflare/sandbox/bridge";

function sandbox(id) {
  const call = async (action, body) => {
    const reply = await fetch(`${process.env.CONTAINERS}/${id}/${action}`, { method: "POST", body: JSON.stringify(body) });
    if (!reply.ok) throw new Error(await reply.text());
    return reply;
  };
  return {
    configure: async () => {},
    startAndWaitForPorts: () => call("start"),
    getState: async () => (await call("state")).json(),
    destroy: () => call("destroy"),
    writeFile: (path, content) => call("write", { path, content }),
    async execWithSessionToken(command, _session, options) {
      const input = Readable.fromWeb((await call("exec", { command })).body);
      for await (const line of createInterface({ input })) {
        const event = JSON.parse(line);
        if (!event.stream) return options.onComplete(event);
        options.onOutput(event.stream, event.data);
      }
      throw new Error("the container stopped");
    },
  };
}

const nothing = async () => {};
const storage = { get: nothing, put: nothing, delete: nothing, getAlarm: nothing, setAlarm: nothing };
const binding = (get) => ({ idFromName: (name) => name, get });
const env = { SANDBOX_API_KEY: process.env.KEY, Sandbox: binding(sandbox), WarmPool: binding(() => pool) };
const pool = new WarmPool({ storage, waitUntil() {} }, env);
// The test reads the address from standard output.
console.info = console.warn = () => {};
const worker = bridge({});

const server = createServer(async (request, response) => {
  try {
    const { method, headers, url } = request;
    const body = Buffer.concat(await request.toArray());
    const reply = await worker.fetch(new Request(`http://worker${url}`, { method, headers, body: body.length ? body : null }), env, {});
    response.writeHead(reply.status, Object.fromEntries(reply.headers)).flushHeaders();
    await pipeline(reply.body ? Readable.fromWeb(reply.body) : [], response);
  } catch {
    response.destroy();
  }
});
server.keepAliveTimeout = 0;

// A Worker outlives a write to a client that has gone, and Node would not.
process.on("unhandledRejection", () => {});
process.on("rejectionHandled", () => {});
process.stdin.on("end", () => process.exit()).resume();
server.listen(0, "127.0.0.1", () => console.log(`http://127.0.0.1:${server.address().port}`));
