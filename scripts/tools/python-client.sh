# shellcheck shell=bash
# What the Python client is built and tested with.
need python3-venv has_module ensurepip
install_needed
if [ ! -e "$TOOLS/python-client/installed" ]; then
	/usr/bin/python3 -m venv "$TOOLS/python-client"
	"$TOOLS/python-client/bin/pip" install -q 'nats-py[nkeys]==2.17.0' 'pytest==8.4.*' 'flit-core==3.12.*'
	touch "$TOOLS/python-client/installed"
fi
