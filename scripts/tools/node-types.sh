# shellcheck shell=bash
# Node's type declarations, which the JavaScript kernel and the TypeScript client are checked against.
have npm || apt_install nodejs npm
[ -d "$TOOLS/node-types/node_modules/@types/node" ] ||
	npm install --prefix "$TOOLS/node-types" --loglevel error --ignore-scripts --no-audit --no-fund --no-package-lock @types/node@20.19.0
