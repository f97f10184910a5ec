package broker

import (
	"strings"
	"testing"

	"github.com/sluice-run/sluice/internal/config"
)

// The refusal comes while the settings are made, so this test binds nothing even if it fails.
func TestAListenerOffLoopbackNeedsUsers(t *testing.T) {
	t.Setenv("PASSWORD", "a password")
	login := config.Login{Name: "ada", PasswordEnv: "PASSWORD"}
	open := config.Config{Tenants: map[string]config.Tenant{"acme": {}}, Operators: []config.Operator{{Login: login, Role: "admin"}}}
	closed := config.Config{Tenants: map[string]config.Tenant{"acme": {Users: []config.Login{login}}}}
	for listen, loopback := range map[string]bool{
		"127.0.0.1:4222": true, "[::1]:4222": true, "localhost:4222": true,
		":4222": false, "0.0.0.0:4222": false, "[::]:4222": false, "192.0.2.1:4222": false, "localhost.example.com:4222": false,
	} {
		for _, c := range []config.Config{{}, open, closed} {
			settings, err := new(Server).settings(Options{Config: c, Listen: listen, DataDir: t.TempDir()})
			switch allowed := loopback || c.HasUsers(); {
			case !allowed && (err == nil || !strings.Contains(err.Error(), "add users")), allowed && err != nil:
				t.Errorf("%s, with users %v: %v", listen, c.HasUsers(), err)
			case allowed && (!settings.SyncAlways || (settings.NoAuthUser == "") != c.HasUsers()):
				t.Errorf("%s: sync is %v, and the user with no login is %q", listen, settings.SyncAlways, settings.NoAuthUser)
			}
		}
	}
}
