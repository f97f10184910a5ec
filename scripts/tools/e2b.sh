# shellcheck shell=bash
# E2B's own SDKs, which the tests point at Sluice.
have node || apt_install nodejs
have npm || apt_install npm
apt_install python3-venv
python=(e2b==2.68.0 e2b-code-interpreter==2.11.15)
node=(e2b@2.62.1 @e2b/code-interpreter@2.9.1)
[ "$(cat "$TOOLS/e2b/installed" 2>/dev/null)" = "${python[*]} ${node[*]}" ] && exit

/usr/bin/python3 -m venv "$TOOLS/e2b"
"$TOOLS/e2b/bin/pip" install -q "${python[@]}"
echo '{"private": true}' >"$TOOLS/e2b/package.json"
npm install --prefix "$TOOLS/e2b" --loglevel error --ignore-scripts --no-audit --no-fund --no-package-lock "${node[@]}"
echo "${python[*]} ${node[*]}" >"$TOOLS/e2b/installed"
