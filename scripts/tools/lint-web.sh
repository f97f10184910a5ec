# shellcheck shell=bash
# The type checker and the linter for the console's JavaScript and the TypeScript client.
have node || apt_install nodejs
have npm || apt_install npm
packages=(typescript@7.1.2 oxlint@1.99.0)
[ "$(cat "$TOOLS/lint-web/installed" 2>/dev/null)" = "${packages[*]}" ] && exit

mkdir -p "$TOOLS/lint-web"
echo '{"private": true}' >"$TOOLS/lint-web/package.json"
npm install --prefix "$TOOLS/lint-web" --loglevel error --ignore-scripts --no-audit --no-fund --no-package-lock "${packages[@]}"
ln -sf ../lint-web/node_modules/.bin/{tsc,oxlint} "$TOOLS/bin/"
echo "${packages[*]}" >"$TOOLS/lint-web/installed"
