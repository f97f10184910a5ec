# shellcheck shell=bash
# The terminal in which the tests type at `sluice shell` and at bash's completion.
apt_install tmux bash-completion curl
