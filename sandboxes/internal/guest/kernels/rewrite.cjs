// Rewrites a cell so that what it declares outlives it and can be declared again.
// The agent runs this file in a block, and then kernel.cjs, as one script.
//
// V8's own REPL mode has no `import` statements. Rewritten as a generator, a cell can also be stopped after an
// `await`. The costs: `const` is not enforced at the top level, tracebacks have no columns, and this relies on
// the parser inside Node.
'use strict';

// A cell may give any global a new meaning.
const { JSON, Object } = globalThis;

/**
 * Node's own copy of the acorn parser, which its REPL uses for the same purpose.
 * @returns {{parse(source: string, options: object): any}}
 */
function loadParser() {
  const exports = /** @type {any} */ ({});
  const source = /** @type {any} */ (process).binding('natives')['internal/deps/acorn/acorn/dist/acorn'];
  require('vm').compileFunction(source, ['exports', 'module'], { filename: '<kernel>' })(exports, {});
  return exports;
}

const parser = loadParser();

/**
 * Returns the names that a binding pattern declares.
 * @param {any} node
 * @returns {string[]}
 */
function boundNames(node) {
  if (!node) return [];
  if (node.type === 'Identifier') return [node.name];
  return (node.properties ?? node.elements ?? [node.value ?? node.left ?? node.argument]).flatMap(boundNames);
}

/**
 * Marks the expression that ends each branch to be awaited, for `if (require.main === module) main()`.
 * @param {any} node
 */
function markEnds(node) {
  if (node?.type === 'ExpressionStatement') node.awaited = true;
  else if (node?.type === 'BlockStatement') markEnds(node.body.at(-1));
  else if (node?.type === 'IfStatement') [node.consequent, node.alternate].forEach(markEnds);
}

/**
 * Splits a cell into two scripts, in which each line stays where it was.
 *
 * `functions` declares its functions. `body` is all the rest, as an asynchronous
 * generator in which declarations are assignments to the globals in `names`.
 * It yields `[value]` for each top-level await, so that the kernel decides
 * whether it goes on, and it returns the last expression.
 *
 * @param {string} source
 * @param {boolean} checkImports whether a name that its module lacks is an error
 * @returns {{names: string[], functions: string, body: string}}
 */
function rewrite(source, checkImports) {
  if (/^\s*\{[^]*\}\s*$/.test(source)) {
    try {
      return rewrite(`(${source})`, checkImports);
    } catch {
      // It is a block, and not an object.
    }
  }
  const program = parser.parse(source, {
    ecmaVersion: 'latest',
    allowAwaitOutsideFunction: true,
    allowImportExportEverywhere: true,
    allowHashBang: true,
    preserveParens: true,
  });
  /** @type {string[]} */
  const names = [];
  /** @type {{start: number, end: number, text: string}[]} */
  const edits = [];
  /** @type {any[]} */
  const functions = [];

  /** @type {(start: number, end: number) => string} */
  const lines = (start, end) => source.slice(start, end).replace(/[^\n\r\u2028\u2029]/g, '');
  /** @type {(start: number, end: number, text: string) => void} */
  const replace = (start, end, text) => void edits.push({ start, end, text: text + lines(start, end) });
  /** @type {(at: number, text: string) => void} */
  const insert = (at, text) => replace(at, at, text);

  /** @type {(node: any, inLoopHead: boolean) => void} */
  function assign(node, inLoopHead) {
    replace(node.start, node.start + node.kind.length, inLoopHead ? '' : 'void (');
    for (const { id, init } of node.declarations) {
      names.push(...boundNames(id));
      visit(id, false);
      if (init) visit(init, false);
      else if (node.kind === 'let') insert(id.end, '=void 0');
    }
    if (!inLoopHead) insert(node.declarations.at(-1).end, source[node.end - 1] === ';' || node.inFor ? ')' : ');');
  }

  /** @type {(node: any, inFunction: boolean) => void} */
  function visit(node, inFunction) {
    if (node.type === 'ImportExpression') replace(node.start, node.start + 'import'.length, '__sluice.load');
    if (node.type === 'MetaProperty' && node.meta.name === 'import') return replace(node.start, node.end, '__sluice.meta');
    inFunction ||= /Function|StaticBlock/.test(node.type);
    if (!inFunction && node.type === 'AwaitExpression') {
      replace(node.start, node.start + 'await'.length, '__sluice.same(yield[');
      visit(node.argument, false);
      return insert(node.end, '])');
    }
    if (!inFunction && node.type === 'VariableDeclaration' && node.kind === 'var') return assign(node, node.inLoopHead);
    if (node.awaited) return awaitStatement(node, 'void');
    if (node.type === 'ForStatement' && node.init) node.init.inFor = true;
    if (/^For(In|Of)/.test(node.type)) node.left.inLoopHead = true;
    const gated = !inFunction && node.type === 'ForOfStatement' && node.await;
    for (const child of Object.values(node).flat()) {
      if (typeof child?.type !== 'string') continue;
      if (gated && child === node.body) insert(child.start, '{yield[];');
      visit(child, inFunction);
      if (gated && child === node.body) insert(child.end, '}');
    }
  }

  /** @type {(node: any) => void} */
  function importDeclaration(node) {
    const attributes = Object.fromEntries((node.attributes ?? []).map((/** @type {any} */ a) => [a.key.name ?? a.key.value, a.value.value]));
    const targets = node.specifiers.map((/** @type {any} */ { type, local, imported }) => {
      names.push(local.name);
      if (type === 'ImportNamespaceSpecifier') return `${local.name}=__module;`;
      const name = JSON.stringify(imported?.name ?? imported?.value ?? 'default');
      return `${checkImports ? `__sluice.check(__module,${name});` : ''}${local.name}=__module[${name}];`;
    });
    const options = node.attributes?.length ? `,{with:${JSON.stringify(attributes)}}` : '';
    replace(node.start, node.end, `;{const __module=yield[__sluice.load(${node.source.raw}${options})];${targets.join('')}}`);
  }

  /** @type {(node: any, last: boolean) => void} */
  function statement(node, last) {
    if (node.type === 'ImportDeclaration') return importDeclaration(node);
    if (node.type.startsWith('Export')) {
      // Nothing can import a cell, so an export is only what it declares.
      const inner = node.declaration;
      if (!inner) return replace(node.start, node.end, ';');
      const named = inner.id || inner.declarations;
      replace(node.start, inner.start, named ? ';' : ';void (');
      if (named) return statement(inner, false);
      visit(inner, false);
      return insert(inner.end, ');');
    }
    if (node.type === 'VariableDeclaration' && !node.kind.includes('using')) return assign(node, false);
    if (node.type === 'FunctionDeclaration') {
      const first = edits.length;
      visit(node, true);
      functions.push({ start: node.start, end: node.end, text: apply(edits.splice(first), node.start, node.end) });
      names.push(node.id.name);
      return replace(node.start, node.end, ';');
    }
    if (node.type === 'ClassDeclaration') {
      names.push(node.id.name);
      insert(node.start, `;${node.id.name}=`);
      visit(node, false);
      return insert(node.end, ';');
    }
    if (last && node.type === 'IfStatement') markEnds(node);
    if (!last || node.type !== 'ExpressionStatement') return visit(node, false);
    awaitStatement(node, ';return');
  }

  /** @type {(node: any, keyword: string) => void} */
  function awaitStatement(node, keyword) {
    insert(node.start, `${keyword} __sluice.same(yield[(`);
    visit(node.expression, false);
    insert(node.expression.end, ')])');
  }

  /** @type {(changes: typeof edits, from: number, to: number) => string} */
  function apply(changes, from, to) {
    let out = '';
    // The sort is stable, so insertions at one place keep their order.
    for (const { start, end, text } of changes.sort((a, b) => a.start - b.start)) {
      out += source.slice(from, start) + text;
      from = end;
    }
    return out + source.slice(from, to);
  }

  if (source.startsWith('#!')) replace(0, 2, '//');
  for (const node of program.body) statement(node, node === program.body.at(-1));
  const strict = program.body[0]?.directive === 'use strict' ? '"use strict";' : '';
  return {
    names,
    functions: functions.length ? strict + functions.map((f, i) => lines(functions[i - 1]?.end ?? 0, f.start) + f.text).join('') : '',
    body: `(async function*(){${strict}${apply(edits, 0, source.length)}\n})`,
  };
}

module.exports = { rewrite };
