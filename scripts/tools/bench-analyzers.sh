# shellcheck shell=bash
# Bandit, the peer of the Python analyzer, and the code that the analyzers are measured on.
apt_install python3 python3-venv
have npm || apt_install npm
if [ ! -x "$TOOLS/bin/bandit" ]; then
	/usr/bin/python3 -m venv "$TOOLS/bandit"
	"$TOOLS/bandit/bin/pip" install -q bandit==1.8.6
	ln -sf ../bandit/bin/bandit "$TOOLS/bin/bandit"
fi
