// Makes Node load the entry file beside this one as if it were in the working folder: see entry_linux.go.
'use strict';
const fs = require('fs');
const Module = require('module');
const vm = require('vm');

const real = `${__dirname}/_sluice_main.js`;
const folder = fs.readFileSync(`${__dirname}/folder`, 'utf8');
const seen = require('path').join(folder, '_sluice_main.js');
const url = require('url').pathToFileURL(seen).href;

// Node takes a file for an ES module if its package says so, or else if it does not compile as a function's body.
function isModule(source) {
  let type;
  try {
    type = JSON.parse(fs.readFileSync(`${folder}/package.json`, 'utf8')).type;
  } catch {
    // There is no package, or Node will report what is wrong with it.
  }
  if (type) return type === 'module';
  try {
    vm.compileFunction(source, ['exports', 'require', 'module', '__filename', '__dirname']);
    return false;
  } catch {
    return true;
  }
}

const moduleHooks = `
import { readFileSync } from 'node:fs';
export const resolve = (name, context, next) => name === ${JSON.stringify(url)} ? { url: name, shortCircuit: true } : next(name, context);
export const load = (name, context, next) =>
  name === ${JSON.stringify(url)} ? { format: 'module', source: readFileSync('${real}'), shortCircuit: true } : next(name, context);`;

const resolve = Module._resolveFilename;
Module._resolveFilename = function (request, ...rest) {
  return request === seen ? seen : resolve.call(this, request, ...rest);
};

const load = Module._extensions['.js'];
Module._extensions['.js'] = function (module, file) {
  if (file !== seen) return load.call(this, module, file);
  const source = fs.readFileSync(real, 'utf8');
  if (!isModule(source)) return module._compile(source, seen);
  Module.register(`data:text/javascript,${encodeURIComponent(moduleHooks)}`);
  // Node's own status for a top-level await that never ends.
  const stuck = () => { process.exitCode ??= 13; };
  process.once('beforeExit', stuck);
  return import(url).then(() => process.off('beforeExit', stuck));
};
