package e2b_test

import (
	"testing"

	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/e2b"
	"github.com/sluice-run/sluice/sandboxes/hosted"
	"github.com/sluice-run/sluice/sandboxes/internal/provider/providertest"
)

func TestStandIn(t *testing.T) {
	c := newCloud(t)
	providertest.Run(t, providertest.Subject{Fleet: c.fleet, Open: c.opener(), Cut: c.Cut, Full: true})
}

func TestLive(t *testing.T) {
	providertest.Live(t, "E2B_API_KEY", func(config hosted.Config) (sandboxes.Backend, error) { return e2b.New(e2b.Config{Config: config}) })
}
