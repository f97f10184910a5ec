package e2b_test

import (
	"cmp"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sluice-run/sluice/internal/testutil/testenv"
	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/e2b"
	"github.com/sluice-run/sluice/sandboxes/hosted"
	"github.com/sluice-run/sluice/sandboxes/internal/provider/providertest"
	"github.com/sluice-run/sluice/sandboxes/internal/standin"
)

func TestStandIn(t *testing.T) {
	t.Parallel()
	c := newCloud(t)
	providertest.Run(t, providertest.Subject{Fleet: c.fleet, Open: c.opener(), Cut: c.Cut, Full: true})
}

func TestLive(t *testing.T) {
	providertest.Live(t, "E2B_API_KEY",
		func(config hosted.Config) (sandboxes.Backend, error) { return e2b.New(e2b.Config{Config: config}) })
}

func TestOfficialClientAcceptsTheStandIn(t *testing.T) {
	t.Parallel()
	c := newCloud(t)
	c.fleet.Capacity(3)
	standin.Drive(t, "testdata/client.cjs", "E2B_API_KEY="+apiKey, "E2B_API_URL="+c.URL, "E2B_SANDBOX_URL="+c.URL, "E2B_HTTP_VERSION=1.1")
	if created, left := c.fleet.Created(), len(c.fleet.List()); created != 3 || left != 0 {
		t.Errorf("the client made %d instances and left %d", created, left)
	}
}

func TestUnsafeDefaultsAreOverridden(t *testing.T) {
	c := newCloud(t)
	providertest.Start(t, c.opener().Backend(t, hosted.Config{}), providertest.Spec())
	m := c.fleet.List()[0]
	s, on := m.Data.(*vm).settings, new(true)
	if *cmp.Or(s.AllowInternetAccess, on) || *cmp.Or(s.Network.AllowPublicTraffic, on) ||
		s.AutoPause || s.AutoResume.Enabled || s.Timeout != 300 || len(m.Tags) != 4 {
		t.Errorf("it was created with %+v", s)
	}
}

func TestTemplates(t *testing.T) {
	c := newCloud(t)
	c.Fail(route("POST", "/v2/sandboxes"), 1, func(w http.ResponseWriter, r *http.Request) {
		c.create(w, r)
		m := c.fleet.List()[0]
		agent, err := os.Open(testenv.Agent(t))
		if err != nil {
			t.Error(err)
			return
		}
		defer agent.Close()
		err = errors.Join(m.WriteFile("/baked/agent", agent, 0), m.WriteFile("/srv/data/n", strings.NewReader("shown\n"), 0),
			m.WriteFile("/opt/tool/n", strings.NewReader("optional\n"), 0), m.WriteFile("/home/user/n", strings.NewReader("hidden\n"), 0))
		if err != nil {
			t.Error(err)
		}
	})
	backend := c.opener().Backend(t, hosted.Config{Templates: map[string]hosted.Template{
		"team": {
			Image: "team-image", Agent: "/baked/agent", Env: []string{"TEAM=a"},
			Folders:   []string{"/srv/data", "/bin", "/lib/x86_64-linux-gnu", "/no/such"},
			Languages: []hosted.Language{{Name: "dash", File: "main.dash", Run: []string{"sh", "main.dash"}}},
		},
		"removed": {Image: "removed-image"},
		"broken":  {Agent: "/no/agent"},
	}})
	spec := providertest.Spec()
	spec.Template, spec.Language = "team", "dash"
	providertest.Prints(t, providertest.Start(t, backend, spec),
		"echo $TEAM; cat /srv/data/n /opt/tool/n /home/user/n; true", "a\nshown\noptional\n")
	m := c.fleet.List()[0]
	if _, err := m.ReadFile("/tmp/sluice-agent"); err == nil || m.Data.(*vm).TemplateID != "team-image" {
		t.Errorf("the agent was uploaded, or the template is %s", m.Data.(*vm).TemplateID)
	}

	for _, test := range []struct {
		template string
		memoryMB int
		want     error
		says     string
	}{
		{"removed", 256, sandboxes.ErrUnsupported, "'removed-image' not found"},
		{"broken", 256, sandboxes.ErrUnavailable, "/no/agent"},
		{"default", 1 << 24, sandboxes.ErrUnsupported, "lower memory_mb"},
	} {
		spec.Template, spec.Language, spec.Limits.MemoryMB = test.template, "", test.memoryMB
		if _, err := backend.Start(t.Context(), spec); !errors.Is(err, test.want) ||
			!strings.Contains(err.Error(), test.says) || len(c.fleet.List()) != 1 {
			t.Errorf("%s: got %v, with %d instances", test.template, err, len(c.fleet.List()))
		}
	}
}

func route(method, path string) func(*http.Request) bool {
	return func(r *http.Request) bool { return r.Method == method && strings.HasSuffix(r.URL.Path, path) }
}

func TestFullRateLimitedAndDownAreToldApart(t *testing.T) {
	c := newCloud(t)
	backend := c.opener().Backend(t, hosted.Config{})
	check := func(what string, full bool, retryAfter time.Duration) {
		t.Helper()
		_, err := backend.Start(t.Context(), providertest.Spec())
		limited, isLimited := errors.AsType[*sandboxes.RateLimitError](err)
		if !errors.Is(err, sandboxes.ErrUnavailable) || errors.Is(err, sandboxes.ErrFull) != full ||
			isLimited != (retryAfter > 0) || isLimited && limited.RetryAfter != retryAfter {
			t.Errorf("%s: got %v", what, err)
		}
	}
	c.fleet.Capacity(0)
	check("full", true, 0)
	c.Fail(route("POST", "/v2/sandboxes"), 1, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", "30")
		refuse(w, 429, "Rate limit exceeded")
	})
	check("rate-limited", false, 30*time.Second)
	c.Down()
	check("down", false, 0)
	c.Up()
}

func TestBadSettingsAreExplainedWithoutTheKey(t *testing.T) {
	const secret = "e2b_secret"
	t.Setenv("E2B_API_KEY", secret)
	t.Setenv("TWO_WORDS", "E2B_API_KEY = "+secret)
	for says, config := range map[string]hosted.Config{
		"no API key in the variable UNSET_KEY": {APIKeyEnv: "UNSET_KEY"},
		"the variable that api_key_env names":  {APIKeyEnv: secret},
		"the API key alone":                    {APIKeyEnv: "TWO_WORDS"},
		"no such file":                         {APIKeyFile: "testdata/none"},
		"not both":                             {APIKeyEnv: "E2B_API_KEY", APIKeyFile: "key"},
		"loopback only":                        {URL: "http://api.example.com"},
		"no login":                             {URL: "https://me:" + secret + "@api.example.com"},
		"max_minutes is -1":                    {MaxMinutes: -1},
		"templates.a.folders":                  {Templates: map[string]hosted.Template{"a": {Folders: []string{"/home"}}}},
	} {
		if _, err := e2b.New(e2b.Config{Config: config}); err == nil ||
			!strings.Contains(err.Error(), says) || strings.Contains(err.Error(), secret) {
			t.Errorf("got %v, want %q", err, says)
		}
	}

	c, wrong := newCloud(t), filepath.Join(t.TempDir(), "key")
	if err := os.WriteFile(wrong, []byte(secret), 0o600); err != nil {
		t.Fatal(err)
	}
	_, err := c.opener().Backend(t, hosted.Config{APIKeyFile: wrong}).Start(t.Context(), providertest.Spec())
	if err == nil || !strings.Contains(err.Error(), "the key was not accepted") || strings.Contains(err.Error(), secret) {
		t.Errorf("a wrong key gave %v", err)
	}
}
