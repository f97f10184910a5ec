# shellcheck shell=bash
# gVisor's runsc, from Debian 13: it is one static file, so it runs on any
# release. apt works in a folder of its own, and the system's state is untouched.
apt_install python3 bash ca-certificates gpg gpg-agent
have node || apt_install nodejs
[ -x "$TOOLS/bin/runsc" ] && exit

# shellcheck disable=SC2016 # apt expands these, not the shell
debian_mirror() {
	apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -m1 '/debian/$'
}
if ! have apt-get || ! mirror=$(debian_mirror); then
	have runsc && exit
	echo "apt has no Debian mirror here: install gVisor's runsc on PATH, then try again" >&2
	exit 1
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work/lists/partial" "$work/cache" "$work/none"
echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" >"$work/sources.list"
private_apt() {
	apt-get -qq -o Dir::Etc::SourceList="$work/sources.list" -o Dir::Etc::SourceParts="$work/none" \
		-o Dir::State::Lists="$work/lists" -o Dir::State::Status=/dev/null -o Dir::Cache="$work/cache" \
		-o Acquire::Languages=none -o Acquire::IndexTargets::deb::DEP-11::DefaultEnabled=false \
		-o APT::Sandbox::User="$(id -un)" "$@"
}
cd "$work" || exit
private_apt update
private_apt download runsc
dpkg-deb -x runsc_*.deb unpacked
install -m 0755 unpacked/usr/bin/runsc "$TOOLS/bin/runsc"
