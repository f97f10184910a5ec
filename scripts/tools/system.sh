# shellcheck shell=bash
# What `make test` needs of the system. Sandboxes see only /usr, so the programs
# that run inside them must be there.
need bash-completion test -e /usr/share/bash-completion/bash_completion
need ca-certificates test -d /etc/ssl/certs
need curl test -x /usr/bin/curl
need gcc test -x /usr/bin/gcc
need git test -x /usr/bin/git
need git-lfs test -x /usr/bin/git-lfs
need libc6-dev test -e /usr/include/stdio.h
need lz4 have lz4
need nodejs test -x /usr/bin/node
need npm test -x /usr/bin/npm
need python3-ipython has_module IPython
need python3-matplotlib has_module matplotlib
need python3-pandas has_module pandas
need python3-pip has_module pip
need python3-venv has_module ensurepip
need tmux have tmux
need xz-utils have xz
need zstd have zstd
install_needed

if ! unshare --user --map-root-user true; then
	echo "the tests need user namespaces: see docs/backends/sandboxes.md" >&2
	exit 1
fi
