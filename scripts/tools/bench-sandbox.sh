# shellcheck shell=bash
# bubblewrap, which the local back end is measured against.
apt_install bubblewrap
