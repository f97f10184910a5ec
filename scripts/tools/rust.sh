# shellcheck shell=bash
# The Rust that builds the built-in analyzers. It is one exact build, because
# the committed modules are compared with a rebuild byte for byte.
if [ ! -d "$TOOLS/conda/rust/lib/rustlib/wasm32-unknown-unknown" ]; then
	if ! have micromamba; then
		echo "the pinned Rust comes from conda-forge: install micromamba, then try again" >&2
		exit 1
	fi
	micromamba create -q -y -p "$TOOLS/conda/rust" -c conda-forge --no-deps \
		rust=1.96.0 rust-std-wasm32-unknown-unknown=1.96.0 "rust-std-$(uname -m)-unknown-linux-gnu=1.96.0"
fi
apt_install gcc libc6-dev zstd
