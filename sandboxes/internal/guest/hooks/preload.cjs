// Holds Node just before it opens the entry file: see warm_linux.go.
'use strict';
const fs = require('fs');

const others = process.env.NODE_OPTIONS.split(' ').slice(1).join(' ');
if (others) process.env.NODE_OPTIONS = others;
else delete process.env.NODE_OPTIONS;
delete require.cache[__filename];

// The first console.log would load this.
require('net');

fs.writeSync(4, '.');
fs.closeSync(4);
const [count, ...fields] = fs.readFileSync(3, 'utf8').split('\0');
fs.closeSync(3);

process.argv.push(...fields.splice(0, Number(count)));
for (const pair of fields) {
  const at = pair.indexOf('=');
  process.env[pair.slice(0, at)] = pair.slice(at + 1);
}
