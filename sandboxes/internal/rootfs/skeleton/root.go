package skeleton

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

// sharedWithRoot lists what dpkg and apt need from the host to add to its /usr: the record of what is installed there,
// and Debian's public keys. The host's own sources and settings for apt, which may hold passwords, are not among them.
var sharedWithRoot = []string{
	"/var/lib/dpkg", "/etc/apt/trusted.gpg.d", "/etc/dpkg/origins", "/etc/debconf.conf", "/etc/debian_version",
	"/etc/ld.so.conf", "/etc/ld.so.conf.d", "/etc/ca-certificates.conf", "/etc/python3", "/etc/login.defs", "/etc/shells",
}

var foldersForRoot = []string{
	"/mnt", "/opt", "/run/lock", "/srv", "/etc/default", "/etc/profile.d",
	"/etc/apt/apt.conf.d", "/etc/apt/preferences.d", "/etc/apt/sources.list.d",
	"/var/cache/apt/archives/partial", "/var/cache/debconf", "/var/lib/apt/lists/partial",
	"/var/log/apt", "/var/mail", "/var/spool",
}

// BuildForRoot is [Build] for a root that will be writable. It adds what is needed to install packages and to add users.
func BuildForRoot(dir string, more ...string) (binds []string, err error) {
	binds, err = Build(dir, slices.Concat(sharedWithRoot, more)...)
	b := builder{dir: dir}
	for _, path := range foldersForRoot {
		b.folder(path)
	}
	b.link("/var/run", "/run")
	b.link("/var/lock", "/run/lock")
	b.file("/etc/passwd", "root:*:0:0::/root:/bin/bash\n"+systemAccounts("/etc/passwd")+
		fmt.Sprintf("sandbox:*:%d:%d::%s:/bin/bash\n", wire.UserID, wire.GroupID, wire.HomeDir))
	b.file("/etc/group", "root:*:0:\n"+systemAccounts("/etc/group")+fmt.Sprintf("sandbox:*:%d:\n", wire.GroupID))
	b.file("/etc/pam.d/other", "auth required pam_rootok.so\naccount required pam_permit.so\nsession required pam_permit.so\n")
	return binds, errors.Join(err, b.err)
}

// systemAccounts returns the users or groups that the host's packages have added, which dpkg counts on. It leaves out
// those of people, and every password, full name and list of members.
func systemAccounts(file string) string {
	const nobody = 65534
	text, _ := os.ReadFile(file) // Without it there are none.
	var list strings.Builder
	for line := range strings.Lines(string(text)) {
		fields := strings.Split(strings.TrimSuffix(line, "\n"), ":")
		if len(fields) < 4 || fields[0] == "sandbox" {
			continue
		}
		if id, _ := strconv.Atoi(fields[2]); id <= 0 || id >= wire.UserID && id != nobody {
			continue
		}
		fields[1] = "*"
		fields[min(4, len(fields)-1)] = "" // A user's full name, or a group's members.
		list.WriteString(strings.Join(fields, ":") + "\n")
	}
	return list.String()
}
