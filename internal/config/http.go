package config

import "errors"

// HTTP holds the settings of the listener that `--http` names.
type HTTP struct {
	CertFile string `yaml:"cert_file"`
	KeyFile  string `yaml:"key_file"`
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
