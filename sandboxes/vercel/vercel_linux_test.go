package vercel_test

import (
	"cmp"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/hosted"
	"github.com/sluice-run/sluice/sandboxes/internal/provider/providertest"
	"github.com/sluice-run/sluice/sandboxes/internal/standin"
	"github.com/sluice-run/sluice/sandboxes/vercel"
)

func (s *service) subject(t *testing.T, project string) providertest.Subject {
	file := providertest.KeyFile(t, key)
	return providertest.Subject{Fleet: s.fleet, Cut: s.Cut, Open: func(c hosted.Config) (sandboxes.Backend, error) {
		c.URL, c.APIKeyFile = s.URL+"/api", cmp.Or(c.APIKeyFile, file)
		return vercel.New(vercel.Config{Config: c, TeamID: team, ProjectID: project})
	}}
}

func TestStandIn(t *testing.T) { providertest.Run(t, newService(t).subject(t, project)) }

func TestLive(t *testing.T) {
	providertest.Live(t, "VERCEL_TOKEN", func(c hosted.Config) (sandboxes.Backend, error) { return vercel.New(vercel.Config{Config: c}) })
}

func TestOfficialClient(t *testing.T) {
	t.Parallel()
	standin.Drive(t, "testdata/client.cjs", "URL="+newService(t).URL+"/api", "KEY="+key, "TEAM="+team, "PROJECT="+project)
}

func TestOrder(t *testing.T) {
	t.Parallel()
	s := newService(t)
	spec := providertest.Spec()
	spec.Limits.MemoryMB = 5000 // three CPUs' worth, and there is no such size
	providertest.Start(t, s.subject(t, project).Open.Backend(t, hosted.Config{Region: "fra1"}), spec)
	if b := s.fleet.List()[0].Data.(*box); b.Persistent || b.NetworkPolicy.Mode != "deny-all" || len(b.Ports)+len(b.FailoverRegions) > 0 ||
		b.Region != "fra1" || b.Resources.VCPUs != 4 {
		t.Errorf("it ordered %+v", b.order)
	}
}

func TestRenewalAddsOnlyWhatIsMissing(t *testing.T) {
	t.Parallel()
	const lease = 20 * time.Second
	s := newService(t)
	providertest.Start(t, s.subject(t, project).Open.Backend(t, hosted.Config{LeaseSeconds: int(lease.Seconds())}), providertest.Spec())
	m := s.fleet.List()[0]
	b := m.Data.(*box)
	providertest.Await(t, "the lease to be renewed", func() bool { return b.timeout.Load() > b.Timeout })
	if left := time.Until(m.Ends()); left > lease*3/2 {
		t.Errorf("a lease of %v has %v left", lease, left)
	}
}

func TestWrongInstanceIsRefused(t *testing.T) {
	t.Parallel()
	s := newService(t)
	for words, forged := range map[string]string{
		"may have a network": `{"networkPolicy": {"mode": "allow-all"}}`,
		"keeps its disk":     `{"persistent": true}`,
		"public ports":       `{"ports": [3000]}`,
		`region "sfo1"`:      `{"region": "sfo1"}`,
	} {
		s.forged.Store(&forged)
		s.subject(t, project).Refused(t, hosted.Config{}, sandboxes.ErrUnavailable, words)
	}
}

func TestConfigurationAndKey(t *testing.T) {
	t.Parallel()
	s := newService(t)
	subject := s.subject(t, project)
	subject.RunsFromConfiguration(t, "vercel", "url: "+s.URL+"/api, team_id: "+team+", project_id: "+project, "VERCEL_TOKEN", key)
	subject.KeepsKeyOut(t, key)
}

func TestFailures(t *testing.T) {
	t.Setenv("VERCEL_PROJECT_ID", "")
	s := newService(t)
	subject := s.subject(t, project)
	ending := func(suffix string) func(*http.Request) bool {
		return func(r *http.Request) bool {
			return r.Method == http.MethodPost && strings.HasSuffix(r.URL.Path, suffix)
		}
	}

	s.subject(t, "").Refused(t, hosted.Config{}, sandboxes.ErrUnavailable, "project_id")
	s.subject(t, "prj_other").Refused(t, hosted.Config{}, sandboxes.ErrUnavailable, "Project not found")
	subject.Refused(t, providertest.Image("missing"), sandboxes.ErrUnsupported, "Image not found")
	subject.Refused(t, hosted.Config{APIKeyFile: providertest.KeyFile(t, "wrong")}, sandboxes.ErrUnavailable, "Not authorized")

	s.Fail(ending("/sandboxes"), 1, func(w http.ResponseWriter, r *http.Request) {
		refuse(w, 500, "internal", r.Header.Get("Authorization"))
	})
	subject.Refused(t, hosted.Config{}, sandboxes.ErrUnavailable, "Bearer [REDACTED:key]")

	s.LoseReply(ending("/sandboxes"), 1)
	if subject.Refused(t, hosted.Config{}, sandboxes.ErrUnavailable, "POST /v3/sandboxes"); s.fleet.Created() != 1 {
		t.Errorf("a lost reply cost %d instances", s.fleet.Created())
	}

	s.fleet.Capacity(0)
	subject.Refused(t, hosted.Config{}, sandboxes.ErrUnavailable, "rate-limited")
	s.fleet.Capacity(1)

	s.LoseReply(ending("/fs/write"), 1)
	s.LoseReply(ending("/stdin"), 2)
	providertest.Prints(t, providertest.Start(t, subject.Open.Backend(t, hosted.Config{}), providertest.Spec()), "echo once", "once\n")
}
