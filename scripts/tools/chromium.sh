# shellcheck shell=bash
# The browser that the tests of the console and of previews drive.
apt_install chromium fonts-dejavu-core
