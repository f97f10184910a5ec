# shellcheck shell=bash
# The hosted providers' own npm packages, which keep the stand-ins honest.
have node || apt_install nodejs
have npm || apt_install npm
packages=(e2b@2.52.0 @daytonaio/sdk@0.230.0 @vercel/sandbox@3.9.1 @cloudflare/sandbox@0.12.10)
[ "$(cat "$TOOLS/providers/installed" 2>/dev/null)" = "${packages[*]}" ] && exit

mkdir -p "$TOOLS/providers"
echo '{"private": true}' >"$TOOLS/providers/package.json"
npm install --prefix "$TOOLS/providers" --loglevel error --ignore-scripts --no-audit --no-fund --no-package-lock "${packages[@]}"
echo "${packages[*]}" >"$TOOLS/providers/installed"
