# shellcheck shell=bash
# The peers of the DLP benchmarks: gitleaks and Presidio's pattern recognisers.
# The tag is the one that gitleaks' own releases are built with.
GOFLAGS=-tags=gore2regex go_install gitleaks github.com/zricethezav/gitleaks/v8@v8.30.1

apt_install python3-venv sqlite3
if [ ! -e "$TOOLS/presidio/installed" ]; then
	/usr/bin/python3 -m venv "$TOOLS/presidio"
	"$TOOLS/presidio/bin/pip" install -q --no-compile presidio-analyzer==2.2.366
	touch "$TOOLS/presidio/installed"
fi

# The generators of made-up people, and the libraries that write tables of them.
if [ ! -e "$TOOLS/tables/installed" ]; then
	/usr/bin/python3 -m venv "$TOOLS/tables"
	"$TOOLS/tables/bin/pip" install -q --no-compile \
		faker==40.83.0 mimesis==22.2.0 pandas==3.1.2 numpy==2.4.6 polars==2.2.0 duckdb==2.0.1 tabulate==0.10.0
	touch "$TOOLS/tables/installed"
fi
