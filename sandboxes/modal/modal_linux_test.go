package modal_test

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	pb "github.com/modal-labs/modal-client/go/proto/modal_proto"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/hosted"
	"github.com/sluice-run/sluice/sandboxes/internal/provider/providertest"
	"github.com/sluice-run/sluice/sandboxes/modal"
)

func (s *service) subject(t *testing.T, runtime string) providertest.Subject {
	file := providertest.KeyFile(t, secret)
	return providertest.Subject{Fleet: s.fleet, Cut: s.cut, Open: func(c hosted.Config) (sandboxes.Backend, error) {
		c.URL, c.APIKeyFile = "http://"+s.Addr().String(), cmp.Or(c.APIKeyFile, file)
		return modal.New(modal.Config{Config: c, TokenID: tokenID, Runtime: runtime})
	}}
}

func TestStandIn(t *testing.T) { providertest.Run(t, newService(t).subject(t, "")) }

func TestLive(t *testing.T) {
	providertest.Live(t, "MODAL_TOKEN_SECRET",
		func(c hosted.Config) (sandboxes.Backend, error) { return modal.New(modal.Config{Config: c}) })
}

func TestOrder(t *testing.T) {
	s := newService(t)
	config, spec := providertest.Image("im-node"), providertest.Spec()
	config.Region, spec.Lifetime = "eu", 20*time.Minute
	backend := s.subject(t, "vm").Open.Backend(t, config)
	providertest.Start(t, backend, spec)

	order := s.fleet.List()[0].Data.(*pb.SandboxCreateV2Request)
	d, size := order.GetDefinition(), order.GetDefinition().GetResources()
	if d.GetNetworkAccess().GetNetworkAccessType() != pb.NetworkAccess_BLOCKED ||
		len(d.GetOpenPorts().GetPorts())+len(order.GetSecretSources()) > 0 ||
		d.GetIncludeOidcIdentityToken() || d.GetRuntime() != "vm" ||
		!slices.Equal(d.GetSchedulerPlacement().GetRegions(), []string{"eu"}) ||
		size.GetMilliCpu() != 500 || size.GetMilliCpuMax() != 500 ||
		size.GetMemoryMb() < 256 || size.GetMemoryMbMax() != size.GetMemoryMb() {
		t.Errorf("it ordered %v", order)
	}
	if backend.Info().Isolation != "microvm" {
		t.Errorf("it declares %+v", backend.Info())
	}
}

func TestOwnSettingsWin(t *testing.T) {
	s := newService(t)
	profiles := filepath.Join(t.TempDir(), "modal.toml")
	if err := os.WriteFile(profiles, []byte("not TOML"), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("MODAL_CONFIG_PATH", profiles)
	t.Setenv("MODAL_PROFILE", "work")
	t.Setenv("MODAL_TOKEN_SECRET", "another")
	if err := s.subject(t, "").Open.Backend(t, hosted.Config{}).Sweep(t.Context()); err != nil {
		t.Error(err)
	}

	t.Setenv("MODAL_SERVER_URL", "http://"+s.Addr().String()+"/other")
	s.subject(t, "").Refused(t, hosted.Config{}, sandboxes.ErrUnavailable, "MODAL_SERVER_URL")
}

func TestConfigurationAndKey(t *testing.T) {
	t.Parallel()
	s := newService(t)
	subject := s.subject(t, "")
	subject.RunsFromConfiguration(t, "modal",
		"url: http://"+s.Addr().String()+", token_id: "+tokenID+", app: a, environment: e, runtime: vm", "MODAL_TOKEN_SECRET", secret)
	subject.KeepsKeyOut(t, secret)
}

func TestFailures(t *testing.T) {
	s := newService(t)
	subject := s.subject(t, "")
	onCreate := func(hook func(create func() error) error) { s.onCreate.Store(&hook) }

	s.subject(t, "runc").Refused(t, hosted.Config{}, sandboxes.ErrUnavailable, "runtime must be")
	subject.Refused(t, providertest.Image("missing:1"), sandboxes.ErrUnsupported, "manifest unknown")
	subject.Refused(t, providertest.Image("im-missing"), sandboxes.ErrUnsupported, "not found")
	subject.Refused(t, hosted.Config{APIKeyFile: providertest.KeyFile(t, "wrong")}, sandboxes.ErrUnavailable, "not accepted")

	onCreate(func(func() error) error { return status.Error(codes.PermissionDenied, secret+" may not") })
	subject.Refused(t, hosted.Config{}, sandboxes.ErrUnavailable, "[REDACTED:key] may not")

	// Left to itself, the SDK would wait this out for ever.
	throttled, err := status.New(codes.ResourceExhausted, "slow down").WithDetails(pb.RPCRetryPolicy_builder{RetryAfterSecs: 30}.Build())
	if err != nil {
		t.Fatal(err)
	}
	onCreate(func(func() error) error { return throttled.Err() })
	subject.Refused(t, hosted.Config{}, sandboxes.ErrUnavailable, "rate-limited for 30s")

	onCreate(func(create func() error) error {
		return cmp.Or(create(), status.Error(codes.Unavailable, "the reply was lost"))
	})
	if subject.Refused(t, hosted.Config{}, sandboxes.ErrUnavailable, "name exists"); s.fleet.Created() != 1 {
		t.Errorf("a lost reply cost %d instances", s.fleet.Created())
	}

	s.onCreate.Store(nil)
	s.fleet.Capacity(0)
	subject.Refused(t, hosted.Config{}, sandboxes.ErrFull, "limit of containers")
}
