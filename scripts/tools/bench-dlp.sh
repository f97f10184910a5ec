# shellcheck shell=bash
# The peers of the DLP benchmarks: gitleaks and Presidio's pattern recognisers.
# The tag is the one that gitleaks' own releases are built with.
GOFLAGS=-tags=gore2regex go_install gitleaks github.com/zricethezav/gitleaks/v8@v8.30.1

apt_install python3-venv
if [ ! -e "$TOOLS/presidio/installed" ]; then
	/usr/bin/python3 -m venv "$TOOLS/presidio"
	"$TOOLS/presidio/bin/pip" install -q --no-compile presidio-analyzer==2.2.366
	touch "$TOOLS/presidio/installed"
fi
