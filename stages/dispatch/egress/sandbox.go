package egress

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice-run/sluice/internal/access/target"
	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/stages/dispatch/egress/intercept"
)

const (
	proxyURL  = "http://" + sandboxes.ProxyAddr
	caPath    = sandboxes.HomeDir + "/.sluice/ca.pem"
	pythonDir = sandboxes.HomeDir + "/.sluice/python"
)

// userCustomize lets a running Python import what it has just installed. Python
// leaves the user's package folder off the path if it is missing at start-up.
const userCustomize = `import os, site, sys

folder = site.getusersitepackages()
if folder not in sys.path:
    os.makedirs(folder, exist_ok=True)
    system = [i for i, entry in enumerate(sys.path) if entry.endswith("-packages")]
    sys.path.insert(min(system, default=len(sys.path)), folder)
`

// A File is one that the sandbox needs before anything runs.
type File struct {
	// Path is absolute, and below the sandbox's home.
	Path    string
	Content []byte
}

// Env returns the NAME=value pairs for every command in the sandbox. It holds
// the value of each secret that was granted as a variable, so never record it.
func (s *Session) Env() []string {
	direct := strings.Join(s.ownLoopback(), ",")
	proxy, naming := s.proxyEnv()
	env := []string{
		"HTTP_PROXY=" + proxy, "HTTPS_PROXY=" + proxy, "NO_PROXY=" + direct,
		"http_proxy=" + proxy, "https_proxy=" + proxy, "no_proxy=" + direct,
		// The system's Python is read-only here, so pip installs for the user.
		"PIP_BREAK_SYSTEM_PACKAGES=1", "PIP_DISABLE_PIP_VERSION_CHECK=1", "npm_config_update_notifier=false",
	}
	if len(s.inspected)+len(s.tunneled)+len(s.indexes) == 0 {
		env = append(env, "PIP_RETRIES=0", "npm_config_fetch_retries=0")
	}
	if s.exec.Lasting || len(s.inspected)+len(s.tunneled)+len(s.indexes) > 0 {
		env = append(env, "NODE_USE_ENV_PROXY=1")
	}
	if s.needsCA() {
		for _, name := range []string{
			"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS",
		} {
			env = append(env, name+"="+caPath)
		}
	}
	for _, index := range s.indexes {
		env = append(env, index.env()...)
	}
	return slices.Concat(env, naming, s.variables)
}

func (x *index) env() []string {
	if x.apt != nil {
		return x.aptEnv()
	}
	if x.kind == "npm" {
		return []string{
			"npm_config_registry=" + x.url, "npm_config_prefix=" + sandboxes.HomeDir + "/.local",
			"npm_config_audit=false", "npm_config_fund=false",
		}
	}
	env := []string{"PIP_INDEX_URL=" + x.url, "PIP_ROOT_USER_ACTION=ignore", "PIP_NO_CACHE_DIR=1", "PYTHONPATH=" + pythonDir}
	if x.origin.Scheme == "http" {
		env = append(env, "PIP_TRUSTED_HOST="+x.origin.Authority())
	}
	return env
}

// ownLoopback lists the names that mean the sandbox itself: the usual ones,
// less those that the grant gives to the worker's side.
func (s *Session) ownLoopback() []string {
	return slices.DeleteFunc([]string{"localhost", "127.0.0.1", "::1"}, func(host string) bool {
		names := func(p target.Pattern) bool { return p.Host == host && !p.Wildcard }
		return slices.ContainsFunc(s.inspected, names) || slices.ContainsFunc(s.tunneled, names) ||
			slices.ContainsFunc(s.indexes, func(x *index) bool { return x.origin.Host == host })
	})
}

func (s *Session) needsCA() bool { return s.authority != nil || len(s.tunneled) > 0 }

// Files returns what to write into the sandbox, with mode 0644. An empty grant
// needs none. They hold no secret.
func (s *Session) Files() []File {
	var files []File
	if s.needsCA() {
		var bundle []byte
		if s.authority != nil {
			bundle = s.authority.PEM()
		}
		if len(s.tunneled) > 0 {
			bundle = slices.Concat(bundle, s.gateway.privateCA, intercept.SystemRoots())
		}
		files = append(files, File{caPath, bundle})
	}
	if len(s.repositories) > 0 {
		files = append(files, File{sandboxes.HomeDir + "/.gitconfig", s.gitConfig()})
	}
	if s.HasIndex("pip") {
		files = append(files, File{pythonDir + "/usercustomize.py", []byte(userCustomize)})
	}
	return append(files, s.aptFiles()...)
}

// gitConfig points every spelling of a granted host's URLs at the gateway.
func (s *Session) gitConfig() []byte {
	quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace
	config := fmt.Appendf(nil, "[user]\n\tname = \"%s\"\n\temail = \"%s\"\n[push]\n\tdefault = current\n[lfs]\n\tlocksverify = false\n",
		quote(s.gateway.authorName), quote(s.gateway.authorEmail))
	var origins []target.Origin
	for _, r := range s.repositories {
		if !slices.Contains(origins, r.Origin) {
			origins = append(origins, r.Origin)
		}
	}
	// Of two equal prefixes git takes the first, and SSH is likeliest to mean HTTPS on 443.
	slices.SortStableFunc(origins, func(a, b target.Origin) int {
		return cmp.Or(cmp.Compare(b.Scheme, a.Scheme), cmp.Compare(len(a.Authority()), len(b.Authority())))
	})
	for _, o := range origins {
		config = fmt.Appendf(config, "[url \"%s/\"]\n", gitURL(o))
		for _, prefix := range []string{
			o.String() + "/", o.Scheme + "://" + o.Endpoint.String() + "/", "git@" + o.Name() + ":", "ssh://git@" + o.Name() + "/",
		} {
			config = fmt.Appendf(config, "\tinsteadOf = \"%s\"\n", prefix)
		}
	}
	return config
}
