# shellcheck shell=bash
# What stands in for Firecracker in the tests: QEMU, and rust-vmm's vsock device
# for it, which speaks to the host as Firecracker's does.
apt_install qemu-system-x86 e2fsprogs xz-utils mmdebstrap debian-archive-keyring
have vhost-device-vsock && exit
"$ROOT/scripts/install-tools" rust
PATH=$TOOLS/conda/rust/bin:$PATH CARGO_PROFILE_DEV_DEBUG=0 cargo install --quiet --debug --locked --root "$TOOLS" vhost-device-vsock@0.3.0
