package egress

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/sluice-run/sluice/internal/access"
	"github.com/sluice-run/sluice/internal/access/target"
	"github.com/sluice-run/sluice/stages/dispatch/egress/credentials"
	"github.com/sluice-run/sluice/stages/dispatch/egress/dial"
)

// settings is a [Config] that has been checked and parsed.
type settings struct {
	gitHosts                []*gitHost
	secrets                 []*secret
	indexes                 []*index
	network                 dial.Rules
	authorName, authorEmail string
	maxPush, maxBody        int64
}

type gitHost struct {
	prefix   target.Repository
	tenants  []string
	username string
	source   credentials.Source
	api      *credentials.GitHub // nil where the host has no GitHub API
}

type secret struct {
	SecretConfig
	value credentials.Location
	hosts target.Patterns
}

type index struct {
	kind, url  string
	origin     target.Origin
	root       string // the path below which the origin may be read
	tenants    []string
	username   string
	token      credentials.Location
	extraHosts target.Patterns
	// These are nil unless it is a Debian index, and has a key of its own.
	apt    *AptConfig
	aptKey aptKey
}

const valueMark = "{value}"

func (c Config) compile() (*settings, error) {
	set := &settings{
		maxPush: int64(cmp.Or(c.Git.MaxPushMB, 100)) << 20,
		maxBody: int64(cmp.Or(c.Egress.MaxBodyMB, 32)) << 20,
	}
	if c.Git.MaxPushMB < 0 || c.Git.MaxPushMB > 2048 {
		return nil, errors.New("git.max_push_mb: must be from 1 to 2048")
	}
	if c.Egress.MaxBodyMB < 0 || c.Egress.MaxBodyMB > 2048 {
		return nil, errors.New("egress.max_body_mb: must be from 1 to 2048")
	}
	name, rest, _ := strings.Cut(cmp.Or(c.Git.Author, "Sluice <sluice@localhost>"), " <")
	email, closed := strings.CutSuffix(rest, ">")
	if !closed || name == "" || email == "" || strings.ContainsAny(name+email, "<>\r\n\x00") {
		return nil, errors.New(`git.author: write it as "Name <address>"`)
	}
	set.authorName, set.authorEmail = name, email

	for i, credential := range c.Git.Credentials {
		host, err := credential.compile()
		if err != nil {
			return nil, fmt.Errorf("git.credentials[%d].%w", i, err)
		}
		if slices.ContainsFunc(set.gitHosts, func(h *gitHost) bool { return h.prefix == host.prefix && overlap(h.tenants, host.tenants) }) {
			return nil, fmt.Errorf("git.credentials[%d].url: an earlier credential has the same URL and tenant", i)
		}
		set.gitHosts = append(set.gitHosts, host)
	}
	for i, config := range c.Secrets {
		s, err := config.compile()
		if err != nil {
			return nil, fmt.Errorf("secrets[%d].%w", i, err)
		}
		if slices.ContainsFunc(set.secrets, func(o *secret) bool { return o.Name == s.Name && overlap(o.Tenants, s.Tenants) }) {
			return nil, fmt.Errorf("secrets[%d].name: an earlier secret has the same name and tenant", i)
		}
		set.secrets = append(set.secrets, s)
	}
	for i, config := range []*IndexConfig{c.Packages.Pip, c.Packages.NPM} {
		if kind := []string{"pip", "npm"}[i]; config != nil {
			x, err := config.compile(kind)
			if err != nil {
				return nil, fmt.Errorf("packages.%s.%w", kind, err)
			}
			set.indexes = append(set.indexes, x)
		}
	}
	if c.Packages.Apt != nil {
		x, err := c.Packages.Apt.compile()
		if err != nil {
			return nil, fmt.Errorf("packages.apt.%w", err)
		}
		set.indexes = append(set.indexes, x)
	}
	// On one host, the index with the longer path is meant.
	slices.SortStableFunc(set.indexes, func(a, b *index) int { return len(b.root) - len(a.root) })
	var err error
	if set.network, err = c.Egress.compile(); err != nil {
		return nil, fmt.Errorf("egress.%w", err)
	}
	return set, nil
}

var errNoTenants = errors.New(`tenants: list the tenants that may use it, such as [default], or ["*"] for all`)

func overlap(a, b []string) bool {
	return slices.Contains(a, "*") || slices.ContainsFunc(a, func(tenant string) bool { return access.Serves(b, tenant) })
}

func isVariableName(s string) bool {
	ok, _ := regexp.MatchString(`^[A-Za-z_][A-Za-z0-9_]*$`, s)
	return ok
}

// location checks the pair of fields <field>_env and <field>_file. It does not
// repeat a bad value, which is often the secret itself.
func location(field, env, file string, required bool) (credentials.Location, error) {
	l := credentials.Location{Env: env, File: file}
	switch {
	case env != "" && file != "", required && l.IsZero():
		return l, fmt.Errorf("%[1]s_env: set one of %[1]s_env and %[1]s_file", field)
	case env != "" && !isVariableName(env):
		return l, fmt.Errorf("%s_env: give the name of a variable, with no $, and not its value", field)
	}
	return l, nil
}

func (c GitCredential) compile() (*gitHost, error) {
	prefix, err := target.ParsePrefix(c.URL)
	if err != nil {
		return nil, fmt.Errorf("url: %w", err)
	}
	if len(c.Tenants) == 0 {
		return nil, errNoTenants
	}
	if strings.Contains(c.Username, ":") {
		return nil, errors.New("username: may not hold a colon")
	}
	host := &gitHost{prefix: prefix, tenants: c.Tenants, username: cmp.Or(c.Username, "x-access-token")}
	if api := cmp.Or(c.APIURL, c.usualAPI(prefix.Origin)); api != "" {
		origin, p, err := target.ParseURL(api)
		if err != nil {
			return nil, fmt.Errorf("api_url: %w", err)
		}
		host.api = &credentials.GitHub{
			URL: &url.URL{Scheme: origin.Scheme, Host: origin.Authority(), Path: strings.TrimSuffix(p, "/") + "/"},
		}
	}
	token, err := location("token", c.TokenEnv, c.TokenFile, false)
	if err != nil {
		return nil, err
	}
	if token.IsZero() == (c.GitHubApp == nil) {
		return nil, errors.New("token_env: set one of token_env, token_file and github_app")
	}
	host.source = token
	if app := c.GitHubApp; app != nil {
		if app.AppID == "" {
			return nil, errors.New("github_app.app_id: give the app's id or client id")
		}
		key, err := location("github_app.private_key", app.PrivateKeyEnv, app.PrivateKeyFile, true)
		if err != nil {
			return nil, err
		}
		host.source = &credentials.GitHubApp{API: host.api, ID: app.AppID, Key: key, Installation: app.InstallationID}
	}
	return host, nil
}

func (c GitCredential) usualAPI(origin target.Origin) string {
	switch {
	case origin.Host == "github.com":
		return "https://api.github.com"
	case c.GitHubApp != nil:
		return origin.String() + "/api/v3"
	}
	return ""
}

func (c SecretConfig) compile() (*secret, error) {
	if !isVariableName(c.Name) {
		return nil, errors.New("name: use letters, digits and _, since it names a variable in the sandbox")
	}
	if len(c.Tenants) == 0 {
		return nil, errNoTenants
	}
	value, err := location("value", c.ValueEnv, c.ValueFile, true)
	if err != nil {
		return nil, err
	}
	hosts, err := target.ParsePatterns(c.Hosts)
	if err != nil {
		return nil, fmt.Errorf("hosts: %w", err)
	}
	if c.Variable {
		if len(hosts) > 0 || c.Header != "" || c.Format != "" || c.PlainHTTP {
			return nil, errors.New("variable: a secret that the program holds takes no hosts, header, format or plain_http")
		}
		return &secret{SecretConfig: c, value: value}, nil
	}
	c.Header = cmp.Or(c.Header, "Authorization")
	if c.Format == "" && strings.EqualFold(c.Header, "Authorization") {
		c.Format = "Bearer " + valueMark
	}
	c.Format = cmp.Or(c.Format, valueMark)
	switch {
	case len(hosts) == 0:
		return nil, errors.New("hosts: list the hosts that receive the secret, or set variable: true to hand it to the program")
	case !httpguts.ValidHeaderFieldName(c.Header):
		return nil, fmt.Errorf("header: %q is not the name of a header", c.Header)
	case !strings.Contains(c.Format, valueMark) || !httpguts.ValidHeaderFieldValue(c.Format):
		return nil, errors.New("format: must be one line that holds " + valueMark)
	}
	return &secret{SecretConfig: c, value: value, hosts: hosts}, nil
}

func (c IndexConfig) compile(kind string) (*index, error) {
	origin, root, err := target.ParseURL(c.URL)
	if err != nil {
		return nil, fmt.Errorf("url: %w", err)
	}
	root = strings.TrimSuffix(root, "/")
	x := &index{kind: kind, url: origin.String() + root + "/", origin: origin, root: root, tenants: c.Tenants, username: c.Username}
	if kind == "pip" {
		x.root = path.Dir(cmp.Or(root, "/")) // an index keeps its files beside /simple
	}
	if x.token, err = location("token", c.TokenEnv, c.TokenFile, c.Username != ""); err != nil {
		return nil, err
	}
	if len(x.tenants) == 0 {
		if !x.token.IsZero() {
			return nil, errNoTenants
		}
		x.tenants = []string{"*"}
	}
	if x.extraHosts, err = target.ParsePatterns(c.ExtraHosts); err != nil {
		return nil, fmt.Errorf("extra_hosts: %w", err)
	}
	return x, nil
}

func (c NetworkConfig) compile() (rules dial.Rules, err error) {
	for i, entry := range c.PrivateHosts {
		if prefix, err := netip.ParsePrefix(entry); err == nil {
			rules.PrivateRanges = append(rules.PrivateRanges, prefix)
			continue
		}
		pattern, err := target.ParsePattern(entry)
		if err != nil {
			return rules, fmt.Errorf("private_hosts[%d]: %w", i, err)
		}
		rules.PrivateHosts = append(rules.PrivateHosts, pattern)
	}
	if rules.NoProxy, err = target.ParsePatterns(c.NoProxy); err != nil {
		return rules, fmt.Errorf("no_proxy: %w", err)
	}
	auth, err := location("proxy_auth", c.ProxyAuthEnv, c.ProxyAuthFile, false)
	if err != nil {
		return rules, err
	}
	if c.Proxy == "" {
		if !auth.IsZero() || c.ProxyResolves {
			return rules, errors.New("proxy: must be set for the other proxy settings to apply")
		}
		return rules, nil
	}
	origin, _, err := target.ParseURL(c.Proxy)
	if err != nil {
		return rules, fmt.Errorf("proxy: %w", err)
	}
	rules.Proxy = &dial.Proxy{Origin: origin, Auth: auth, Resolves: c.ProxyResolves}
	return rules, nil
}
