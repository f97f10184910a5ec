// Runs a session's JavaScript turns as the cells of a notebook.
// kernel_linux.go describes the protocol.
'use strict';

// A cell may give any global a new meaning.
const { Array, Buffer, Error, JSON, Number, Object, Promise, String, Symbol, Uint8Array, setImmediate } = globalThis;
const { rewrite } = /** @type {typeof import('./rewrite.cjs')} */ (/** @type {unknown} */ (module.exports));
const fs = require('fs');
const modules = require('module');
const util = require('util');
const vm = require('vm');
const self = /** @type {any} */ (require('process'));
const globals = /** @type {any} */ (globalThis);

const [REQUESTS, REPLIES, SOURCE] = [3, 4, 5];
const [CELL, INTERRUPT, RESEED] = [1, 2, 3];
const [DATA, RESULT, DISPLAY, VALUE, EXCEPTION, PART] = [64, 68, 69, 70, 71, 72];
const [CHUNK, MAX_RESULTS, MAX_RESULT_BYTES, MAX_TEXT] = [60 << 10, 64, 16 << 20, 64 << 10];
const BINARY = /^(image\/(png|jpeg|gif|webp)|application\/pdf)$/;
// What a token is made of. Half of one would pass DLP unmasked.
const WORD = /(?![,\\])[!-~]/;
const OWN_FRAME = /<kernel>|\[eval\]|node:(internal\/)?vm|node:internal\/process\/(execution|task_queues)|\b(next|throw) \(<anonymous>\)/;
const ENTRY = `${self.cwd()}/main.js`;

/** @type {(fd: number, data: Uint8Array) => void} */
function writeAll(fd, data) {
  for (let at = 0; at < data.length; ) {
    try {
      at += fs.writeSync(fd, data, at);
    } catch (/** @type {any} */ error) {
      if (error.code !== 'EAGAIN' && error.code !== 'EINTR') throw error;
      // A child that shares the pipe has made it non-blocking.
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1);
    }
  }
}

/** @type {(text: string) => void} */
const say = (text) => writeAll(2, Buffer.from(`${text}\n`));

/**
 * Keeps both ends of a long text, cutting between words.
 * @param {string} text
 */
function clip(text) {
  if (text.length <= MAX_TEXT) return text;
  let [end, start] = [MAX_TEXT / 2, text.length - MAX_TEXT / 2];
  while (end > 0 && WORD.test(text[end - 1])) end--;
  while (start < text.length && WORD.test(text[start])) start++;
  return `${text.slice(0, end).trimEnd()} ... ${text.slice(start).trimStart()}`;
}

/** @type {(media: string, content: any) => Buffer} */
function encode(media, content) {
  if (content instanceof Uint8Array) return Buffer.from(content);
  if (typeof content !== 'string') return Buffer.from(JSON.stringify(content) ?? '');
  return Buffer.from(content, BINARY.test(media) ? 'base64' : 'utf8');
}

/**
 * Returns a value in each form that it offers, by media type.
 * @type {(value: any) => Record<string, unknown>}
 */
const forms = (value) => ({ 'text/plain': util.inspect(value), ...value?.[Symbol.for('Jupyter.display')]?.() });

/** The source map of each TypeScript cell, by the cell's name. @type {Map<string, string>} */
const sourceMaps = new Map();

/**
 * Names a place in a cell by its line alone, since rewriting moves columns.
 * @type {(match: string, name: string, line: string, column: string) => string}
 */
function place(_, name, line, column) {
  const map = sourceMaps.get(name);
  if (!map) return `${name}:${line}`;
  const entry = /** @type {any} */ (new modules.SourceMap(JSON.parse(Buffer.from(map, 'base64').toString())).findEntry(+line - 1, +column - 1));
  return `${name}:${(entry.originalLine ?? +line - 1) + 1}`;
}

/** @type {(error: any) => {name: string, message: string, traceback: string}} */
function describe(error) {
  const isError = util.types.isNativeError(error) || error instanceof Error;
  const traceback = (isError ? util.inspect(error) : `Uncaught ${util.inspect(error)}`)
    // The brace that opens an error's properties follows its last frame.
    .replace(/\n\s+at (.*?)( \{)?$/gm, (line, frame, brace = '') => (OWN_FRAME.test(frame) ? brace : line))
    .replace(/(<cell \d+>):(\d+):(\d+)/g, place);
  if (!isError) return { name: 'Error', message: typeof error === 'string' ? error : util.inspect(error), traceback };
  return { name: String(error.name), message: String(error.message), traceback };
}

/** What a cell has displayed. It is sent at the end, when no interrupt can tear it. */
class Reply {
  /** @type {[number, [string, Buffer][]][]} */
  bundles = [];
  size = 0;
  warned = false;

  /** @type {(kind: number, offered: Record<string, unknown>) => void} */
  show(kind, offered) {
    // The last place is kept for the cell's value.
    const room = this.bundles.length < MAX_RESULTS - (kind === VALUE ? 0 : 1);
    const { 'text/plain': text = '', ...others } = offered;
    /** @type {[string, Buffer][]} */
    const kept = [];
    for (const [media, form] of Object.entries({ 'text/plain': clip(String(text)), ...others })) {
      const content = encode(media, form);
      if (room && this.size + content.length <= MAX_RESULT_BYTES) {
        this.size += content.length;
        kept.push([media, content]);
      } else if (!this.warned) {
        this.warned = true;
        say(`sluice: a turn returns at most ${MAX_RESULTS} results and ${MAX_RESULT_BYTES >> 20} MiB: the rest was dropped`);
      }
    }
    if (kept[0]?.[0] === 'text/plain') this.bundles.push([kind, kept]);
  }

  /** @param {unknown} error */
  fail(error) {
    const parts = describe(error);
    // A client that shows errors itself would show it twice.
    if (!/\berror\b/.test(self.env.SLUICE_DISPLAY_FORMS ?? '')) say(clip(parts.traceback));
    this.bundles.push([EXCEPTION, Object.entries(parts).map(([name, text]) => [name, Buffer.from(clip(text))])]);
  }

  /** @param {number} status */
  send(status) {
    /** @type {Buffer[]} */
    const out = [];
    /** @type {(kind: number, payload?: Buffer) => void} */
    const record = (kind, payload = Buffer.alloc(0)) => {
      const header = Buffer.alloc(5, kind);
      header.writeUInt32BE(payload.length, 1);
      out.push(header, payload);
    };
    for (const [kind, parts] of this.bundles) {
      record(kind);
      for (const [name, content] of parts) {
        record(PART, Buffer.from(name).subarray(0, CHUNK));
        for (let at = 0; at < content.length; at += CHUNK) record(DATA, content.subarray(at, at + CHUNK));
      }
    }
    // The kernel's own resources are all pipes.
    const idle = self.getActiveResourcesInfo().every((/** @type {string} */ type) => type === 'PipeWrap' || type === 'Immediate');
    record(RESULT, Buffer.from(`${status}${idle ? ' idle' : ''}`));
    writeAll(REPLIES, Buffer.concat(out));
  }
}

let reply = new Reply();
/** The cell in progress. @type {{number: string} | null} */
let current = null;
let hadInput = false;

/** Thrown by process.exit, to leave the cell and keep the kernel. */
class Exit {
  /** @param {number} status */
  constructor(status) {
    this.status = status;
  }
}

/** @param {number} status */
function finish(status) {
  const done = reply;
  [current, reply, self.exitCode] = [null, new Reply(), undefined];
  done.send(status & 0xff);
}

/** @param {unknown} error */
function fail(error) {
  if (error instanceof Exit) return current ? finish(error.status) : undefined;
  if (!current) return say(clip(describe(error).traceback));
  try {
    reply.fail(error);
  } finally {
    finish(1);
  }
}

const trampoline = new vm.Script('__sluice.step()', { filename: '<kernel>' });

/**
 * Calls a function that SIGINT can stop.
 * @type {(step: () => any) => any}
 */
function interruptibly(step) {
  helpers.step = step;
  return trampoline.runInThisContext({ breakOnSigint: true, displayErrors: false });
}

/**
 * Stands in for dup2, which Node lacks: a new file takes the lowest number that is free.
 * @type {(fd: number, path: string, flags: string | number) => void}
 */
function reopen(fd, path, flags) {
  fs.closeSync(fd);
  fs.openSync(path, flags);
}

/** The kernel's own pipes, while a concurrent cell's have their numbers. @type {Map<number, number>} */
const ownOutput = new Map();

/**
 * Writes to the pipes in a folder from now on, or with none to the kernel's own again.
 * @param {string} folder
 */
function redirectOutput(folder) {
  for (const fd of [1, 2]) {
    const own = ownOutput.get(fd);
    if (folder) {
      if (own === undefined) ownOutput.set(fd, fs.openSync(`/proc/self/fd/${fd}`, fs.constants.O_WRONLY));
      reopen(fd, `${folder}/${fd === 1 ? 'out' : 'err'}`, fs.constants.O_WRONLY);
    } else if (own !== undefined) {
      reopen(fd, `/proc/self/fd/${own}`, fs.constants.O_WRONLY);
      fs.closeSync(own);
      ownOutput.delete(fd);
    }
  }
}

/**
 * Gives the process the turn's input, arguments and variables.
 * @type {(request: Buffer) => {number: string, source: string}}
 */
function prepare(request) {
  let at = 0;
  const field = () => request.toString('utf8', at, (at = request.indexOf(0, at) + 1) - 1);
  const [number, input, output, folder, argCount, envCount] = Array.from({ length: 6 }, field);
  self.argv = [self.execPath, ENTRY, ...Array.from({ length: +argCount }, field)];
  for (const pair of Array.from({ length: +envCount }, field)) {
    const split = pair.indexOf('=');
    if (split < 0) delete self.env[pair];
    else self.env[pair.slice(0, split)] = pair.slice(split + 1);
  }
  if (input || hadInput) {
    hadInput = Boolean(input);
    // Opening a pipe waits for a writer, and this one may have lost its own already.
    const writer = fs.openSync(input || '/dev/null', 'r+');
    reopen(0, input || '/dev/null', 'r');
    fs.closeSync(writer);
  }
  redirectOutput(output);
  if (folder) {
    self.chdir(folder);
    loadNearby = modules.createRequire(`${self.cwd()}/main.js`);
    nearby = require('url').pathToFileURL(`${self.cwd()}/`);
  }
  /** @type {unknown} */
  let stdin;
  // Descriptor 0 has to stay open, even if the cell destroys the stream.
  const options = { fd: 0, fs: { read: fs.read, close: (/** @type {number} */ _, /** @type {Function} */ done) => done() } };
  Object.defineProperty(self, 'stdin', { configurable: true, get: () => (stdin ??= fs.createReadStream('', options)) });
  return { number, source: request.toString('utf8', at).replace(/^\uFEFF/, '') };
}

/**
 * Declares what a cell declares, and returns the rest of it.
 * @type {(name: string, source: string) => AsyncGenerator<[unknown], unknown>}
 */
function compile(name, source) {
  const map = /\n\/\/# sourceMappingURL=data:application\/json;base64,(.*)\n$/.exec(source);
  if (map) sourceMaps.set(name, map[1]);
  let cell;
  try {
    // TypeScript may import what is only a type.
    cell = rewrite(source, !map);
  } catch (/** @type {any} */ error) {
    if (!error.loc) throw error;
    const syntax = new SyntaxError(error.message.replace(/ \(\d+:\d+\)$/, ''));
    syntax.stack = `SyntaxError: ${syntax.message}\n    at ${name}:${error.loc.line}:${error.loc.column + 1}`;
    throw syntax;
  }
  const body = vm.runInThisContext(cell.body, { filename: name });
  for (const declared of cell.names) {
    const old = Object.getOwnPropertyDescriptor(globals, declared);
    if (!old || (old.configurable && !old.writable)) {
      Object.defineProperty(globals, declared, { value: old && globals[declared], writable: true, configurable: true, enumerable: true });
    }
  }
  if (cell.functions) vm.runInThisContext(cell.functions, { filename: name });
  return body();
}

/** @param {Buffer} request */
async function turn(request) {
  const cell = (current = { number: '' });
  try {
    const { number, source } = prepare(request);
    cell.number = number;
    await Promise.resolve(); // leaves the socket's frames out of the cell's stack
    const body = compile(`<cell ${number}>`, source);
    let step = await interruptibly(() => body.next());
    while (!step.done) {
      const [outcome] = await Promise.allSettled([step.value[0]]);
      if (current !== cell) return;
      step = await interruptibly(() => (outcome.status === 'fulfilled' ? body.next(outcome.value) : body.throw(outcome.reason)));
    }
    if (current === cell && step.value !== undefined) interruptibly(() => reply.show(VALUE, forms(step.value)));
    // A rejection that nothing handles shows itself within one round of the event loop.
    await new Promise((resolve) => setImmediate(resolve));
    if (current === cell) finish(Number(self.exitCode ?? 0));
  } catch (error) {
    if (current === cell) fail(error);
  }
}

const load = modules.createRequire(ENTRY);
/** Modules are found from the folder that a turn last named. */
let loadNearby = load;
/** @type {URL | undefined} */
let nearby;

/**
 * Fails for a package that is not installed. Node would remember that it had no
 * package.json, and go on failing once it was.
 * @type {(specifier: string, code: string) => void}
 */
function checkInstalled(specifier, code) {
  const name = /^(@[^/]+\/)?[\w][^/:]*(?=\/|$)/.exec(specifier)?.[0];
  if (!name || modules.isBuiltin(specifier)) return;
  const found = (/** @type {string} */ dir) => ['', '.js', '.json', '.node'].some((ending) => fs.existsSync(`${dir}/${name}${ending}`));
  if (!loadNearby.resolve.paths(specifier)?.some(found)) throw Object.assign(new Error(`Cannot find module '${specifier}'`), { code });
}

/** What rewritten cells call. */
const helpers = {
  step: () => {},
  same: (/** @type {unknown} */ value) => value,
  /** @type {(exports: object, name: string) => void} */
  check: (exports, name) => {
    if (!(name in exports)) throw new SyntaxError(`The requested module does not provide an export named '${name}'`);
  },
  meta: { url: `file://${ENTRY}`, filename: ENTRY, dirname: self.cwd() },
  /** @type {(specifier: string, options?: any) => Promise<unknown>} */
  load: async (specifier, options) => {
    checkInstalled(String(specifier), 'ERR_MODULE_NOT_FOUND');
    if (!nearby) return import(specifier, options);
    if (/^\.\.?\//.test(specifier)) return import(new URL(specifier, nearby).href, options);
    return import(specifier, options).catch((error) => {
      if (error.code !== 'ERR_MODULE_NOT_FOUND') throw error;
      return import(loadNearby.resolve(specifier), options); // The package may be installed in that folder.
    });
  },
};

/** Keeps the copies of a checkpoint from drawing the same numbers. Node's generators cannot be seeded, so they are replaced. */
function reseed() {
  const device = fs.openSync('/dev/urandom', 'r');
  /** @type {(view: any) => any} */
  const fill = (view) => {
    for (let at = 0; at < view.byteLength; ) at += fs.readSync(device, view, at, view.byteLength - at, null);
    return view;
  };
  const pool = new Uint32Array(512);
  let used = pool.length;
  Math.random = () => {
    if (used === pool.length) {
      fill(pool);
      used = 0;
    }
    return ((pool[used++] >>> 5) * 2 ** 26 + (pool[used++] >>> 6)) / 2 ** 53;
  };
  const randomUUID = () => {
    const bytes = fill(Buffer.alloc(16));
    [bytes[6], bytes[8]] = [(bytes[6] & 0x0f) | 0x40, (bytes[8] & 0x3f) | 0x80];
    return bytes.toString('hex').replace(/^(.{8})(.{4})(.{4})(.{4})/, '$1-$2-$3-$4-');
  };
  /** @type {(size: number, done?: Function) => Buffer | void} */
  const randomBytes = (size, done) => (done ? self.nextTick(done, null, fill(Buffer.alloc(size))) : fill(Buffer.alloc(size)));
  const crypto = Object.assign(require('crypto'), { randomUUID, randomBytes });
  Object.assign(crypto.webcrypto, { randomUUID, getRandomValues: fill });
  modules.syncBuiltinESMExports();
}

function setUp() {
  fs.closeSync(SOURCE);
  // A child of fork would otherwise become a kernel too.
  self.execArgv = [];
  delete self._eval;
  Object.defineProperty(globals, '__sluice', { value: helpers });
  const main = { exports: {}, filename: ENTRY };
  Object.assign(globals, {
    module: main,
    exports: main.exports,
    __filename: ENTRY,
    __dirname: self.cwd(),
    require: Object.assign((/** @type {string} */ id) => (checkInstalled(id, 'MODULE_NOT_FOUND'), loadNearby(id)), load, { main }),
    /** @type {(value: any, options?: {raw?: boolean}) => void} */
    display: (value, options) => reply.show(DISPLAY, options?.raw ? value : forms(value)),
  });

  // Output must be in the pipe when a cell ends, and a stream that was interrupted in mid-write would jam.
  for (const stream of [self.stdout, self.stderr]) {
    stream._handle?.setBlocking?.(true);
    stream.write = (/** @type {any} */ data, /** @type {any[]} */ ...rest) => {
      writeAll(stream.fd, typeof data === 'string' ? Buffer.from(data, typeof rest[0] === 'string' ? /** @type {any} */ (rest[0]) : 'utf8') : data);
      if (typeof rest.at(-1) === 'function') self.nextTick(rest.at(-1));
      return true;
    };
  }

  self.exit = (/** @type {unknown} */ status) => {
    throw new Exit(Number(status ?? self.exitCode ?? 0));
  };
  for (const event of ['uncaughtException', 'unhandledRejection']) {
    self.on(event, (/** @type {unknown} */ error) => {
      const handled = self.listenerCount(event) > 1;
      if (!handled || error instanceof Exit) fail(error);
    });
  }

  // With its watchdog always up, SIGINT stops a running step and does nothing
  // between steps. A listener for the signal would displace the watchdog.
  self.binding('contextify').startSigintWatchdog();
  for (const event of ['newListener', 'removeListener']) {
    for (const listener of self.listeners(event)) {
      self.off(event, listener).on(event, (/** @type {unknown} */ type) => type === 'SIGINT' || listener(type));
    }
  }
}

const interruption = () => Object.assign(new Error('The turn was interrupted'), { stack: 'Error: The turn was interrupted' });

function serve() {
  /** @type {Buffer[]} */
  let chunks = [];
  let [held, needed] = [0, 5];
  const requests = new (require('net').Socket)({ fd: REQUESTS, readable: true, writable: false });
  requests.on('data', (/** @type {Buffer} */ chunk) => {
    chunks.push(chunk);
    for (held += chunk.length; held >= needed; ) {
      const data = Buffer.concat(chunks);
      needed = 5 + data.readUInt32BE(1);
      if (held < needed) break;
      const payload = data.subarray(5, needed);
      [chunks, held, needed] = [[data.subarray(needed)], held - needed, 5];
      if (data[0] === CELL) void turn(payload);
      else if (data[0] === RESEED) reseed();
      else if (data[0] === INTERRUPT && current?.number === payload.toString()) fail(interruption());
    }
  });
}

// Node takes the global `module` back when this script ends.
setImmediate(() => {
  setUp();
  serve();
});
