# shellcheck shell=bash
# The clients that the egress tests run inside sandboxes, which see only /usr.
apt_install git git-lfs curl ca-certificates python3 python3-pip gcc libc6-dev
[ -x /usr/bin/npm ] || apt_install nodejs npm
