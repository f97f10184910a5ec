package egress

import (
	"github.com/sluice-run/sluice/internal/access"
)

// Config is the operator's part of the configuration file. It names the places
// where secrets are kept and holds none.
type Config struct {
	Git      GitConfig      `yaml:"git"`
	Secrets  []SecretConfig `yaml:"secrets"`
	Packages PackagesConfig `yaml:"packages"`
	Egress   NetworkConfig  `yaml:"egress"`
}

// GitConfig says how repositories are reached.
type GitConfig struct {
	Credentials []GitCredential `yaml:"credentials"`
	// Author is the default author of commits, as "Name <address>".
	Author string `yaml:"author"`
	// MaxPushMB bounds the pack of one push. The default is 100.
	MaxPushMB int `yaml:"max_push_mb"`
}

// A GitCredential serves the repositories below a URL. The longest URL wins.
type GitCredential struct {
	URL string `yaml:"url"`
	// Tenants may use the credential. "*" is every tenant.
	Tenants   []string   `yaml:"tenants"`
	TokenEnv  string     `yaml:"token_env"`
	TokenFile string     `yaml:"token_file"`
	GitHubApp *GitHubApp `yaml:"github_app"`
	// Username goes with the token. The default is "x-access-token".
	Username string `yaml:"username"`
	// APIURL is GitHub's REST API, for pull requests and for an app. It is
	// known for github.com, and is /api/v3 on the host of any other app.
	APIURL string `yaml:"api_url"`
}

// A GitHubApp mints a token for each execution and repository.
type GitHubApp struct {
	AppID          string `yaml:"app_id"`
	PrivateKeyEnv  string `yaml:"private_key_env"`
	PrivateKeyFile string `yaml:"private_key_file"`
	// InstallationID is looked up by repository when it is zero.
	InstallationID int64 `yaml:"installation_id"`
}

// A SecretConfig is a secret that a request can ask for by name. The program
// finds a placeholder in the variable of that name, or with Variable the value.
type SecretConfig struct {
	Name      string   `yaml:"name"`
	Tenants   []string `yaml:"tenants"`
	ValueEnv  string   `yaml:"value_env"`
	ValueFile string   `yaml:"value_file"`
	// Hosts receive the secret in Header, written as Format with the secret in
	// place of "{value}". The default is "Authorization: Bearer {value}", and
	// the bare value in any other header.
	Hosts  []string `yaml:"hosts"`
	Header string   `yaml:"header"`
	Format string   `yaml:"format"`
	// PlainHTTP lets the header go out without TLS.
	PlainHTTP bool `yaml:"plain_http"`
	// Variable hands the value itself to the program.
	Variable bool `yaml:"variable"`
}

// PackagesConfig names the package indexes. There is no default.
type PackagesConfig struct {
	Pip *IndexConfig `yaml:"pip"`
	NPM *IndexConfig `yaml:"npm"`
	Apt *AptConfig   `yaml:"apt"`
}

// An IndexConfig is one package index, which programs may only read.
type IndexConfig struct {
	URL string `yaml:"url"`
	// Tenants may be left out, for every tenant, when there is no token.
	Tenants   []string `yaml:"tenants"`
	TokenEnv  string   `yaml:"token_env"`
	TokenFile string   `yaml:"token_file"`
	// Username makes the token a password. Without it, it is a bearer token.
	Username string `yaml:"username"`
	// ExtraHosts serve the index's files. They get no token.
	ExtraHosts []string `yaml:"extra_hosts"`
}

// NetworkConfig says how the gateway itself reaches the network.
type NetworkConfig struct {
	// PrivateHosts are the host patterns and address ranges that a grant may
	// reach although they are not public.
	PrivateHosts []string `yaml:"private_hosts"`
	// CAFile holds authorities to trust beside the system's.
	CAFile string `yaml:"ca_file"`
	// Proxy is the URL of an upstream proxy that accepts CONNECT.
	Proxy string `yaml:"proxy"`
	// ProxyAuthEnv or ProxyAuthFile holds "user:password" for the proxy.
	ProxyAuthEnv  string `yaml:"proxy_auth_env"`
	ProxyAuthFile string `yaml:"proxy_auth_file"`
	// ProxyResolves sends the proxy names and not checked addresses, which
	// leaves it to the proxy to keep names from leading to private addresses.
	ProxyResolves bool `yaml:"proxy_resolves"`
	// NoProxy lists the host patterns that are dialled directly.
	NoProxy []string `yaml:"no_proxy"`
	// MaxBodyMB bounds the body of an inspected request. The default is 32.
	MaxBodyMB int `yaml:"max_body_mb"`
}

// Validate reports the first fault, by its field. It reads no file or variable,
// so it also passes on a machine that does not hold the secrets.
func (c Config) Validate() error {
	_, err := c.compile()
	return err
}

// Summary describes a valid configuration. No list in it is nil.
func (c Config) Summary() (access.Summary, error) {
	sum := access.Summary{
		Repositories: []access.RepositorySummary{},
		Secrets:      []access.SecretSummary{},
		Indexes:      []access.IndexSummary{},
	}
	set, err := c.compile()
	if err != nil {
		return sum, err
	}
	for _, h := range set.gitHosts {
		sum.Repositories = append(sum.Repositories, access.RepositorySummary{
			Prefix: h.prefix.String() + "/", Tenants: h.tenants, PullRequests: h.api != nil,
		})
	}
	for _, s := range set.secrets {
		hosts := []string{}
		for _, p := range s.hosts {
			hosts = append(hosts, p.String())
		}
		sum.Secrets = append(sum.Secrets, access.SecretSummary{Name: s.Name, Tenants: s.Tenants, Hosts: hosts, Variable: s.Variable})
	}
	for _, x := range set.indexes {
		sum.Indexes = append(sum.Indexes, access.IndexSummary{Kind: x.kind, URL: x.url, Tenants: x.tenants})
	}
	return sum, nil
}
