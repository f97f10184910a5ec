# shellcheck shell=bash
# What checks the files in deploy/.
apt_install python3-venv
have systemd-analyze || apt_install systemd
go_tool kustomize kustomize=5.8.1 sigs.k8s.io/kustomize/kustomize/v5@v5.8.1
if [ ! -x "$TOOLS/bin/docker-compose" ]; then
	micromamba create -q -y -p "$TOOLS/conda/docker-compose" -c conda-forge docker-compose=5.5.1
	ln -sf ../conda/docker-compose/bin/docker-compose "$TOOLS/bin/"
fi
if [ ! -x "$TOOLS/bin/kubernetes-validate" ]; then
	/usr/bin/python3 -m venv "$TOOLS/kubernetes-validate"
	"$TOOLS/kubernetes-validate/bin/pip" install -q 'kubernetes-validate==1.37.0'
	ln -sf ../kubernetes-validate/bin/kubernetes-validate "$TOOLS/bin/"
fi
# The package is only unpacked, since installing it would start a server.
if ! have promtool; then
	work=$(mktemp -d)
	trap 'rm -rf "$work"' EXIT
	cd "$work" || exit
	as_root apt-get update -qq || true
	package=prometheus
	apt-cache show promtool >/dev/null 2>&1 && package=promtool
	apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$package"
	dpkg-deb -x ./*.deb unpacked
	install -m 0755 unpacked/usr/bin/promtool "$TOOLS/bin/promtool"
fi
