package cluster

import (
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/sluice-run/sluice/internal/nats/broker"
)

func TestParseNodes(t *testing.T) {
	for address, want := range map[string]Node{
		"nats.example.com": {Host: "nats.example.com", Port: 4222, RoutePort: 6222},
		" a:5000":          {Host: "a", Port: 5000, RoutePort: 7000},
		"[::1]:1:2":        {Host: "::1", Port: 1, RoutePort: 2},
	} {
		want.Name = "nats-0"
		if got, err := ParseNodes([]string{address}, nil); err != nil || !reflect.DeepEqual(got, []Node{want}) {
			t.Errorf("%s: %+v, %v", address, got, err)
		}
	}
	for addresses, want := range map[string]string{
		"a,b":                    "1, 3 or 5",
		"a,b,a":                  "another node's",
		"a:65000":                "out of range",
		"a:99999999999999999999": "out of range",
		"0.0.0.0":                "others can reach",
		"":                       "others can reach",
		"a\"\ninclude x":         "others can reach", "tls://a:4222": "HOST:PORT", "::1": "HOST:PORT",
	} {
		if _, err := ParseNodes(strings.Split(addresses, ","), nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: %v", addresses, err)
		}
	}
}

func TestAFolderRefusesWhatWouldHarmIt(t *testing.T) {
	dir := t.TempDir()
	nodes := []Node{{Name: "nats-0", Host: "a", Port: 4222, RoutePort: 6222}}
	refused := func(want string, err error) {
		t.Helper()
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
	refused("a tenant's name", Create(dir, nodes, []broker.Login{{Name: "a", Tenant: "a.>"}}))
	if err := Create(dir, nodes, []broker.Login{
		{Name: "ada", Tenant: "acme"}, {Name: "bob", Tenant: "acme"}, {Name: "gus", Tenant: "globex"},
	}); err != nil {
		t.Fatal("after a failure:", err)
	}
	refused("not empty", Create(dir, nodes, nil))
	_, err := Open(t.TempDir())
	refused("not a cluster's folder", err)
	state, _ := os.ReadFile(filepath.Join(dir, stateFile))
	for edit, want := range map[string]string{
		`"role": "Admin"`: "no role", `"role": "owner"`: "no role", `"tenant": "*"`: "a tenant's name",
	} {
		edited := t.TempDir()
		_ = os.WriteFile(filepath.Join(edited, stateFile),
			[]byte("\uFEFF"+strings.Replace(string(state), `"tenant": "globex"`, edit, 1)), 0o600)
		_, err := Open(edited)
		refused(want, err)
	}
	f, err := Open(dir)
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	for want, login := range map[string]broker.Login{
		"is taken":                {Name: "ADA", Tenant: "other"},
		`"../x" cannot be`:        {Name: "../x", Tenant: "acme"},
		`"sluice-dlp" cannot be`:  {Name: "sluice-dlp", Role: "admin"},
		`"anonymous+1" cannot be`: {Name: "anonymous+1", Tenant: "acme"},
		`no role "dispatch"`:      {Name: "x", Role: broker.Dispatch},
		`no role "owner"`:         {Name: "x", Role: broker.Owner},
	} {
		refused(want, f.Add(login))
	}
	_, err = f.Revoke("sluice-dlp")
	refused("built in", err)
	_, err = f.RevokeTenant("acne")
	refused(`did you mean "acme"`, err)

	_, before, _ := f.accounts()
	if _, err := f.Rotate("gus"); err != nil {
		t.Fatal(err)
	}
	if _, after, _ := f.accounts(); after == before {
		t.Error("a node could not show whether it has the new password")
	}
	revoked, err := f.RevokeTenant("acme")
	accounts, _ := os.ReadFile(filepath.Join(f.NodeDir(nodes[0]), "accounts.conf"))
	if err != nil || len(revoked) != 2 || strings.Contains(string(accounts), "acme") || !strings.Contains(string(accounts), `"gus"`) {
		t.Errorf("revoked %v, %v", revoked, err)
	}
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, _ error) error {
		if info, err := entry.Info(); err != nil || (path != dir && info.Mode().Perm()&0o077 != 0) || entry.Name() == "ada.login" {
			t.Errorf("%s is there to be read: %v", path, err)
		}
		return nil
	})
}
