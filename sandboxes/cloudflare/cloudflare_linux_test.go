package cloudflare_test

import (
	"cmp"
	"errors"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/cloudflare"
	"github.com/sluice-run/sluice/sandboxes/hosted"
	"github.com/sluice-run/sluice/sandboxes/internal/provider/providertest"
)

func (s *service) subject(t *testing.T, network string) providertest.Subject {
	file := providertest.KeyFile(t, key)
	return providertest.Subject{Fleet: s.fleet, Cut: s.Cut, NoList: true, Open: func(c hosted.Config) (sandboxes.Backend, error) {
		c.URL, c.APIKeyFile = s.URL, cmp.Or(c.APIKeyFile, file)
		return cloudflare.New(cloudflare.Config{Config: c, InstanceNetwork: network})
	}}
}

func TestStandIn(t *testing.T) {
	subject := newService(t, key).subject(t, "closed")
	// The bridge is slow to take the agent, so these many starts use the image's.
	open := subject.Open
	subject.NoLifetime, subject.Open = true, func(c hosted.Config) (sandboxes.Backend, error) {
		c.Templates = map[string]hosted.Template{hosted.DefaultTemplate: {Agent: bakedAgent}}
		return open(c)
	}
	providertest.Run(t, subject)
}

func TestLive(t *testing.T) {
	providertest.Live(t, "CLOUDFLARE_SANDBOX_API_KEY", func(c hosted.Config) (sandboxes.Backend, error) {
		c.URL = os.Getenv("CLOUDFLARE_SANDBOX_URL")
		return cloudflare.New(cloudflare.Config{Config: c, InstanceNetwork: "open"})
	})
}

func TestWorkerWithNoKeyIsRefused(t *testing.T) {
	t.Parallel()
	s := newService(t, "")
	if s.subject(t, "closed").Refused(t, hosted.Config{}, sandboxes.ErrUnavailable, "SANDBOX_API_KEY"); s.fleet.Created() != 0 {
		t.Error("it started a container there")
	}
}

func TestDeletingWhatHasGoneLeavesNothing(t *testing.T) {
	t.Parallel()
	s := newService(t, key)
	state, remains := t.TempDir(), t.TempDir()
	open := s.subject(t, "closed").Open
	sandbox := providertest.Start(t, open.Backend(t, hosted.Config{StateDir: state}), providertest.Spec())
	if err := errors.Join(os.CopyFS(remains, os.DirFS(state)), sandbox.Close()); err != nil {
		t.Fatal(err)
	}
	// The second instance is the one that the bridge starts, only to delete it.
	if err := open.Backend(t, hosted.Config{StateDir: remains}).Sweep(t.Context()); err != nil ||
		s.fleet.Created() != 2 || len(s.fleet.List()) != 0 {
		t.Errorf("the sweep gave %v, and left %d instances of %d", err, len(s.fleet.List()), s.fleet.Created())
	}
}

func TestConfigurationAndKey(t *testing.T) {
	t.Parallel()
	s := newService(t, key)
	subject := s.subject(t, "closed")
	subject.RunsFromConfiguration(t, "cloudflare", "url: "+s.URL+", instance_network: closed", "CLOUDFLARE_SANDBOX_API_KEY", key)
	subject.KeepsKeyOut(t, key)
}

func TestFailures(t *testing.T) {
	t.Parallel()
	s := newService(t, key)
	subject := s.subject(t, "closed")
	uploads := func(r *http.Request) bool { return r.Method == http.MethodPut }

	s.subject(t, "").Refused(t, hosted.Config{}, sandboxes.ErrUnavailable, "enableInternet")
	subject.Refused(t, providertest.Image("other"), sandboxes.ErrUnsupported, "one image")
	subject.Refused(t, hosted.Config{APIKeyFile: providertest.KeyFile(t, "wrong")}, sandboxes.ErrUnavailable, "not accepted")

	s.LoseReply(uploads, 3) // every try
	if subject.Refused(t, hosted.Config{}, sandboxes.ErrUnavailable, "PUT"); s.fleet.Created() != 1 {
		t.Errorf("lost replies cost %d instances", s.fleet.Created())
	}

	s.fleet.Capacity(0)
	subject.Refused(t, hosted.Config{}, sandboxes.ErrFull, "instance limit reached")
}

func TestLongOutputIsSpreadOverCommands(t *testing.T) {
	t.Parallel()
	const size = 14 << 20 // past the bound, once it is in base64
	s := newService(t, key)
	sandbox := providertest.Start(t, s.subject(t, "open").Open.Backend(t, hosted.Config{}), providertest.Spec())
	var commands atomic.Int32
	s.Fail(func(r *http.Request) bool { return strings.HasSuffix(r.URL.Path, "/exec") && commands.Add(1) < 0 }, 1, nil)
	var got counter
	exit, err := sandbox.Run(t.Context(), sandboxes.Command{Args: []string{"head", "-c", strconv.Itoa(size), "/dev/urandom"}, Stdout: &got})
	if err != nil || exit.Code != 0 || got != size || commands.Load() == 0 {
		t.Errorf("got %+v, %v and %d bytes, with %d more commands", exit, err, got, commands.Load())
	}
}

type counter int

func (c *counter) Write(p []byte) (int, error) { *c += counter(len(p)); return len(p), nil }
