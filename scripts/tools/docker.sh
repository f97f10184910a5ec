# shellcheck shell=bash
# A Docker engine, which the tests start themselves, and mmdebstrap, with which
# they build their template. They also need the set "gvisor".
apt_install mmdebstrap debian-archive-keyring
[ "$(id -u)" = 0 ] || apt_install uidmap
have dockerd || apt_install docker.io
