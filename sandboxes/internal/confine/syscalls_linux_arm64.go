package confine

import "golang.org/x/sys/unix"

const architecture = unix.AUDIT_ARCH_AARCH64

// allowedHere is empty: this architecture has no older forms of the allowed calls.
var allowedHere []uint32
