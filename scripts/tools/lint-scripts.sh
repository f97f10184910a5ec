# shellcheck shell=bash
# The linters for the little Python, JavaScript and shell that there is.
apt_install shellcheck python3-venv
have node || apt_install nodejs
if [ ! -x "$TOOLS/bin/mypy" ]; then
	/usr/bin/python3 -m venv "$TOOLS/python-lint"
	"$TOOLS/python-lint/bin/pip" install -q 'ruff==0.14.*' 'mypy==1.18.*'
	ln -sf ../python-lint/bin/ruff ../python-lint/bin/mypy "$TOOLS/bin/"
fi
