package sudo

import (
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

// kept lists the caller's variables that a command gets without -E: those about the terminal and the language, and
// those by which programs find the gateway and the package indexes.
var kept = []string{
	"TERM", "COLORTERM", "LANG", "LANGUAGE", "LC_*", "TZ", "DEBIAN_FRONTEND",
	"*_PROXY", "*_proxy", "SSL_CERT_FILE", "*_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS",
	"PIP_*", "npm_config_*", "APT_CONFIG", aptSourcesVariable,
}

// environment returns a command's variables. The sandbox's own are the base.
func environment(o options, base, callers []string, caller, target account) []string {
	env := slices.DeleteFunc(slices.Clone(callers), func(pair string) bool {
		name, _, _ := strings.Cut(pair, "=")
		matches := func(pattern string) bool {
			ok, _ := path.Match(pattern, name) // The patterns are valid.
			return ok
		}
		// The prefix would send npm's global packages to the caller's home.
		usual := slices.ContainsFunc(kept, matches) && name != "npm_config_prefix"
		return !o.keepAll && !usual && !slices.Contains(o.keep, name)
	})
	own := []string{
		"USER=" + target.name, "LOGNAME=" + target.name,
		"SUDO_USER=" + caller.name, "SUDO_UID=" + strconv.Itoa(int(caller.user)), "SUDO_GID=" + strconv.Itoa(int(caller.group)),
	}
	home := []string{"HOME=" + target.home, "SHELL=" + target.shell}
	if o.setHome || o.login {
		own = append(own, home...)
	}
	system := "PATH=" + strings.TrimPrefix(wire.Getenv(base, "PATH"), wire.HomeDir+"/.local/bin:")
	return wire.MergeEnv(base, home, []string{system}, env, own, o.set)
}
