package launch

import (
	"fmt"
	"os"
	"strings"
)

// AdviseUserNamespaces adds the fix to an error, if a setting of this host
// forbids the user namespaces that a sandbox needs.
func AdviseUserNamespaces(err error) error {
	is := func(setting, value string) bool {
		text, _ := os.ReadFile("/proc/sys/" + setting) // most kernels have only some of these
		return strings.TrimSpace(string(text)) == value
	}
	rootless := os.Geteuid() != 0
	var fix string
	switch {
	case is("user/max_user_namespaces", "0"):
		fix = "this host allows no user namespaces: run `sudo sysctl user.max_user_namespaces=10000`"
	case rootless && is("kernel/unprivileged_userns_clone", "0"):
		fix = "this host allows user namespaces to root alone: run `sudo sysctl kernel.unprivileged_userns_clone=1`"
	case rootless && is("kernel/apparmor_restrict_unprivileged_userns", "1"):
		fix = "AppArmor restricts user namespaces here: give Sluice's programs a profile with `userns,`, " +
			"or run `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`"
	case strings.Contains(err.Error(), "operation not permitted"):
		fix = "sandboxes need user namespaces and mounts, which a container allows only when it is privileged"
	default:
		return err
	}
	return fmt.Errorf("%w; %s", err, fix)
}
