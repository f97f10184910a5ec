package skeleton

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

// sharedWithRoot lists what dpkg and apt need from the host to add to its /usr: the record of what is installed there,
// and Debian's public keys. The host's own sources and settings for apt, which may hold passwords, are not among them.
var sharedWithRoot = []string{
	"/var/lib/dpkg/status", "/var/lib/dpkg/info", "/var/lib/dpkg/alternatives", "/var/lib/dpkg/diversions", "/var/lib/dpkg/arch",
	"/etc/apt/trusted.gpg.d", "/etc/dpkg/origins", "/etc/debconf.conf", "/etc/debian_version",
	"/etc/ld.so.conf", "/etc/ld.so.conf.d", "/etc/ca-certificates.conf", "/etc/python3", "/etc/login.defs", "/etc/shells",
}

// copiedForRoot lists the files that go with those, in folders that hold others too.
var copiedForRoot = []string{"/var/lib/dpkg/triggers/File", "/var/lib/dpkg/triggers/ldconfig", "/var/lib/dpkg/triggers/Unincorp"}

var foldersForRoot = []string{
	"/mnt", "/opt", "/run/lock", "/srv", "/etc/default", "/etc/profile.d",
	"/etc/apt/apt.conf.d", "/etc/apt/preferences.d", "/etc/apt/sources.list.d",
	"/var/cache/apt/archives/partial", "/var/cache/debconf", "/var/lib/apt/lists/partial",
	"/var/lib/dpkg/triggers", "/var/lib/dpkg/updates", "/var/log/apt", "/var/mail", "/var/spool",
}

// BuildForRoot is [Build] for a root that will be writable. It adds what is needed to install packages and to add users.
func BuildForRoot(dir string, more ...string) (binds []string, err error) {
	binds, err = Build(dir, slices.Concat(sharedWithRoot, more)...)
	b := builder{dir: dir}
	for _, path := range foldersForRoot {
		b.folder(path)
	}
	for _, path := range copiedForRoot {
		if text, err := os.ReadFile(path); err == nil {
			b.file(path, string(text))
		}
	}
	b.link("/var/run", "/run")
	b.link("/var/lock", "/run/lock")
	// Packages count on the accounts that every Debian system has.
	b.file("/etc/passwd", textOr("/usr/share/base-passwd/passwd.master", "root:*:0:0::/root:/bin/bash\nnobody:*:65534:65534::/:/bin/false\n")+
		fmt.Sprintf("sandbox:*:%d:%d::%s:/bin/bash\n", wire.UserID, wire.GroupID, wire.HomeDir))
	b.file("/etc/group", textOr("/usr/share/base-passwd/group.master", "root:*:0:\nnogroup:*:65534:\n")+
		fmt.Sprintf("sandbox:*:%d:\n", wire.GroupID))
	b.file("/etc/pam.d/other", "auth required pam_rootok.so\naccount required pam_permit.so\nsession required pam_permit.so\n")
	return binds, errors.Join(err, b.err)
}

func textOr(file, fallback string) string {
	if text, err := os.ReadFile(file); err == nil {
		return string(text)
	}
	return fallback
}
