# shellcheck shell=bash
# The libraries of examples/data-analysis, for sandboxes that see only /usr.
apt_install python3-pandas python3-matplotlib
