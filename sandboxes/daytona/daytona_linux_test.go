package daytona_test

import (
	"cmp"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/daytona"
	"github.com/sluice-run/sluice/sandboxes/hosted"
	"github.com/sluice-run/sluice/sandboxes/internal/provider/providertest"
	"github.com/sluice-run/sluice/sandboxes/internal/standin"
)

func (s *service) subject(t *testing.T, network, class string) providertest.Subject {
	file := providertest.KeyFile(t, key)
	return providertest.Subject{Fleet: s.fleet, Cut: s.cut, Open: func(c hosted.Config) (sandboxes.Backend, error) {
		c.URL, c.APIKeyFile = s.URL+"/api", cmp.Or(c.APIKeyFile, file)
		return daytona.New(daytona.Config{Config: c, InstanceNetwork: network, Class: class})
	}}
}

func TestStandIn(t *testing.T) { providertest.Run(t, newService(t).subject(t, "closed", "")) }

func TestLive(t *testing.T) {
	providertest.Live(t, "DAYTONA_API_KEY", func(c hosted.Config) (sandboxes.Backend, error) {
		return daytona.New(daytona.Config{Config: c, InstanceNetwork: "open"}) // which every tier allows
	})
}

func TestOfficialClient(t *testing.T) {
	t.Parallel()
	standin.Drive(t, "testdata/client.cjs", "URL="+newService(t).URL+"/api", "KEY="+key)
}

func TestOrder(t *testing.T) {
	t.Parallel()
	s := newService(t)
	spec := providertest.Spec()
	spec.Limits.MemoryMB = 1024 // which leaves the smallest snapshot no room for the agent
	backend := s.subject(t, "closed", "").Open.Backend(t, hosted.Config{Region: "eu", LeaseSeconds: 10})
	sandbox := providertest.Start(t, backend, spec)
	m := s.fleet.List()[0]
	if b := m.Data.(*box); b.Public || !b.NetworkBlockAll || *b.AutoStopInterval != 0 || *b.AutoDeleteInterval != 0 ||
		b.TTLMinutes != 1 || b.Target != "eu" || b.Snapshot != "daytona-medium" || len(b.Env) > 0 {
		t.Errorf("it ordered %+v", b.order)
	}
	if _, pauses := sandbox.(sandboxes.Pauser); pauses || backend.Info().Isolation != "container" {
		t.Errorf("a container is declared as %+v", backend.Info())
	}
	first := m.Ends()
	providertest.Await(t, "the lease to be renewed", func() bool { return m.Ends().After(first) })
}

func TestPause(t *testing.T) {
	t.Parallel()
	s := newService(t)
	backend := s.subject(t, "closed", "linux-vm").Open.Backend(t, hosted.Config{})
	sandbox := providertest.Start(t, backend, providertest.Spec())
	providertest.Prints(t, sandbox, "echo kept >file", "")
	m := s.fleet.List()[0]
	// Its time runs on while it is paused, so a short lease would end it.
	if err := sandbox.(sandboxes.Pauser).Pause(t.Context()); err != nil || !m.Paused() || time.Until(m.Ends()) < 30*time.Minute {
		t.Fatalf("Pause gave %v, and the instance ends at %v", err, m.Ends())
	}
	if err := sandbox.(sandboxes.Pauser).Unpause(t.Context()); err != nil || backend.Info().Isolation != "microvm" {
		t.Fatalf("Unpause gave %v on %+v", err, backend.Info())
	}
	providertest.Prints(t, sandbox, "cat file", "kept\n")
}

func TestNetworkStatement(t *testing.T) {
	t.Parallel()
	s := newService(t)
	s.forged.Store(&map[string]any{"networkBlockAll": false}) // as on a low tier
	s.subject(t, "", "").Refused(t, hosted.Config{}, sandboxes.ErrUnavailable, "tier 3")
	s.subject(t, "closed", "").Refused(t, hosted.Config{}, sandboxes.ErrUnavailable, "has a network")

	backend := s.subject(t, "open", "").Open.Backend(t, hosted.Config{})
	providertest.Prints(t, providertest.Start(t, backend, providertest.Spec()), "echo ran", "ran\n")
	warnings := backend.(sandboxes.Advisor).Warnings(t.Context())
	if !strings.Contains(strings.Join(warnings, ""), "instance_network is open") {
		t.Errorf("the warnings are %q", warnings)
	}
}

func TestWrongInstanceIsRefused(t *testing.T) {
	t.Parallel()
	s := newService(t)
	subject := s.subject(t, "closed", "")
	for words, forged := range map[string]map[string]any{
		"public ports":       {"public": true},
		"no end to its life": {"autoDestroyAt": nil},
		`region "us"`:        {"target": "us"},
		`class "windows"`:    {"sandboxClass": "windows"},
		"no space left":      {"state": "error", "errorReason": "no space left"},
		"https://":           {"toolboxProxyUrl": "ftp://127.0.0.1/toolbox"},
	} {
		s.forged.Store(&forged)
		subject.Refused(t, hosted.Config{Region: "eu"}, sandboxes.ErrUnavailable, words)
	}
	s.forged.Store(&map[string]any{"cpu": 0.5})
	subject.Refused(t, hosted.Config{}, sandboxes.ErrUnsupported, "0.5 CPUs")
}

func TestConfigurationAndKey(t *testing.T) {
	t.Parallel()
	s := newService(t)
	subject := s.subject(t, "closed", "")
	subject.RunsFromConfiguration(t, "daytona", "url: "+s.URL+"/api, instance_network: closed, class: linux-vm", "DAYTONA_API_KEY", key)
	subject.KeepsKeyOut(t, key)
}

func TestFailures(t *testing.T) {
	t.Parallel()
	s := newService(t)
	subject := s.subject(t, "closed", "")
	creates := func(r *http.Request) bool { return r.Method == http.MethodPost && r.URL.Path == "/api/sandbox" }

	s.subject(t, "closed", "windows").Refused(t, hosted.Config{}, sandboxes.ErrUnavailable, "class must be")
	subject.Refused(t, providertest.Image("missing"), sandboxes.ErrUnsupported, "Snapshot missing not found")
	subject.Refused(t, hosted.Config{APIKeyFile: providertest.KeyFile(t, "wrong")}, sandboxes.ErrUnavailable, "not accepted")

	s.Fail(creates, 1, func(w http.ResponseWriter, r *http.Request) {
		refuse(w, 500, "cannot read "+r.Header.Get("Authorization"))
	})
	subject.Refused(t, hosted.Config{}, sandboxes.ErrUnavailable, "Bearer [REDACTED:key]")

	s.Fail(creates, 1, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After-sandbox-create", "30")
		refuse(w, http.StatusTooManyRequests, "Rate limit exceeded")
	})
	subject.Refused(t, hosted.Config{}, sandboxes.ErrUnavailable, "rate-limited for 30s")

	s.LoseReply(creates, 1)
	if subject.Refused(t, hosted.Config{}, sandboxes.ErrUnavailable, "POST /sandbox"); s.fleet.Created() != 1 {
		t.Errorf("a lost reply cost %d instances", s.fleet.Created())
	}

	s.fleet.Capacity(0)
	subject.Refused(t, hosted.Config{}, sandboxes.ErrFull, "Total CPU limit")
}
