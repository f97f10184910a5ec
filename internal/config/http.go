package config

import (
	"errors"
	"fmt"
	"net/netip"

	"go.yaml.in/yaml/v3"

	"github.com/sluice-run/sluice/internal/suggest"
)

// HTTP holds the settings of the listener that `--http` names.
type HTTP struct {
	CertFile string `yaml:"cert_file"`
	KeyFile  string `yaml:"key_file"`
	// TrustedProxies may say, in X-Forwarded-For, whom a request came from.
	TrustedProxies []Network `yaml:"trusted_proxies"`
}

// A Network is written as an address, or as a range such as "127.0.0.0/8".
type Network netip.Prefix

// UnmarshalYAML implements [yaml.Unmarshaler].
func (n *Network) UnmarshalYAML(node *yaml.Node) error {
	prefix, err := netip.ParsePrefix(node.Value)
	if addr, addrErr := netip.ParseAddr(node.Value); addrErr == nil {
		prefix, err = addr.Prefix(addr.BitLen())
	}
	if err != nil {
		return fmt.Errorf(`line %d: %s is not an address or a range such as "127.0.0.0/8"`, node.Line, suggest.Quote(node.Value))
	}
	*n = Network(prefix)
	return nil
}

func (h HTTP) validate() error {
	if (h.CertFile == "") != (h.KeyFile == "") {
		return errors.New("http: cert_file and key_file go together")
	}
	return nil
}

// TenantOf returns the tenant of a login, or "" if the file does not say. With
// no users, the login without a name is in the one tenant that is listed.
func (c Config) TenantOf(login string) string {
	for name, tenant := range c.Tenants {
		if len(c.Tenants) == 1 {
			return name
		}
		for _, user := range tenant.Users {
			if user.Name == login {
				return name
			}
		}
	}
	return ""
}
